"""What drift detection returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from irt_core._base.display import Result
from irt_core.options.drift import DifOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Dif(Result):
    """The common items, split into those that drift and the anchor. Names are sorted."""

    options: DifOptions
    flagged: tuple[str, ...]
    anchor: tuple[str, ...]
    history: tuple[tuple[str, ...], ...]  # the items that each round flagged
    converged: bool  # whether the last round found no drift in the anchor; always True after one step
    notes: tuple[str, ...]
    dropped: Mapping[str, tuple[str, ...]]  # the items left out of the step or window that ends in a cycle
    # What decided, in every round: group, item, round, statistic, value, cutoff, p_value, flagged.
    item_drift: pl.DataFrame
    # Each item's figures from the last round that computed them; None for a method that was not used.
    rmsd_parameter: pl.DataFrame | None  # group, item, round, n_persons, rmsd, rmsd_bc, p
    rmsd_data: pl.DataFrame | None
    # group (the last that took the item), item, round, n_persons, chisq, df, p, p_adj
    lrt: pl.DataFrame | None
    wald: pl.DataFrame | None
    flagged_by_cutoff: Mapping[float, tuple[str, ...]]  # for one step with fixed cutoffs

    @property
    def linkable(self) -> tuple[str, ...]:
        """The common items that were examined, by name: the flagged ones and the anchor."""
        return tuple(sorted({*self.flagged, *self.anchor}))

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
        notes=tuple(f"{cycle}: {note}" for part in parts for cycle in part.dropped for note in part.notes),
        dropped={cycle: items for part in parts for cycle, items in part.dropped.items()},
        item_drift=pl.concat(part.item_drift for part in parts),
        rmsd_parameter=stacked("rmsd_parameter"),
        rmsd_data=stacked("rmsd_data"),
        lrt=stacked("lrt"),
        wald=stacked("wald"),
        flagged_by_cutoff={
            c: union([part.flagged_by_cutoff[c] for part in parts]) for c in parts[0].flagged_by_cutoff
        },
    )
