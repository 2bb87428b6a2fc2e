"""What drift detection returns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray
from irt_core._base.display import Result
from irt_core.drift.evidence import Evidence
from irt_core.drift.purify import Purification, Round
from irt_core.options.drift import DifOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES = ("parameter", "data", "lrt", "wald")


@dataclass(frozen=True, eq=False, repr=False)
class Dif(Result):
    """The common items, split into those that drift and the anchor. Names are sorted."""

    options: DifOptions
    flagged: tuple[str, ...]
    anchor: tuple[str, ...]
    history: tuple[tuple[str, ...], ...]  # the items that each round flagged
    converged: bool  # whether the last round found no drift in the anchor; always True after one step
    notes: tuple[str, ...]
    dropped: Mapping[str, tuple[str, ...]]  # the items left out of the step or window that ends in a group
    # What decided, in every round: group, item, round, statistic, value, cutoff, p_value, flagged.
    item_drift: pl.DataFrame
    # Each item's figures from the last round that computed them; None for a method that was not used.
    rmsd_parameter: pl.DataFrame | None  # group, item, round, n_persons, rmsd, rmsd_bc, p
    rmsd_data: pl.DataFrame | None
    lrt: (
        pl.DataFrame | None
    )  # group (the last that took the item), item, round, n_persons, chisq, df, p, p_adj
    wald: pl.DataFrame | None
    flagged_by_cutoff: Mapping[float, tuple[str, ...]]  # for one step with fixed cutoffs

    @property
    def rounds(self) -> int:
        return len(self.history)

    @property
    def rmsd(self) -> pl.DataFrame | None:
        """The RMSD table that decided."""
        by_data = (self.options.flag_on or self.options.rmsd_method) == "data"
        return self.rmsd_data if by_data else self.rmsd_parameter

    @property
    def table(self) -> pl.DataFrame:
        """The rows of `item_drift` from each item's last round."""
        return self.item_drift.filter(pl.col("round") == pl.col("round").max().over("group", "item"))

    def plot(self) -> "Figure":
        """The items by their drift statistic, with the cutoff."""
        from irt_core.plots.items import drift

        return drift(self.table)

    def _display(self) -> tuple[str, pl.DataFrame]:
        title = f"Drift in {len(self.flagged)} of {len(self.flagged) + len(self.anchor)} common items"
        return "\n".join([title, *self.notes]), self.table.sort(
            "flagged", descending=True, maintain_order=True
        )


def detect(evidence: Evidence, options: DifOptions, known: Collection[str] = ()) -> Dif:
    purification = Purification(evidence, options)
    rounds, anchor = purification.run(known)
    groups, items, common = evidence.parameters.groups, evidence.parameters.items, evidence.full_anchor

    def named(chosen: BoolArray) -> tuple[str, ...]:
        return tuple(sorted(items[i] for i in np.flatnonzero(chosen)))

    last, one_step, notes, by_cutoff = rounds[-1], options.procedure == "one_step", [], {}
    excess = last.verdict.excess.max(axis=0)
    if held := named((excess > 0) & ~purification.leaving(excess, anchor | last.flagged)):
        notes.append(f"{', '.join(held)} drift, but stay in the anchor so that it keeps min_anchor items.")
    if last.flagged.any() and not one_step:
        notes.append(f"Purification had not settled after {len(rounds)} rounds. Raise max_iter.")
    for cutoff in (options.cutoff or ()) if one_step else ():
        verdict = purification.judge(last.findings[purification.deciding], anchor | last.flagged, cutoff)
        by_cutoff[cutoff] = named(purification.leaving(verdict.excess.max(axis=0), anchor | last.flagged))
    flagged, converged = named(common & ~anchor), one_step or not notes
    if len(flagged) > anchor.sum():
        notes.append(
            "Most common items drift, but purification assumes that most do not: the anchor is then a chance "
            "selection, and its linking error too small."
        )
    parameter, data, lrt, wald = (_table(evidence, rounds, name) for name in _TABLES)
    return Dif(
        options=options,
        flagged=flagged,
        anchor=named(anchor),
        history=tuple(named(own.flagged) for own in rounds),
        converged=converged,
        notes=tuple(notes),
        dropped={groups[-1]: flagged},
        item_drift=_item_drift(evidence, rounds),
        rmsd_parameter=parameter,
        rmsd_data=data,
        lrt=lrt,
        wald=wald,
        flagged_by_cutoff=by_cutoff,
    )


def joined(parts: Sequence[Dif]) -> Dif:
    """The detections of several steps or windows as one. An item is flagged if any of them flags it."""

    def stacked(name: str) -> pl.DataFrame | None:
        return None if getattr(parts[0], name) is None else pl.concat(getattr(part, name) for part in parts)

    def union(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        return tuple(sorted(set().union(*lists)))

    flagged, most = union([part.flagged for part in parts]), max(part.rounds for part in parts)
    return Dif(
        options=parts[0].options,
        flagged=flagged,
        anchor=tuple(item for item in union([part.anchor for part in parts]) if item not in flagged),
        history=tuple(union([part.history[k] for part in parts if k < part.rounds]) for k in range(most)),
        converged=all(part.converged for part in parts),
        notes=tuple(f"{group}: {note}" for part in parts for group in part.dropped for note in part.notes),
        dropped={group: items for part in parts for group, items in part.dropped.items()},
        item_drift=pl.concat(part.item_drift for part in parts),
        rmsd_parameter=stacked("rmsd_parameter"),
        rmsd_data=stacked("rmsd_data"),
        lrt=stacked("lrt"),
        wald=stacked("wald"),
        flagged_by_cutoff={
            c: union([part.flagged_by_cutoff[c] for part in parts]) for c in parts[0].flagged_by_cutoff
        },
    )


def _frame(evidence: Evidence, listed: BoolArray, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """One row for each listed (round, group, item), ordered by those."""
    groups, items = np.array(evidence.parameters.groups), np.array(evidence.parameters.items)
    number, g, i = np.nonzero(listed)
    order = np.lexsort((items[i], g, number))
    cells = number[order], g[order], i[order]
    return pl.DataFrame(
        [
            pl.Series("group", groups[cells[1]], pl.String),
            pl.Series("item", items[cells[2]], pl.String),
            pl.Series("round", cells[0] + 1),
            *(
                pl.Series(name, np.broadcast_to(values, listed.shape)[cells], nan_to_null=True)
                for name, values in columns.items()
            ),
        ]
    )


def _item_drift(evidence: Evidence, rounds: Sequence[Round]) -> pl.DataFrame:
    value, limit, p, excess = np.array([own.verdict[1:] for own in rounds]).swapaxes(0, 1)
    flagged = (excess > 0) & np.array([own.flagged for own in rounds])[:, None]
    statistic = np.array(rounds[0].verdict.statistic)
    columns = {"statistic": statistic, "value": value, "cutoff": limit, "p_value": p, "flagged": flagged}
    return _frame(evidence, ~np.isnan(value), columns)


def _table(evidence: Evidence, rounds: Sequence[Round], name: str) -> pl.DataFrame | None:
    if name not in rounds[-1].findings:
        return None
    nothing = np.full((4, *evidence.usable.shape), np.nan)
    value, corrected, df, p = np.array([own.findings.get(name, nothing) for own in rounds]).swapaxes(0, 1)
    is_test = name in ("lrt", "wald")
    computed = ~np.isnan(value)
    if is_test:
        adjusted = np.array([own.verdict.p for own in rounds])
        computed &= ~np.isnan(adjusted)
        columns = {"chisq": value, "df": np.nan_to_num(df).astype(np.int64), "p": p, "p_adj": adjusted}
    else:
        columns = {"rmsd": value, "rmsd_bc": corrected, "p": p}
    latest = computed & (computed[::-1].cumsum(axis=0)[::-1] == 1)
    return _frame(evidence, latest, {"n_persons": evidence.n_persons, **columns})
