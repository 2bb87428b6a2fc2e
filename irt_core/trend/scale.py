"""The scale as a chain of linear maps, each with its errors.

Common items place the cycles of each segment (`compose`). A bridge maps its segment so that the bridge sample
has the mean and SD of the sample that it is equivalent to. A published mean and SD then map the cycles that
are tied to them. The reporting constants, which turn the trend's units into points, are the last map.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.calibration.covariance import summed
from irt_core.calibration.summary import CycleFit
from irt_core.data.parameters import Covariance
from irt_core.data.sample import Sample
from irt_core.drift.result import joined
from irt_core.options.analysis import Analysis
from irt_core.options.scale import ScaleDefinition
from irt_core.trend.compose import compose
from irt_core.trend.linked import stack_parameters
from irt_core.trend.maps import chain_maps, mapped_errors
from irt_core.trend.mode import mode_effects
from irt_core.trend.placement import mapped_moments
from irt_core.trend.result import Trend, TrendErrors


def trend_on_scale(
    fits: Mapping[str, CycleFit],
    samples: Mapping[str, Sample],
    analysis: Analysis,
    scale: ScaleDefinition,
    *,
    testlets: Mapping[str, str],
    models: Mapping[str, str],
    unlinked: Collection[tuple[str, str]] = (),
    bank: Any = None,
    vcov: Covariance | None = None,
    threads: int = 1,
) -> Trend:
    """The trend of separately calibrated cycles, on the scale that `scale` defines."""
    cycles = list(fits)
    scale.check(cycles)
    segments = scale.segments(cycles)
    trends = []
    for segment in segments:
        # The bank's parameters belong to the mode or instrument before any bridge.
        is_first = segment is segments[0]
        of_segment = {cycle: fits[cycle] for cycle in segment}
        trend = compose(
            of_segment,
            samples,
            analysis if len(segments) == 1 else for_segment(analysis, of_segment),
            reference=None if is_first and scale.on_bank else scale.origin(segment, cycles),
            testlets=testlets,
            models=models,
            unlinked=unlinked,
            bank=bank if is_first else None,
            vcov=vcov,
            threads=threads,
        )
        trends.append(trend)
    trend = replace(trends[0], reference=scale.reference, analysis=analysis)
    if scale.equivalent:
        trend = _side_by_side(trend, trends, scale, fits)
    if not (scale.equivalent or scale.matched):
        return trend
    trend = _mapped(trend, scale)
    effects = [
        mode_effects(
            fits[earlier], fits[bridge], trend.sd[cycles.index(earlier)], analysis, testlets, unlinked
        )
        for bridge, earlier in scale.equivalent.items()
    ]
    return replace(trend, mode_effects=pl.concat([trend.mode_effects, *effects]))


def for_segment(analysis: Analysis, fits: Mapping[str, CycleFit]) -> Analysis:
    """The analysis without the anchor items that only other segments have."""
    if analysis.link is None or analysis.link.anchor is None:
        return analysis
    items = {item for fit in fits.values() for item in fit.parameters.items}
    anchor = tuple(item for item in analysis.link.anchor if item in items)
    return replace(analysis, link=replace(analysis.link, anchor=anchor or analysis.link.anchor))


def _mapped(trend: Trend, scale: ScaleDefinition) -> Trend:
    """The trend after the maps of its bridges and published moments."""
    cycles = trend.groups
    maps, moments, gradient = chain_maps(np.concatenate([trend.mean, trend.sd]), cycles, scale)
    intercept, slope = (pl.col("group").replace_strict(cycles, row.tolist()) for row in maps)
    items = trend.item_parameters.with_columns(
        pl.col("dif_effect", "dif_effect_se") * slope,
        linked_a=pl.col("linked_a") / slope,
        linked_b=intercept + slope * pl.col("linked_b"),
    )
    shift, stretch = mapped_moments(maps, np.array([trend.shift, trend.stretch])).reshape(2, -1)
    mean, sd = moments.reshape(2, -1)
    return replace(
        trend,
        mean=mean,
        sd=sd,
        shift=shift,
        stretch=stretch,
        errors=mapped_errors(trend.errors, gradient),
        links=scale.links(cycles),
        item_parameters=items,
    )


def _side_by_side(
    first: Trend, trends: Sequence[Trend], scale: ScaleDefinition, fits: Mapping[str, CycleFit]
) -> Trend:
    """The segments as one trend, each still on its own scale."""

    def arrays(name: str) -> Any:
        return np.concatenate([getattr(trend, name) for trend in trends])

    def frames(name: str) -> Any:
        return pl.concat([getattr(trend, name) for trend in trends], how="vertical_relaxed")

    difs = [trend.dif for trend in trends if trend.dif]
    notes = tuple(note for dif in difs for note in dif.notes)
    return replace(
        first,
        groups=tuple(fits),
        errors=_joined_errors(trends, scale),
        parameters=stack_parameters([trend.parameters for trend in trends]),
        link=None,
        dif=replace(joined(difs), notes=notes) if difs else None,
        **{name: arrays(name) for name in ("mean", "sd", "shift", "stretch", "own_mean", "own_sd")},
        **{name: frames(name) for name in ("item_parameters", "item_drift", "calibrations")},
    )


def _joined_errors(trends: Sequence[Trend], scale: ScaleDefinition) -> TrendErrors:
    """The segments' errors in one record. Their links are independent, and so are their samples."""
    cycles = [cycle for trend in trends for cycle in trend.groups]
    n, parts = len(cycles), [trend.errors for trend in trends]
    # For each segment, (2 n_cycles, 2 its cycles): where its means and SDs are among all.
    embeddings = [np.eye(2 * n)[:, np.tile(np.isin(cycles, trend.groups), 2)] for trend in trends]

    def covariance(name: str) -> FloatArray:
        return np.sum(
            [e @ getattr(part, name) @ e.T for e, part in zip(embeddings, parts, strict=True)], axis=0
        )

    units = sorted({unit for part in parts for unit in part.units})
    shifts, deviations = np.zeros((len(units), 2 * n)), []
    for embedding, part in zip(embeddings, parts, strict=True):
        shifts[[units.index(unit) for unit in part.units]] += part.unit_shifts @ embedding.T
        deviations += [rows @ embedding.T for rows in part.deviations]
    dependent = all(part.dependent for part in parts)

    n_units, degrees, not_estimable = np.zeros((n, n), int), np.zeros((n, n)), {}
    for s, t in combinations(range(n), 2):
        spans = linked_spans(cycles[s], cycles[t], [trend.groups for trend in trends], scale)
        n_units[s, t] = n_units[t, s] = sum(parts[k].n_units[pair] for k, pair in spans)
        degrees[s, t] = degrees[t, s] = min((parts[k].linking_df[pair] for k, pair in spans), default=0)
        if reasons := [parts[k].not_estimable[pair] for k, pair in spans if pair in parts[k].not_estimable]:
            not_estimable[s, t] = reasons[0]
    return TrendErrors(
        sampling=summed(deviations).T @ summed(deviations) if dependent else covariance("sampling"),
        raw=covariance("raw"),
        corrected=covariance("corrected"),
        n_units=n_units,
        linking_df=degrees,
        not_estimable=not_estimable,
        units=tuple(units),
        unit_shifts=shifts,
        deviations=tuple(deviations),
        dependent=dependent,
        sampling_df=np.concatenate([part.sampling_df for part in parts]),
        sampling_methods=tuple(method for part in parts for method in part.sampling_methods),
    )


def linked_spans(
    one: str, other: str, segments: Sequence[Sequence[str]], scale: ScaleDefinition
) -> list[tuple[int, tuple[int, int]]]:
    """The item links on the way between two cycles, as (segment, pair of places in it)."""
    places = {cycle: (k, c) for k, segment in enumerate(segments) for c, cycle in enumerate(segment)}
    (j, s), (k, t) = sorted([places[one], places[other]])
    if j == k:
        return [(k, (s, t))] if s != t else []
    rest = linked_spans(segments[j][s], scale.equivalent[segments[k][0]], segments, scale)
    return [*rest, (k, (0, t))] if t else rest
