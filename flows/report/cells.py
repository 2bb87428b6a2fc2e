"""How a row of a view is written in a table or a sentence: with the digits of its own step of rounding."""

from collections.abc import Iterable
from math import floor, log10

from irt_core.options.scale import LinkKind
from irt_core.reporting.nulls import SUPPRESSED
from trendlink.flows.report.blocks import Cell, Table
from trendlink.flows.report.language import noop, ntr, number, sentence, tr
from trendlink.flows.report.scope import ViewRow
from trendlink.flows.warehouse.publication import ALPHA

_SOURCES = {
    LinkKind.PUBLISHED.value: noop("Published earlier, and not computed here."),
    LinkKind.CARRIED.value: noop("Carried forward from a release, under the methods of that time."),
}


def figure(row: ViewRow | None, signed: bool = False, known_source: str = "") -> Cell:
    """An estimate with its standard error, or a change or a comparison with its total error."""
    if row is None or row["estimate"] is None:
        return missing(row)
    is_change = "total_error" in row
    value, error = shown(row, "estimate"), shown(row, "total_error" if is_change else "standard_error")
    # A change's source is that of its ends, which their own cells give.
    source = None if is_change or row.get("source") == known_source else _SOURCES.get(row.get("source", ""))
    error_digits = digits_of(row, error=True)
    if row.get("source") == LinkKind.PUBLISHED:  # a 0 that the publication did not have would claim too much
        error_digits = min(error_digits, max(1, digits_of(row), fewest_digits([error])))
    return Cell(
        written(row, "estimate", signed or is_change),
        "" if error is None else f"({number(error, error_digits)})",
        significance(row),
        (*([tr(source)] if source else []), *([sentence(row["reason"])] if row.get("reason") else [])),
        {"": value, tr("total error") if is_change else tr("standard error"): error},
    )


def plain(row: ViewRow | None, column: str, signed: bool = False) -> Cell:
    """One column of a row: a figure, or an error, which has one more digit."""
    if row is None or row[column] is None:
        return missing(row)
    return Cell(written(row, column, signed), saved={"": shown(row, column)})


def interval(row: ViewRow | None) -> Cell:
    if row is None or row["lower"] is None:
        return missing(row)
    text = tr("{lower} to {upper}", lower=written(row, "lower", True), upper=written(row, "upper", True))
    return Cell(text, saved={tr("lower"): shown(row, "lower"), tr("upper"): shown(row, "upper")})


def count(n: int | None) -> Cell:
    return missing(None) if n is None else Cell(number(n), saved={"": n})


def decimal(value: float | None, digits: int, signed: bool = False) -> Cell:
    return (
        missing(None)
        if value is None
        else Cell(number(value, digits, signed), saved={"": round(value, digits)})
    )


def missing(row: ViewRow | None) -> Cell:
    """The cell of a figure that is NULL, with its row's reason as a footnote."""
    if row is None or row.get("reason") is None:
        return Cell("–", saved={"": None})
    return Cell("", absence(row), notes=(sentence(row["reason"]),))


def absence(row: ViewRow | None) -> str:
    return tr("suppressed") if is_suppressed(row) else tr("no figure")


def is_suppressed(row: ViewRow | None) -> bool:
    return row is not None and row.get("reason_code") in SUPPRESSED


def significance(row: ViewRow) -> bool | None:
    """None without a test."""
    return None if row["p_value"] is None else bool(row["p_value"] < ALPHA)


def shown(row: ViewRow, column: str) -> float | None:
    """A value in the units of the page: a share is in per cent."""
    return None if row[column] is None else float(_factor(row) * row[column])


def written(row: ViewRow, column: str, signed: bool = False) -> str:
    return number(_factor(row) * row[column], digits_of(row, column.endswith("_error")), signed)


def points(row: ViewRow, column: str = "estimate") -> str:
    """The size of a value, with its unit."""
    digits, size = digits_of(row, column.endswith("_error")), abs(_factor(row) * row[column])
    form = 2 if digits else round(size)  # a decimal number takes the plural
    if _factor(row) == 100:
        return ntr("{n} percentage point", "{n} percentage points", form, n=number(size, digits))
    return ntr("{n} point", "{n} points", form, n=number(size, digits))


def digits_of(row: ViewRow, error: bool = False) -> int:
    """The decimals of the multiples of a step such as 0.02. An error's step is a tenth of its figure's."""
    return max(int(error) - floor(log10(_factor(row) * row["step"]) + 1e-9), 0)


def fewest_digits(values: Iterable[float | None]) -> int:
    """The fewest decimals that show all these rounded values."""
    known = [value for value in values if value is not None]
    return next((k for k in range(3) if all(abs(round(value, k) - value) < 1e-9 for value in known)), 3)


def errors_key(with_changes: bool) -> str:
    if with_changes:
        return tr("In brackets: the standard error or, for a change, the total error.")
    return tr("In brackets: the standard error.")


def dash_key(table: Table) -> list[str]:
    """What a dash means, if the table has one."""
    has_dash = any(cell.text == "–" for cell in table.cells)
    return (
        [tr("A dash: there is no figure for that cycle, or for one of the two cycles.")] if has_dash else []
    )


def _factor(row: ViewRow) -> int:
    return 100 if row.get("statistic", "").startswith("share_") else 1
