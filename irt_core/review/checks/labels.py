"""The check of value labels, which say what a group's code means."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from irt_core.options.validation import listed
from irt_core.review.findings import Finding, Severity


def changed_labels(
    column: str,
    labels: Mapping[str, str],
    before: Mapping[str, str],
    source: str,
    versus: str,
    is_declared: bool,
) -> Iterator[Finding]:
    """Compare a column's labels by value with those of `source`, an earlier file of the cycle `versus`.

    A label that has moved to another value has changed a meaning. So has one that is replaced among others
    that stay, unless the study declares the labels. If all are replaced, they were probably translated.
    """
    now, then = ({value: _plain(label) for value, label in each.items()} for each in (labels, before))
    common = [value for value in now if value in then]
    moved = [
        value
        for value in now
        if now[value] != then.get(value)
        and (now[value] in then.values() or (value in then and then[value] in now.values()))
    ]
    replaced = [] if is_declared else [value for value in common if not _alike(now[value], then[value])]
    if values := moved or replaced:
        changes = (
            f'{value} is "{labels[value]}" and was ' + (f'"{before[value]}"' if value in before else "unused")
            for value in values
        )
        yield Finding(
            "changed_labels",
            Severity.STOP if moved or len(replaced) < len(common) else Severity.WARNING,
            f'the value labels of "{column}" differ from those of {source}: {listed(changes, 6)}',
            "Groups are compared by their codes. Recode the column, so that each code keeps its meaning.",
            versus=versus,
            evidence=(column, *(f"{value}={now[value]}" for value in values)),
        )


def _plain(label: str) -> str:
    return "".join(sign for sign in label.casefold() if sign.isalnum() or sign in "<>+")


def _alike(one: str, other: str) -> bool:
    """Whether two labels are spellings of one."""
    return one.startswith(other) or other.startswith(one) or SequenceMatcher(None, one, other).ratio() >= 0.8
