"""The sampling and linking error of each change of the mean."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Cell, Chart, Exhibit, Row, Table, folded
from trendlink.flows.report.charts.rows import shares
from trendlink.flows.report.language import noop, number, stored, tr
from trendlink.flows.report.scope import WHOLE_MEAN, Scope, ViewRow
from trendlink.flows.report.series import ends

MOST_ROWS = 15  # every pair of six cycles
TRUNCATED = noop(
    "Set to 0, since the linking variance was below 0 once its sampling error was taken out. That estimate "
    "is itself uncertain, and does not show that the items are free of drift."
)


def uncertainty(scope: Scope) -> Iterator[Block]:
    """Of every pair of cycles or, for all jurisdictions, of each one's latest change."""
    changes = scope.view("changes", **WHOLE_MEAN).rows(named=True)
    if scope.jurisdiction is None:
        pairs = scope.pairs()[:1]
        named = {
            stored(row["jurisdiction"]): row
            for row in changes
            if (row["from_cycle"], row["to_cycle"]) in pairs
        }
    else:
        named = {
            tr("{start} to {end}", **ends((row["from_cycle"], row["to_cycle"]))): row
            for row in changes
            if {row["from_cycle"], row["to_cycle"]} <= set(scope.cycles)
        }
    if not named:
        return
    yield tr(
        "A change is uncertain for two reasons. Other persons could have been sampled (the sampling error), "
        "and other items could have linked the cycles (the linking error). A larger sample reduces only "
        "the first."
    )
    table = _table(scope, named)
    parts = [
        (name, _parts(row))
        for name, row in named.items()
        if row["total_error"] and row["linking_error"] is not None
    ]
    if 0 < len(parts) == len(named) <= MOST_ROWS:
        drawing = shares(parts, [tr("Sampling error"), tr("Linking error")])
        yield Exhibit(Chart(tr("Per cent of the error variance of each change"), [drawing]), table)
    else:
        yield folded(table, MOST_ROWS)


def _parts(row: ViewRow) -> list[tuple[float, str]]:
    linking = round(
        100 * row["linking_error"] ** 2 / ((row["standard_error"] ** 2 + row["linking_error"] ** 2) or 1)
    )
    return [(share, number(share)) for share in (100 - linking, linking)]


def _table(scope: Scope, changes: Mapping[str, ViewRow]) -> Table:
    keys = ["jurisdiction", "from_cycle", "to_cycle"]
    links = scope.view("linking_errors", statistic="mean").select(*keys, "n_units").rows()
    known = {tuple(key): n for *key, n in links}
    units = [known.get(tuple(row[key] for key in keys)) or None for row in changes.values()]
    rows: list[Row] = [
        [name, *_error_cells(row), *([cells.count(n)] if any(units) else [])]
        for (name, row), n in zip(changes.items(), units, strict=True)
    ]
    head = [tr("Change"), tr("95% interval"), tr("Sampling error"), tr("Linking error"), tr("Total error")]
    key = [tr("Before rounding, the squares of the two errors add up to the square of the total error.")]
    if any(units):
        head.append(tr("Testlets") if scope.by_testlet else tr("Items"))
        key += [tr("A testlet is a set of items that belong together.")] if scope.by_testlet else []
    if scope.jurisdiction is None:
        caption = tr(
            "Each jurisdiction's change from {start} to {end}, and its errors", **ends(scope.pairs()[0])
        )
        return Table(caption, [tr("Jurisdiction"), *head], rows, " ".join(key))
    caption = tr("The change of the mean between each pair of cycles, and its errors")
    return Table(caption, [tr("Cycles"), *head], rows, " ".join(key))


def _error_cells(row: ViewRow) -> list[Cell]:
    sampling, linking, total = (
        cells.plain(row, f"{kind}_error") for kind in ("standard", "linking", "total")
    )
    if row["truncated"] and row["linking_error"] is not None:
        linking = replace(linking, notes=(tr(TRUNCATED),))
    change = cells.plain(row, "estimate", signed=True)
    return [
        replace(change, significant=cells.significance(row)),
        cells.interval(row),
        sampling,
        linking,
        total,
    ]
