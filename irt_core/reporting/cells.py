"""The cells of a question's groupings in one sample: their persons, and which of them may be shown."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, IntArray
from irt_core.options.question import QuestionOptions
from irt_core.reporting import crossing
from irt_core.reporting.crossing import Classification
from irt_core.reporting.figures import ReportedGroup
from irt_core.reporting.formulas import Factor
from irt_core.reporting.groups import (
    ALL,
    BLANK,
    Grouping,
    group_degrees_of_freedom,
    members_of,
    number_groups,
)
from irt_core.reporting.model_matrix import ModelMatrix
from irt_core.reporting.nulls import NullCode, NullReason
from irt_core.reporting.sample_data import SampleData
from irt_core.reporting.subsamples import Subsample
from irt_core.reporting.suppression import suppress, unmeasured


class Cells:
    """The crossing of a question's groupings, among the persons who have all that the statistic needs."""

    def __init__(
        self,
        levels: Mapping[str, pl.Series],
        classified: Sequence[Classification],
        population: Subsample,
        complete: BoolArray,
    ) -> None:
        self.classified, self.population, self.complete = classified, population, complete
        self.shape = tuple(map(len, levels.values()))
        self.labels = {name: crossing.labels_of(series) for name, series in levels.items()}
        self.codes = self._crossed(range(len(classified)))
        self.members = [members_of(codes, int(np.prod(self.shape))) for codes in self.codes]  # by draw
        counts = np.array([[len(persons) for persons in of_draw] for of_draw in self.members])
        self.sizes = np.where(counts.all(axis=0), counts.mean(axis=0).round().astype(np.int64), 0)

    def _crossed(self, groupings: Sequence[int]) -> IntArray:
        codes, sizes = [self.classified[g].codes for g in groupings], [self.shape[g] for g in groupings]
        return np.where(self.complete, crossing.cross(codes, sizes, len(self.complete)), BLANK)

    def reported(self, data: SampleData, options: QuestionOptions) -> list[ReportedGroup | NullReason]:
        """Where plausible values form the cells, those of the first draw decide on suppression."""
        groups: list[ReportedGroup | NullReason] = []
        filled, numbered = np.flatnonzero(self.sizes), np.full(len(self.sizes) + 1, BLANK)
        numbered[filled] = np.arange(len(filled))
        cells, units = numbered[self.codes[0]], data.design.primary_units()
        units = None if units is None else units[self.population.persons]
        df = group_degrees_of_freedom(data.design, units, cells[:, None]) if len(filled) else np.empty(0)
        reasons = self._suppressed(cells, len(filled), data, options)
        answered = [of_scale[self.population.persons] for of_scale in data.answered]
        for cell, labels in enumerate(product(*self.labels.values())):
            if (g := numbered[cell]) != BLANK:
                reason = reasons[g] or unmeasured(answered, self.members[0][cell], options.min_persons)
                groups.append(reason or ReportedGroup(partial(self._subsamples, cell), df[g]))
                continue
            where = ", ".join(f"{name} = {label}" for name, label in zip(self.labels, labels, strict=True))
            text = f"empty: no person with {where} has" if where else "empty: no person has"
            groups.append(NullReason(f"{text} every variable of the question", NullCode.ABSENT_GROUP))
        return groups

    def _schools(self, data: SampleData) -> IntArray | None:
        schools = data.design.primary_units() if data.schools is None else data.schools
        return None if schools is None else schools[self.population.persons]

    def _suppressed(
        self, cells: IntArray, n_cells: int, data: SampleData, options: QuestionOptions
    ) -> list[NullReason | None]:
        if not n_cells or not (options.min_persons or options.min_schools):
            return [None] * n_cells
        limits = self._schools(data), options.min_persons, options.min_schools
        groupings = [Grouping(ALL, (ALL,), np.zeros(len(cells), np.int64))]
        groupings += [Grouping.of(column[self.population.persons]) for column in data.published]
        settled = suppress(number_groups(groupings), *limits)
        groupings.append(Grouping("cells", tuple(map(str, range(n_cells))), cells))
        return suppress(number_groups(groupings), *limits, settled)[len(settled) :]

    def with_small_terms_withheld(
        self,
        cell: int,
        group: ReportedGroup | NullReason,
        matrix: ModelMatrix,
        classes: Mapping[tuple[Factor, ...], IntArray],
        data: SampleData,
        options: QuestionOptions,
    ) -> ReportedGroup | NullReason:
        """A regression fits the mean of each class of a term. Withhold what gives that of a small one."""
        if isinstance(group, NullReason):
            return group
        persons, schools = self.members[0][cell], self._schools(data)
        withheld: dict[int, NullReason] = {}
        for term, codes in classes.items():
            numbered = np.unique(codes[persons], return_inverse=True)[1]
            name = ":".join(factor.text for factor in term)
            if np.bincount(numbered).min() < options.min_persons:
                few, code = f"{options.min_persons} persons", NullCode.TOO_FEW_PERSONS
            elif (
                schools is not None
                and np.bincount(np.unique([numbered, schools[persons]], axis=1)[0]).min()
                < options.min_schools
            ):
                few, code = f"{options.min_schools} schools", NullCode.TOO_FEW_SCHOOLS
            else:
                continue
            reason = NullReason(f"suppressed: a category of {name} has fewer than {few}", code)
            withheld |= {c: reason for c, factors in enumerate(matrix.terms) if set(factors) <= set(term)}
        return replace(group, withheld=withheld)

    def _subsamples(self, cell: int) -> list[Subsample]:
        levels = np.unravel_index(cell, self.shape) if self.shape else ()
        recut = {
            c: int(level) for c, level in zip(self.classified, levels, strict=True) if c.bounds is not None
        }
        if not recut:
            return [self.population.part(of_draw[cell]) for of_draw in self.members]
        subsamples = []
        for m in range(len(self.members)):
            eligible = self.complete.copy()
            for classification, level in zip(self.classified, levels, strict=True):
                if classification not in recut:
                    eligible &= classification.codes[m % len(classification.codes)] == level
            subsamples.append(crossing.recut_subsample(self.population, np.flatnonzero(eligible), recut, m))
        return subsamples
