"""Reporting groups as numbers, in an order that does not depend on the cycle."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, count, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_series, as_strings
from irt_core._base.names import natural
from irt_core.reporting.statistics import QuantileFunction
from irt_core.sampling import SamplingDesign

ALL = "all"
BLANK = -1
MOST_COMPARED = 100  # groups in a grouping whose every pair is a gap


@dataclass(frozen=True, eq=False)
class Grouping(Frozen):
    name: str
    labels: tuple[str, ...]  # in natural order
    codes: IntArray  # (n_persons,): places in `labels`, or BLANK

    @classmethod
    def of(cls, column: pl.Series) -> "Grouping":
        if isinstance(column.dtype, pl.Enum):
            # Its few categories are numbered in place of its many cells.
            places = np.nan_to_num(column.to_physical().to_numpy(), nan=BLANK).astype(np.int64)
            used = np.flatnonzero(np.bincount(places - BLANK)[1:])
            categories = column.dtype.categories.to_list()
            texts = [categories[place] for place in used]
            labels = sorted(filter(None, texts), key=natural)
            numbers, number_of = np.full(len(categories) + 1, BLANK), dict(zip(labels, count()))
            numbers[used] = [number_of.get(text, BLANK) for text in texts]
            return cls(column.name, tuple(labels), numbers[places])
        text = as_strings(column).replace("", None)
        labels = sorted(text.drop_nulls().unique(), key=natural)
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(BLANK)
        return cls(column.name, tuple(labels), codes.to_numpy())


class QuantileGrouping(NamedTuple):
    """Groups of equal weight among the persons who have a value. A person on a cut is below it."""

    values: FloatArray  # (n_persons,), NaN for a blank
    n_groups: int

    @property
    def labels(self) -> list[str]:
        return [f"q{number}" for number in range(1, self.n_groups + 1)]

    def cuts(self, weightings: Sequence[FloatArray]) -> FloatArray:
        """(n_weightings, n_groups − 1)."""
        order = np.argsort(self.values)[: np.count_nonzero(~np.isnan(self.values))]
        ordered, probabilities = self.values[order], np.arange(1, self.n_groups) / self.n_groups
        return np.array(
            [QuantileFunction(ordered, weights[order], False)(probabilities) for weights in weightings]
        )

    def codes(self, weights: FloatArray) -> IntArray:
        return np.where(np.isnan(self.values), BLANK, np.searchsorted(self.cuts([weights])[0], self.values))


def cut_labels(cuts: Sequence[float]) -> list[str]:
    """The intervals between cuts, each of which holds its lower end."""
    ends = [f"{cut:.12g}" for cut in cuts]
    between = [f"from_{lower}_to_{upper}" for lower, upper in pairwise(ends)]
    return [f"below_{ends[0]}", *between, f"from_{ends[-1]}"]


def labelled(labels: Sequence[str], codes: IntArray) -> pl.Series:
    """Each person's group as text, and null for BLANK."""
    return pl.Series([*labels, None], dtype=pl.String).gather(np.where(codes == BLANK, len(labels), codes))


def members_of(codes: IntArray, n_groups: int) -> list[IntArray]:
    """Each group's persons, in ascending order."""
    sizes = np.bincount(codes - BLANK, minlength=n_groups + 1)
    # numpy sorts 16-bit integers in linear time.
    order = np.argsort(codes.astype(np.int16) if n_groups < 2**15 else codes, kind="stable")
    return np.split(order, np.cumsum(sizes))[1:-1]


def school_numbers(ids: Any, n_persons: int, where: str = "") -> IntArray:
    """(n_persons,): the schools, numbered from 0. `where` ends the message for bad ids."""
    numbers = Grouping.of(as_series("schools", ids)).codes
    if len(numbers) != n_persons or (numbers == BLANK).any():
        raise IrtError(f"schools needs one id, not blank, for each of the {n_persons} persons{where}.")
    return numbers


def columns_of(frame: pl.DataFrame | None, n_persons: int, rows: IntArray) -> list[pl.Series]:
    """The columns of a table with one row a person, cut to `rows`."""
    if frame is None or frame.width == 0:
        return []
    if frame.height != n_persons:
        raise IrtError(
            f"The table with the columns {', '.join(frame.columns)} has {frame.height} rows, but there are "
            f"{n_persons} persons. Give one row for each person, in the order of the responses."
        )
    return frame[rows].get_columns()


def number_groups(groupings: Sequence[Grouping]) -> IntArray:
    """(n_persons, n_groupings): each person's groups, numbered through all groupings, or BLANK."""
    codes = np.column_stack([grouping.codes for grouping in groupings])
    sizes = np.array([len(grouping.labels) for grouping in groupings])
    return np.where(codes == BLANK, BLANK, codes + np.cumsum(sizes) - sizes)


def compared_pairs(labels: Sequence[str], versus: str | None) -> list[tuple[int, int]]:
    """The positions of each gap's two groups: every other group and `versus`, or else every pair."""
    positions = range(len(labels))
    if versus is None:
        return list(combinations(positions, 2)) if len(labels) <= MOST_COMPARED else []
    return [(g, h) for h in positions if labels[h] == versus for g in positions if g != h]


def group_degrees_of_freedom(
    design: SamplingDesign, primary_units: IntArray | None, memberships: IntArray
) -> FloatArray:
    """(n_groups,): the design's degrees of freedom, or fewer for a group in few of its primary units."""
    counts = np.zeros(int(memberships.max()) + 1)
    for codes in memberships.T:
        groups = codes[codes != BLANK]
        if primary_units is not None:
            n_units = int(primary_units.max()) + 1
            groups = (
                pl.Series(groups * n_units + primary_units[codes != BLANK]).unique().to_numpy() // n_units
            )
        counts += np.bincount(groups, minlength=len(counts))
    return np.clip(counts - 1.0, 1, design.degrees_of_freedom)
