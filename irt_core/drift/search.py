"""Runs the purification, and turns its rounds into a `Dif`."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray
from irt_core.drift.comparison import Comparison
from irt_core.drift.purify import Purification, Round
from irt_core.drift.result import Dif
from irt_core.options.drift import DifOptions

_TABLES = ("parameter", "data", "lrt", "wald")


def search_drift(comparison: Comparison, options: DifOptions, known: Collection[str] = ()) -> Dif:
    """Test the common items and purify the anchor. The `known` items have drifted in an earlier window."""
    purification = Purification(comparison, options)
    rounds, anchor = purification.run(known)
    cycles, items, common = comparison.parameters.groups, comparison.parameters.items, comparison.full_anchor

    def named(mask: BoolArray) -> tuple[str, ...]:
        return tuple(sorted(items[i] for i in np.flatnonzero(mask)))

    last, one_step, notes, by_cutoff = rounds[-1], options.procedure == "one_step", [], {}
    excess = last.flags.excess.max(axis=0)
    if held := named((excess > 0) & ~purification.leaving(excess, anchor | last.flagged)):
        notes.append(f"{', '.join(held)} drift, but stay in the anchor so that it keeps min_anchor items.")
    if last.flagged.any() and not one_step:
        notes.append(f"Purification had not settled after {len(rounds)} rounds. Raise max_iter.")
    for cutoff in (options.cutoff or ()) if one_step else ():
        flags = purification.flag(last.statistics[purification.deciding], anchor | last.flagged, cutoff)
        by_cutoff[cutoff] = named(purification.leaving(flags.excess.max(axis=0), anchor | last.flagged))
    flagged, converged = named(common & ~anchor), one_step or not notes
    if len(flagged) > anchor.sum():
        notes.append(
            "Most common items drift, but purification assumes that most do not: the anchor is then a chance "
            "selection, and its linking error too small."
        )
    parameter, data, lrt, wald = (_table(comparison, rounds, name) for name in _TABLES)
    return Dif(
        options=options,
        flagged=flagged,
        anchor=named(anchor),
        history=tuple(named(step.flagged) for step in rounds),
        converged=converged,
        notes=tuple(notes),
        dropped={cycles[-1]: flagged},
        item_drift=_item_drift(comparison, rounds),
        rmsd_parameter=parameter,
        rmsd_data=data,
        lrt=lrt,
        wald=wald,
        flagged_by_cutoff=by_cutoff,
    )


def _frame(comparison: Comparison, listed: BoolArray, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """One row for each listed (round, group, item), ordered by those."""
    cycles, items = np.array(comparison.parameters.groups), np.array(comparison.parameters.items)
    number, g, i = np.nonzero(listed)
    order = np.lexsort((items[i], g, number))
    cells = number[order], g[order], i[order]
    return pl.DataFrame(
        [
            pl.Series("group", cycles[cells[1]], pl.String),
            pl.Series("item", items[cells[2]], pl.String),
            pl.Series("round", cells[0] + 1),
            *(
                pl.Series(name, np.broadcast_to(values, listed.shape)[cells], nan_to_null=True)
                for name, values in columns.items()
            ),
        ]
    )


def _item_drift(comparison: Comparison, rounds: Sequence[Round]) -> pl.DataFrame:
    value, limit, p, excess = np.array([step.flags[1:] for step in rounds]).swapaxes(0, 1)
    flagged = (excess > 0) & np.array([step.flagged for step in rounds])[:, None]
    statistic = np.array(rounds[0].flags.statistic)
    columns = {"statistic": statistic, "value": value, "cutoff": limit, "p_value": p, "flagged": flagged}
    return _frame(comparison, ~np.isnan(value), columns)


def _table(comparison: Comparison, rounds: Sequence[Round], name: str) -> pl.DataFrame | None:
    if name not in rounds[-1].statistics:
        return None
    nothing = np.full((4, *comparison.usable.shape), np.nan)
    value, corrected, df, p = np.array([step.statistics.get(name, nothing) for step in rounds]).swapaxes(0, 1)
    is_test = name in ("lrt", "wald")
    computed = ~np.isnan(value)
    if is_test:
        adjusted = np.array([step.flags.p for step in rounds])
        computed &= ~np.isnan(adjusted)
        columns = {"chisq": value, "df": np.nan_to_num(df).astype(np.int64), "p": p, "p_adj": adjusted}
    else:
        columns = {"rmsd": value, "rmsd_bc": corrected, "p": p}
    latest = computed & (computed[::-1].cumsum(axis=0)[::-1] == 1)
    return _frame(comparison, latest, {"n_persons": comparison.n_persons, **columns})
