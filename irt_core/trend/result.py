"""What a trend is, whichever strategy made it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.display import Result
from irt_core.options.scale import LinkKind, ScaleLink
from irt_core.uncertainty import contrast_matrix, contrast_table, satterthwaite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from irt_core.data.parameters import ItemParameters
    from irt_core.data.sample import Sample
    from irt_core.drift.result import Dif
    from irt_core.linking.link import Link
    from irt_core.options.analysis import Analysis

MODE_EFFECTS = pl.Schema(
    dict.fromkeys(("group", "from_group", "item"), pl.String)
    | dict.fromkeys(("mode_effect", "standard_error", "linking_error"), pl.Float64)
    | {"reason": pl.String}
)


@dataclass(frozen=True, eq=False)
class TrendErrors(Frozen):
    """Covariances of (mean of each cycle, then SD of each cycle), on the trend's scale."""

    sampling: FloatArray  # (2 n_cycles, 2 n_cycles)
    raw: FloatArray  # linking, with the sampling noise of the item parameters still in it
    corrected: FloatArray  # linking, less that noise; signed, so a variance may be negative
    n_units: IntArray  # (n_cycles, n_cycles): the items or testlets that a pair's link rests on
    linking_df: FloatArray  # (n_cycles, n_cycles): degrees of freedom of a pair's linking variance
    not_estimable: Mapping[tuple[int, int], str]  # pairs (earlier, later) without a linking error, and why
    units: tuple[str, ...]  # the testlets or items that the jackknife leaves out
    unit_shifts: FloatArray  # (n_units, 2 n_cycles): how the means and SDs move without each
    # For each cycle, (rows of its design's `spread`, 2 n_cycles): how its sampling moves the trend. They
    # give the covariance with the cycle's other statistics. `sampling` is exact where they are pooled.
    deviations: tuple[FloatArray, ...]
    dependent: bool  # whether rows of `deviations` mean the same in every cycle, and add
    sampling_df: FloatArray  # (n_cycles,)
    sampling_methods: tuple[str, ...]  # (n_cycles,)


@dataclass(frozen=True, eq=False, repr=False)
class Trend(Result):
    """The cycles' ability distributions, on one scale. By default the reference has mean 0 and SD 1."""

    groups: tuple[str, ...]
    reference: str
    analysis: "Analysis"
    mean: FloatArray  # (n_cycles,)
    sd: FloatArray  # (n_cycles,)
    errors: TrendErrors
    parameters: "ItemParameters"  # each cycle's on the scale of its calibration
    shift: FloatArray  # (n_cycles,): the trend's scale is shift + stretch * the calibration's
    stretch: FloatArray
    own_mean: FloatArray  # (n_cycles,): the population on the calibration's scale
    own_sd: FloatArray
    item_parameters: pl.DataFrame
    item_drift: pl.DataFrame
    calibrations: pl.DataFrame
    links: tuple[ScaleLink, ...]  # (n_cycles,)
    mode_effects: pl.DataFrame  # of each bridge: for the test, where `item` is null, and for its common items
    link: "Link | None"
    dif: "Dif | None"
    samples: "Mapping[str, Sample]"

    @property
    def n_persons(self) -> IntArray:
        return self.calibrations["n_persons"].to_numpy()

    @property
    def notes(self) -> tuple[str, ...]:
        rows = self.calibrations["group", "note"].drop_nulls().rows()
        return (*(f"{cycle}: {note}" for cycle, note in rows), *(self.dif.notes if self.dif else ()))

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row for each cycle. The errors are those of `change`, the mean less the reference's."""
        return trend_table(self.groups, self._moments, self.errors, self.n_persons.tolist(), self.reference)

    @cached_property
    def changes(self) -> pl.DataFrame:
        """One row for each pair of cycles and statistic: the change, its errors and its 95% interval."""
        return trend_changes(self.groups, self._moments, self.errors)

    @property
    def linking_errors(self) -> pl.DataFrame:
        return linking_error_table(self.changes)

    @property
    def unit_influence(self) -> pl.DataFrame:
        """How each mean and SD moves when a testlet or item leaves the link."""
        return influence_table(self.groups, self.errors)

    @property
    def scale_links(self) -> pl.DataFrame:
        """One row for each cycle: its map onto the scale, and the errors that its link gives the mean."""
        errors, rows = self.errors, []
        for c, (kind, base) in enumerate(self.links):
            of_link: tuple[float | str | None, ...] = (None,) * 4
            if kind is LinkKind.COMMON_ITEMS:
                change = trend_changes(
                    self.groups, self._moments, errors, [(self.groups.index(str(base)), c)]
                )
                of_link = change["standard_error", "linking_error", "total_error", "reason"].row(0)
            elif kind is LinkKind.BANK and errors.raw[c, c] > 0:
                sampling, linking = errors.sampling[c, c], max(errors.corrected[c, c], 0)
                of_link = (*np.sqrt([sampling, linking, sampling + linking]), None)
            elif kind is LinkKind.BANK:
                of_link = (
                    np.sqrt(errors.sampling[c, c]),
                    None,
                    None,
                    "the link to the bank has no linking error",
                )
            rows.append((self.groups[c], kind.value, base, self.shift[c], self.stretch[c], *of_link))
        numbers = ("intercept", "slope", "standard_error", "linking_error", "total_error")
        schema = dict.fromkeys(("group", "kind", "from_group"), pl.String) | dict.fromkeys(
            numbers, pl.Float64
        )
        tests = self.mode_effects.filter(pl.col("item").is_null())["group", "mode_effect"]
        table = pl.DataFrame(rows, pl.Schema(schema | {"reason": pl.String}), orient="row")
        return table.join(tests, "group", "left", maintain_order="left")

    @property
    def _moments(self) -> FloatArray:
        return np.array([self.mean, self.sd])

    def plot(self) -> "Figure":
        """The means, with the 95% interval of each change from the reference."""
        from irt_core.plots import series

        interval = _from_reference(self.groups, self._moments, self.errors, self.reference).select(
            pl.when(pl.col("total_error") > 0).then(pl.col("lower", "upper"))
        )
        return series.trend(self.table.hstack(interval), self.reference)

    def _display(self) -> tuple[str, pl.DataFrame]:
        table = self.table.drop("reason") if self.table["reason"].is_null().all() else self.table
        return (
            f"Trend against {self.reference} ({self.analysis.describe(self.item_parameters['model'])})",
            table,
        )


def trend_changes(
    cycles: Sequence[str],
    moments: FloatArray,
    errors: TrendErrors,
    pairs: Sequence[tuple[int, int]] | None = None,
) -> pl.DataFrame:
    """The changes in (2, n_cycles) means and then SDs, by default between all pairs of cycles."""
    pairs = list(combinations(range(len(cycles)), 2)) if pairs is None else pairs
    contrasts = contrast_matrix(len(cycles), 2, pairs)
    by_cycle = [((rows @ contrasts.T) ** 2).sum(axis=0) for rows in errors.deviations]
    sampling_df = (
        errors.sampling_df.min()
        if errors.dependent
        else satterthwaite(sum(by_cycle), *zip(by_cycle, errors.sampling_df, strict=True))
    )
    return contrast_table(cycles, {"mean": moments[0], "sd": moments[1]}, pairs, errors, sampling_df)


def linking_error_table(changes: pl.DataFrame) -> pl.DataFrame:
    return changes.select(
        "from_group",
        "to_group",
        "statistic",
        pl.col("raw_linking_error").alias("raw"),
        pl.col("linking_error").alias("corrected"),
        "truncated",
        "n_units",
        "standard_error",
        "reason",
    )


def influence_table(cycles: Sequence[str], errors: TrendErrors) -> pl.DataFrame:
    units, shifts, n = errors.units, errors.unit_shifts, len(cycles)
    columns = {
        "unit": pl.Series([unit for unit in units for _ in cycles], dtype=pl.String),
        "group": pl.Series(list(cycles) * len(units), dtype=pl.String),
        "mean_shift": shifts[:, :n].ravel(),
        "sd_shift": shifts[:, n:].ravel(),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def trend_table(
    cycles: Sequence[str], moments: FloatArray, errors: TrendErrors, n_persons: Sequence[int], reference: str
) -> pl.DataFrame:
    """Each cycle's mean and SD, and the change of its mean from the reference, if that is among them."""
    changes = _from_reference(cycles, moments, errors, reference if reference in cycles else cycles[0])
    if reference not in cycles:
        changes = changes.clear(len(cycles)).with_columns(
            reason=pl.lit(f"no change: it has no figure for {reference}")
        )
    return pl.DataFrame(
        {"group": cycles, "n_persons": n_persons, "mean": moments[0], "sd": moments[1]}
    ).with_columns(
        *changes["change", "standard_error", "linking_error", "total_error"],
        pl.Series("sampling_method", errors.sampling_methods),
        changes["reason"],
    )


def _from_reference(
    cycles: Sequence[str], moments: FloatArray, errors: TrendErrors, reference: str
) -> pl.DataFrame:
    pairs = [(cycles.index(reference), c) for c in range(len(cycles))]
    return trend_changes(cycles, moments, errors, pairs).filter(statistic="mean")
