"""From the cycles' samples to every jurisdiction's trend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration.separate import SeparateFit
from irt_core.calibration.summary import CycleFit
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Sample
from irt_core.jurisdictions.comparisons import AverageWeights, comparisons
from irt_core.jurisdictions.international import InternationalFit, calibrate_international
from irt_core.jurisdictions.moments import NationalMoments
from irt_core.jurisdictions.national import NationalFit, fit_jurisdiction
from irt_core.jurisdictions.national_link import national_link
from irt_core.jurisdictions.pool import Anchor, CycleMembers, pool_of
from irt_core.jurisdictions.samples import JurisdictionSample, pilot_sample, pooled
from irt_core.jurisdictions.trends import JurisdictionTrends
from irt_core.options.analysis import Analysis
from irt_core.options.jurisdictions import Average, calibrated_members, name_faults
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.result import Trend, TrendErrors, trend_changes, trend_table

Members = Mapping[str, JurisdictionSample]


@dataclass(frozen=True, eq=False, repr=False)
class InternationalTrend(Result):
    """The jurisdictions' trends, on the scale where those of the reference cycle have mean 0 and SD 1."""

    international: Trend  # of the pooled jurisdictions, with the link and its one error for all
    trends: JurisdictionTrends
    fits: Mapping[str, Mapping[str, NationalFit]]  # by cycle and jurisdiction
    averages: AverageWeights
    testlets: Mapping[str, str]
    bridges: Mapping[str, str]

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

    @cached_property
    def national(self) -> pl.DataFrame:
        """Each jurisdiction's trend when its cycles are calibrated by themselves, and linked directly."""
        tables, reference = [], self.international.reference
        for name, cycles in self.trends.fits.items():
            origin = reference if reference in cycles else next(iter(cycles))
            own = {cycle: self.fits[cycle][name].own for cycle in cycles}
            moments = self.trends.moments(name, origin).tolist()
            table = national_link(
                own,
                self.international.analysis,
                ScaleDefinition(origin, equivalent=self.bridges),
                self.trends.cycles,
                moments,
                self.testlets,
            )
            tables.append(table.select(pl.lit(name).alias("jurisdiction"), pl.exclude("method")))
        return pl.concat(tables).rename({"tie": "from_group"})

    @property
    def unique(self) -> pl.DataFrame:
        """The rows of `item_fit` with parameters of their own."""
        return self.item_fit.drop_nulls("unique_set")

    def _stacked(
        self, tabulate: Callable[[Sequence[str], FloatArray, TrendErrors, Sequence[int]], pl.DataFrame]
    ) -> pl.DataFrame:
        trends, tables = self.trends, []
        weights = {name: {cycle: {name: 1.0} for cycle in cycles} for name, cycles in trends.fits.items()}
        for name, cycles in {**weights, **self.averages}.items():
            if cycles:
                moments, errors = trends.combination(cycles)
                n_persons = [
                    sum(trends.fits[member][cycle].n_persons for member in cycles[cycle]) for cycle in cycles
                ]
                tables.append(
                    tabulate(list(cycles), moments, errors, n_persons).select(
                        pl.lit(name).alias("jurisdiction"), pl.all()
                    )
                )
        return pl.concat(tables)

    def _display(self) -> tuple[str, pl.DataFrame]:
        return self.international._display()[0], self.table.drop("reason", "sampling_method")


def estimate_international_trend(
    samples: Mapping[str, Members],
    analysis: Analysis,
    scale: ScaleDefinition,
    averages: Mapping[str, Average],
    fit_pooled: Callable[[Mapping[str, Sample]], Sequence[SeparateFit]],
    link: Callable[[Mapping[str, CycleFit], Mapping[str, Sample]], Trend],
    models: Mapping[str, str],
    testlets: Mapping[str, str],
    banked: Mapping[str, ItemParameters],
    threads: int,
) -> InternationalTrend:
    """Calibrate each cycle's jurisdictions together, link the cycles, and give each jurisdiction its errors.

    `fit_pooled` fits samples as one population each, and `link` puts calibrations on one scale. `banked` has
    a bank's parameters for single jurisdictions.
    """
    options = analysis.jurisdictions
    assert options is not None
    names = list(dict.fromkeys(name for members in samples.values() for name in members))
    named = {f"the average {name}": average.members for name, average in averages.items()}
    if faults := list(name_faults({"placed": options.placed, "the bank": banked, **named}, averages, names)):
        raise IrtError(" ".join(f"{rule[0].upper()}{rule[1:]}. {fix}" for _, rule, fix in faults))
    members = calibrated_members(samples, options.placed, scale.equivalent)
    pilots = dict(
        zip(samples, fit_pooled({cycle: pilot_sample(members[cycle]) for cycle in samples}), strict=True)
    )
    units = testlets if analysis.units == "testlet" else {}

    def calibrate(cycle: str) -> InternationalFit:
        decided = [(name, item) for name in members[cycle] if name in banked for item in banked[name].items]
        return calibrate_international(
            pilots[cycle], members[cycle], options.unique, units, decided, with_item_fit=True
        )

    calibrations = dict(zip(samples, in_threads(calibrate, samples, threads), strict=True))
    trend = link(
        {cycle: fit.summary for cycle, fit in calibrations.items()},
        {cycle: pooled(members[cycle], fit.unique_cells) for cycle, fit in calibrations.items()},
    )

    def place(cell: tuple[str, str]) -> NationalFit:
        cycle, name = cell
        if name in members[cycle] and analysis.calibration == "separate":
            return calibrations[cycle].national[name]
        return fit_jurisdiction(
            name,
            samples[cycle][name],
            trend.parameters.of_group(cycle),
            analysis.fit,
            models,
            units,
            unique=calibrations[cycle].unique.get(name, ()),
            rule="none" if name in members[cycle] else options.unique,
            banked=banked.get(name),
            with_item_fit=True,
        )

    cells = [(cycle, name) for cycle in samples for name in samples[cycle]]
    fits: dict[str, dict[str, NationalFit]] = {cycle: {} for cycle in samples}
    moments: dict[str, dict[str, NationalMoments]] = {name: {} for name in names}
    for (cycle, name), fit in zip(cells, in_threads(place, cells, threads), strict=True):
        fits[cycle][name], moments[name][cycle] = fit, fit.moments
    cycles = {}
    for c, cycle in enumerate(samples):
        own = {name: moments[name][cycle] for name in members[cycle]}
        n_rows = {name: len(fit.deviations) for name, fit in own.items()}
        cycles[cycle] = CycleMembers(own, n_rows, trend.shift[c], trend.stretch[c])
    in_reference = cycles[trend.reference].fits
    anchor = None if scale.on_bank or scale.matched else Anchor(trend.reference, in_reference)
    trends = JurisdictionTrends(pool_of(cycles, trend.errors, anchor), moments)
    weights = {
        name: trends.average_weights(replace(average, members=average.members or tuple(in_reference)))
        for name, average in averages.items()
    }
    return InternationalTrend(trend, trends, fits, weights, testlets, scale.equivalent)
