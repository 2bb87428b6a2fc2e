"""From the cycles' samples to every jurisdiction's trend."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration.separate import SeparateFit
from irt_core.calibration.summary import CycleFit
from irt_core.data.sample import Sample
from irt_core.jurisdictions.comparisons import AverageWeights, comparisons
from irt_core.jurisdictions.international import (
    InternationalFit,
    UniqueParameters,
    calibrate_groups,
    summarise_international,
)
from irt_core.jurisdictions.national import NationalFit, fit_jurisdiction
from irt_core.jurisdictions.samples import JurisdictionSample, pooled
from irt_core.jurisdictions.trends import Anchor, CycleMembers, JurisdictionTrends, jurisdiction_trends
from irt_core.options.analysis import Analysis
from irt_core.options.jurisdictions import Average
from irt_core.options.scale import ScaleDefinition
from irt_core.options.validation import suggestion
from irt_core.trend.result import Trend, TrendErrors, trend_changes, trend_table

Members = Mapping[str, JurisdictionSample]


@dataclass(frozen=True, eq=False, repr=False)
class InternationalTrend(Result):
    """The jurisdictions' trends, on the scale where those of the reference cycle have mean 0 and SD 1."""

    international: Trend  # of the pooled jurisdictions, with the link and its one error for all
    trends: JurisdictionTrends
    fits: Mapping[str, Mapping[str, NationalFit]]  # by cycle and jurisdiction
    averages: AverageWeights

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row for each jurisdiction or average and each of its cycles, as in `Trend.table`."""
        return self._stacked(partial(trend_table, reference=self.international.reference))

    @cached_property
    def changes(self) -> pl.DataFrame:
        """As `Trend.changes`, with the one error of the link as `international_linking_error`."""
        keys, changes = (
            ["from_group", "to_group", "statistic"],
            self._stacked(lambda *series: trend_changes(*series[:3])),
        )
        common = self.international.changes.select(*keys, international_linking_error="linking_error")
        return changes.join(common, keys, "left", maintain_order="left")

    @cached_property
    def comparisons(self) -> pl.DataFrame:
        """Each jurisdiction less each other one and each average, in each mean and each change of it."""
        return comparisons(self.trends, self.averages).rename({"from_cycle": "from_group", "cycle": "group"})

    @cached_property
    def item_fit(self) -> pl.DataFrame:
        """One row for each cycle, jurisdiction, language and item: its parameters there, and their fit."""
        return pl.concat(
            fit.items.select(pl.lit(cycle).alias("group"), pl.lit(name).alias("jurisdiction"), pl.all())
            for cycle, fits in self.fits.items()
            for name, fit in fits.items()
        )

    @property
    def unique(self) -> pl.DataFrame:
        """The rows of `item_fit` with parameters of their own."""
        return self.item_fit.drop_nulls("unique_set")

    def _stacked(
        self, tabulate: Callable[[Sequence[str], FloatArray, TrendErrors, Sequence[int]], pl.DataFrame]
    ) -> pl.DataFrame:
        trends, tables = self.trends, []
        weights = {name: {cycle: {name: 1.0} for cycle in cycles} for name, cycles in trends.places.items()}
        for name, cycles in {**weights, **self.averages}.items():
            if cycles:
                moments, errors = trends.of(name) if name in weights else trends.combination(cycles)
                n_persons = [
                    sum(self.fits[cycle][member].n_persons for member in cycles[cycle]) for cycle in cycles
                ]
                tables.append(
                    tabulate(list(cycles), moments, errors, n_persons).select(
                        pl.lit(name).alias("jurisdiction"), pl.all()
                    )
                )
        return pl.concat(tables)

    def _display(self) -> tuple[str, pl.DataFrame]:
        return self.international._display()[0], self.table.drop("reason", "sampling_method")


def calibrated_members(cycle: str, members: Members, placed: Collection[str]) -> Members:
    """The jurisdictions that enter a cycle's calibration."""
    calibrated = {name: member for name, member in members.items() if name not in placed}
    if not calibrated:
        raise IrtError(f"Every jurisdiction of {cycle} is under placed, so none is left to calibrate it.")
    return calibrated


def require_jurisdictions(key: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise IrtError(
            f"{key} names {unknown[0]}, which is no jurisdiction. {suggestion(unknown[0], known)}Correct it."
        )


def on_scale_of_link(unique: Sequence[UniqueParameters], analysis: Analysis) -> Sequence[UniqueParameters]:
    """A link keeps each calibration's scale. Under other strategies unique parameters are estimated again."""
    return unique if analysis.calibration == "separate" else [replace(cell, values=None) for cell in unique]


def estimate_international_trend(
    samples: Mapping[str, Members],
    analysis: Analysis,
    scale: ScaleDefinition,
    averages: Mapping[str, Average],
    fit_pooled: Callable[[Mapping[str, Sample]], Sequence[SeparateFit]],
    link: Callable[[Mapping[str, CycleFit], Mapping[str, Sample]], Trend],
    models: Mapping[str, str],
    testlets: Mapping[str, str],
    threads: int,
) -> InternationalTrend:
    """Calibrate each cycle's jurisdictions together, link the cycles, and give each jurisdiction its errors.

    `fit_pooled` fits samples as one population each, and `link` puts calibrations on one scale.
    """
    options = analysis.jurisdictions
    assert options is not None
    require_jurisdictions(
        "placed", options.placed, {name for members in samples.values() for name in members}
    )
    members = {cycle: calibrated_members(cycle, samples[cycle], options.placed) for cycle in samples}
    pooled_fits = dict(
        zip(samples, fit_pooled({cycle: pooled(members[cycle]) for cycle in samples}), strict=True)
    )

    def calibrate(cycle: str) -> InternationalFit:
        fit = calibrate_groups(pooled_fits[cycle], members[cycle], options.unique)
        return summarise_international(pooled_fits[cycle], fit, members[cycle])

    calibrations = dict(zip(samples, in_threads(calibrate, samples, threads), strict=True))
    trend = link(
        {cycle: fit.summary for cycle, fit in calibrations.items()},
        {cycle: pooled(members[cycle], fit.unique_cells) for cycle, fit in calibrations.items()},
    )
    units = testlets if analysis.units == "testlet" else {}

    def place(cell: tuple[str, str]) -> NationalFit:
        cycle, name = cell
        unique = on_scale_of_link(calibrations[cycle].unique.get(name, ()), analysis)
        rule, parameters = (
            options.unique if name in options.placed else "none",
            trend.parameters.of_group(cycle),
        )
        return fit_jurisdiction(
            name, samples[cycle][name], parameters, analysis.fit, models, units, unique=unique, rule=rule
        )

    cells = [(cycle, name) for cycle in samples for name in samples[cycle]]
    fits: dict[str, dict[str, NationalFit]] = {cycle: {} for cycle in samples}
    for (cycle, name), fit in zip(cells, in_threads(place, cells, threads), strict=True):
        fits[cycle][name] = fit
    cycles = {
        cycle: CycleMembers(fits[cycle], list(members[cycle]), trend.shift[c], trend.stretch[c])
        for c, cycle in enumerate(samples)
    }
    in_reference = list(members[trend.reference])
    anchor = None if scale.on_bank or scale.matched else Anchor(trend.reference, in_reference)
    trends = jurisdiction_trends(cycles, trend.errors, anchor)
    weights = {
        name: trends.average_weights(name, average, in_reference) for name, average in averages.items()
    }
    return InternationalTrend(trend, trends, fits, weights)
