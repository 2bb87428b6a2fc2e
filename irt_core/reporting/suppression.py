"""Which groups may be published, so that no small set of persons can be worked out from the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import optimize, sparse

from irt_core._base.arrays import BoolArray, FloatArray, IntArray
from irt_core.options.population import PopulationOptions
from irt_core.reporting.groups import BLANK, Grouping

PROTECTS = "suppressed, so that a figure on too few persons or schools cannot be recovered by subtraction"


@dataclass(frozen=True, eq=False)
class _Cells:
    """The persons, crossed by every grouping. A set of persons is a 0/1 row over these cells."""

    groups: IntArray  # (n_cells, n_groupings): numbered through all groupings, or BLANK
    persons: IntArray  # (n_cells,)
    schools: sparse.csr_array | None  # (n_cells, n_schools): positive where they share a person
    options: PopulationOptions

    def sets(self, labels: IntArray) -> sparse.csr_array:
        """One set for each label of the cells, BLANK aside."""
        cells = np.flatnonzero(labels != BLANK)
        number = np.unique(labels[cells], return_inverse=True)[1]
        shape = (int(number.max(initial=-1)) + 1, len(labels))
        return sparse.csr_array((np.ones(len(cells)), (number, cells)), shape=shape)

    def too_few(self, sets: sparse.csr_array) -> tuple[BoolArray, BoolArray]:
        """Which sets have too few persons, and which too few schools."""
        persons = sets @ self.persons < self.options.min_persons
        if self.schools is None:
            return persons, np.zeros(len(persons), bool)
        return persons, np.diff((sets @ self.schools).indptr) < self.options.min_schools


def share_out_blanks(grouping: Grouping, weights: FloatArray, options: PopulationOptions) -> IntArray:
    """The codes, with a handful of blanks dealt to the groups in proportion to their sizes.

    Left out, those persons would be the population less its groups, and a whole group would have to be
    suppressed to hide them. With at most half the root of the effective sample size, they move a group's
    mean by less than half its standard error even if they lie a whole SD away. More stay blank.
    """
    blank = grouping.codes == BLANK
    share = weights[blank].sum() / weights.sum()
    if not 0 < blank.sum() < options.min_persons or share > np.linalg.norm(weights) / weights.sum() / 2:
        return grouping.codes
    sizes = np.cumsum(np.bincount(grouping.codes[~blank], weights[~blank]))
    codes, blanks = grouping.codes.copy(), np.flatnonzero(blank)
    places = (np.arange(len(blanks)) + 0.5) / len(blanks) * sizes[-1]
    codes[blanks[np.argsort(weights[blanks], kind="stable")]] = np.searchsorted(sizes, places)
    return codes


def suppress(members: IntArray, schools: IntArray | None, options: PopulationOptions) -> list[str | None]:
    """Why each group is suppressed, or None.

    `members` is (n_persons, n_groupings): the groups numbered through all groupings, or BLANK. The first
    grouping is the whole population, group 0.
    """
    cells = _cross(members, schools, options)
    groups = sparse.csr_array(sparse.vstack([cells.sets(column) for column in cells.groups.T]))
    reasons: list[str | None] = [
        f"suppressed: fewer than {options.min_persons} persons"
        if few_persons
        else f"suppressed: fewer than {options.min_schools} schools"
        if few_schools
        else None
        for few_persons, few_schools in zip(*cells.too_few(groups), strict=True)
    ]
    sizes = groups @ cells.persons

    def leak() -> IntArray | None:
        return _find_leak(cells, groups, np.flatnonzero([reason is None for reason in reasons]))

    while reasons[0] is None and (terms := leak()) is not None:
        reasons[terms[np.argmin(sizes[terms])]] = PROTECTS
    # A later choice can make an earlier one needless.
    for group in np.argsort(-sizes, kind="stable"):
        if reasons[group] == PROTECTS:
            reasons[group] = None
            reasons[group] = None if leak() is None else PROTECTS
    return reasons


def _cross(members: IntArray, schools: IntArray | None, options: PopulationOptions) -> _Cells:
    cell = np.zeros(len(members), np.int64)
    for column in members.T[1:]:
        cell = np.unique(cell * (column.max() + 2) + column - BLANK, return_inverse=True)[1]
    groups = np.empty((cell.max() + 1, members.shape[1]), np.int64)
    groups[cell] = members
    in_schools = None if schools is None else sparse.csr_array((np.ones(len(cell)), (cell, schools)))
    return _Cells(groups, np.bincount(cell), in_schools, options)


def _find_leak(cells: _Cells, groups: sparse.csr_array, shown: IntArray) -> IntArray | None:
    """The fewest shown groups that, added and subtracted with the population, give a set that is too small.

    Sums of scores, of their squares and of heads all add over persons. So a set's mean, SD and shares can be
    recovered exactly if its row lies in the span of the shown groups' rows.
    """
    basis = groups[shown]
    gram = (basis @ basis.T).toarray()
    inverse = np.linalg.pinv(gram, rtol=1e-11, hermitian=True)
    for sets in _suspects(cells, groups, shown):
        small = sets[np.flatnonzero(np.logical_or(*cells.too_few(sets)))]
        overlaps = (small @ basis.T).toarray()
        unexplained = small.sum(axis=1) - ((overlaps @ inverse) * overlaps).sum(axis=1)
        for leak in np.flatnonzero(unexplained < 1e-6):
            cost = np.tile(shown != 0, 2).astype(float)
            least = optimize.linprog(cost, A_eq=np.hstack([gram, -gram]), b_eq=overlaps[leak])
            if least.x is not None:
                used = np.abs(least.x[: len(shown)] - least.x[len(shown) :]) > 1e-6
                return shown[used & (shown != 0)]
    return None


def _suspects(cells: _Cells, groups: sparse.csr_array, shown: IntArray) -> Iterator[sparse.csr_array]:
    """The sets that a subtraction might leave."""
    yield groups
    # In each grouping, the persons outside its shown groups are one more group, known by subtraction.
    rest = groups.shape[0]
    known: Sequence[IntArray] = list(np.where(np.isin(cells.groups, shown), cells.groups, rest).T)
    for outer, inner in permutations(known, 2):
        crossed = outer * (rest + 1) + inner
        yield cells.sets(crossed)
        # What is left of a group without the groups of another grouping that lie wholly inside it.
        n_outer = np.bincount(np.unique(crossed) % (rest + 1), minlength=rest + 1)
        yield cells.sets(np.where(n_outer[inner] > 1, outer, BLANK))
