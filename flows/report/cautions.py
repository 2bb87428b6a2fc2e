"""What a reader of the first screen should be careful of."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from irt_core.review.findings import Severity
from trendlink.flows.report import cells
from trendlink.flows.report.continuation import bridge_sentences, source_sentences
from trendlink.flows.report.language import listed, noop, ntr, sentence, stored, tr
from trendlink.flows.report.scope import WHOLE_MEAN, Scope, ViewRow
from trendlink.flows.report.sensitivity import other_methods
from trendlink.flows.report.series import ends
from trendlink.schemas.published import ALL

MOST_NAMES = 3
READING = (
    noop(
        "“Significant” means that a change or a gap is too large to put down to chance: its 95% interval "
        "leaves zero out. Tables mark it with *. Sentences say that a figure rose, fell, widened or narrowed "
        "only where that is significant."
    ),
    noop("A change that is not significant may still be real: the data cannot tell."),
    noop(
        "Unless its table says otherwise, each test stands alone. Where nothing has changed, about one test "
        "in twenty is still significant."
    ),
    noop(
        "Figures are rounded so that no person can be worked out from them: the fewer the persons, the "
        "coarser the step. Counts of persons are in tens. Differences and tests are computed before rounding."
    ),
)


def cautions(scopes: Sequence[Scope]) -> Iterator[str]:
    """The gravest first."""
    first = scopes[0]
    if reason := first.views["versions"]["revision_reason"][0]:
        yield tr("This version is a revision. {reason}", reason=sentence(reason))
    yield from _accepted(first)
    latest = [(scope, row) for scope in scopes for row in _latest_changes(scope)]
    yield from _untested(latest)
    yield from _per_scale(scopes, _methods_disagree)
    yield from _truncated(latest, len(scopes) > 1)
    yield from bridge_sentences(first)
    if sources := list(source_sentences(list(scopes))):
        yield " ".join(sources)
    yield from _margin(scopes, [row for _, row in latest])
    rows = pl.concat(scope.view("estimates", statistic="mean") for scope in scopes)
    if any(cells.is_suppressed({"reason_code": code}) for code in rows["reason_code"].unique()):
        yield tr("Some figures are suppressed, to protect small groups.")


def _per_scale(scopes: Sequence[Scope], words: Callable[[Scope], str | None]) -> Iterator[str]:
    texts = [(scope, text) for scope in scopes if (text := words(scope))]
    if len(scopes) == 1 or len(texts) == 1:
        yield from (text if len(scopes) == 1 else f"{scope.title}: {text}" for scope, text in texts)
    elif texts:
        text = noop("For {scales}, the size of the change depends on the linking method.")
        yield tr(text, scales=listed(scope.title for scope, _ in texts))


def _latest_changes(scope: Scope) -> list[ViewRow]:
    """Those of the whole population's mean that the summary speaks of."""
    pairs = scope.pairs()[: 1 if scope.jurisdiction is None else None]
    rows = scope.view("changes", **WHOLE_MEAN).iter_rows(named=True)
    return [
        row for row in rows if (row["from_cycle"], row["to_cycle"]) in pairs and row["estimate"] is not None
    ]


def _accepted(scope: Scope) -> Iterator[str]:
    """A reader must learn that the data were published against a finding."""
    rows = scope.views["findings"].filter(severity=Severity.STOP.value)
    if scope.jurisdiction is not None:
        rows = rows.filter(pl.col("jurisdiction").is_in([ALL, scope.jurisdiction]))
    if len(rows):
        yield ntr(
            "The review found {n} sign of a fault in the data, which were accepted as they are. The part on "
            "the review says why.",
            "The review found {n} signs of a fault in the data, which were accepted as they are. The part on "
            "the review says why.",
            len(rows),
        )


def _untested(changes: Sequence[tuple[Scope, ViewRow]]) -> Iterator[str]:
    reasons = [row["reason"] for _, row in changes if row["p_value"] is None and row["reason"]]
    if reasons:
        yield " ".join([tr("A difference that cannot be tested may be chance."), sentence(reasons[0])])


def _methods_disagree(scope: Scope) -> str | None:
    """Where they differ on a significant change's sign, or by over twice the linking error.

    Where that error is 0 or unknown, the sampling error stands in.
    """
    if scope.jurisdiction is None or not scope.pairs() or scope.latest == scope.reference:
        return None
    own = scope.view("trend", cycle=scope.latest).row(0, named=True)
    others = other_methods(scope).filter(cycle=scope.latest).drop_nulls("change").rows(named=True)
    if not others or own["change"] is None:
        return None
    low, *_, high = sorted([own, *others], key=lambda row: row["change"])
    is_wide = high["change"] - low["change"] > max(
        2 * (own["linking_error"] or own["standard_error"] or 0), 2 * own["step"]
    )
    if not (is_wide or (cells.significance(own) and low["change"] < 0 < high["change"])):
        return None
    return tr(
        "Depending on the linking method, the change from {start} to {end} lies between {low} and {high} "
        "points.",
        **ends((scope.reference, scope.latest)),
        low=cells.written(low, "change", True),
        high=cells.written(high, "change", True),
    )


def _truncated(changes: Sequence[tuple[Scope, ViewRow]], several: bool) -> Iterator[str]:
    def name(scope: Scope, row: ViewRow) -> str:
        own = stored(row["jurisdiction"]) if scope.jurisdiction is None else ""
        return f"{own} ({scope.title})" if own and several else scope.title if several else own

    names = list(dict.fromkeys(name(scope, row) for scope, row in changes if row["truncated"]))
    if len(names) > MOST_NAMES:
        yield tr("Several linking errors were set to 0, so some changes may be less certain than they look.")
    elif any(names):
        text = noop(
            "For {names}, a linking error was set to 0, so a change may be less certain than it looks."
        )
        yield tr(text, names=listed(names))
    elif names:
        yield tr("A linking error was set to 0, so a change may be less certain than it looks.")


def _margin(scopes: Sequence[Scope], changes: Sequence[ViewRow]) -> Iterator[str]:
    if scopes[0].jurisdiction is None:
        yield tr("Jurisdictions with close means cannot be ranked with certainty.")
    tested = [row for row in changes if row["lower"] is not None]
    if len(scopes) == 1 and scopes[0].jurisdiction is not None and tested:
        row = max(tested, key=lambda row: row["from_cycle_order"])
        margin = round((row["upper"] - row["lower"]) / 2 / row["step"]) * row["step"]
        text = noop("The change from {start} to {end} is uncertain by about {points} either way.")
        yield tr(
            text,
            **ends((row["from_cycle"], row["to_cycle"])),
            points=cells.points({**row, "estimate": margin}),
        )
    elif tested:
        yield tr("A change that is not significant may still be real: the data cannot tell.")
    else:
        yield tr("The figures are estimates from a sample. The tables give their errors.")
