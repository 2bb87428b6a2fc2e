"""What is wrong with the user's input: where, what, and how to mend it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from irt_core.options.validation import LONGEST_VALUE, listed
from irt_core.options.validation import suggestion as suggestion

MOST_SHOWN = 40


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One fault. Only `value` and `hint` may quote a data file's cells or an answer key."""

    rule: str  # a clause without a full stop, which reads well after "found 9, but"
    fix: str  # whole sentences
    file: str | None = None
    row: int | None = None  # as a spreadsheet counts; a file with named variables has no header row
    column: str | None = None
    value: str | None = None
    hint: str | None = None  # whole sentences
    others: int = 0  # how many more places have the same fault
    lines: tuple[str, ...] = ()  # for the user to copy, after the fix

    def without_values(self) -> "Problem":
        return replace(self, value=None, hint=None)

    def __str__(self) -> str:
        place = [
            self.file,
            None if self.row is None else f"row {self.row}",
            None if self.column is None else f'column "{self.column}"',
        ]
        where = ", ".join(part for part in place if part)
        what = self.rule if self.value is None else f'found "{_shortened(self.value)}", but {self.rule}'
        more = f" (and {self.others:,} more like it)" if self.others else ""
        first = f"{where}: {what}" if where else what[:1].upper() + what[1:]
        second = " ".join(part for part in (self.hint, self.fix) if part)
        return "\n".join(printable(line) for line in (f"{first}{more}.", second, *self.lines) if line)


class Refusal(Exception):
    """Input that cannot give a trustworthy result. Its text is for the terminal."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = tuple(dict.fromkeys(problems))

    def __str__(self) -> str:
        return _listed(self.problems)

    def without_values(self) -> str:
        """The text for logs and run records, which quotes no student's id or answer and no key."""
        return _listed(tuple(problem.without_values() for problem in self.problems))


class Problems(list[Problem]):
    """Gathers problems, so that they are reported together."""

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.extend(refusal.problems)

    def refuse_any(self) -> None:
        if self:
            raise Refusal(*self)


def some(names: Iterable[str], most: int = 8) -> str:
    """A short list of the user's own values, each of which may be long."""
    return listed(map(_shortened, names), most)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(sign if sign.isprintable() else sign.encode("unicode_escape").decode() for sign in text)


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else text[:LONGEST_VALUE] + "..."


def _listed(problems: tuple[Problem, ...]) -> str:
    texts = [str(problem) for problem in problems[:MOST_SHOWN]]
    if len(problems) > MOST_SHOWN:
        texts.append(f"{len(problems) - MOST_SHOWN:,} more problems are not shown.")
    return "\n\n".join(texts)
