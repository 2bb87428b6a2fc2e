"""Primary and complementary suppression of reporting groups with too few persons or schools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

from irt_core._base.arrays import BoolArray, IntArray
from irt_core.reporting.groups import BLANK
from irt_core.reporting.nulls import NullCode, NullReason

# A group with fewer persons who answered is placed by other domains alone, with an error that nothing shows.
LEAST_ANSWERED = 5
COMPLEMENTARY = NullReason(
    "suppressed, so that a figure on too few persons or schools cannot be recovered by subtraction",
    NullCode.COMPLEMENTARY,
)


@dataclass(frozen=True, eq=False)
class _CrossTable:
    """The persons, crossed by every grouping. A set of persons is a 0/1 row over the table's cells."""

    groups: IntArray  # (n_cells, n_groupings): numbered through all groupings, or BLANK
    n_persons: IntArray  # (n_cells,)
    schools: sparse.csr_array | None  # (n_cells, n_schools): positive where they share a person
    min_persons: int
    min_schools: int

    def sets(self, labels: IntArray) -> sparse.csr_array:
        """One set for each label of the cells, BLANK aside."""
        cells = np.flatnonzero(labels != BLANK)
        number = np.unique(labels[cells], return_inverse=True)[1]
        shape = (int(number.max(initial=-1)) + 1, len(labels))
        return sparse.csr_array((np.ones(len(cells)), (number, cells)), shape=shape)

    def too_few(self, sets: sparse.csr_array) -> tuple[BoolArray, BoolArray]:
        """Which sets have too few persons, and which too few schools."""
        few_persons = sets @ self.n_persons < self.min_persons
        if self.schools is None:
            return few_persons, np.zeros(len(few_persons), bool)
        return few_persons, np.diff((sets @ self.schools).indptr) < self.min_schools


def suppress(
    memberships: IntArray,
    schools: IntArray | None,
    min_persons: int,
    min_schools: int,
    settled: Sequence[NullReason | None] = (),
) -> list[NullReason | None]:
    """Why each group is suppressed, or None.

    `memberships` is (n_persons, n_groupings): the groups numbered through all groupings, or BLANK. Every
    group has a person. The first grouping is the whole population, group 0. `settled` is the result
    for the first groups, where those are published already.
    """
    table = _cross(memberships, schools, min_persons, min_schools)
    groups = sparse.csr_array(sparse.vstack([table.sets(column) for column in table.groups.T]))
    reasons: list[NullReason | None] = []
    for few_persons, few_schools in zip(*table.too_few(groups), strict=True):
        if few_persons:
            text, code = f"suppressed: fewer than {min_persons} persons", NullCode.TOO_FEW_PERSONS
        else:
            text, code = f"suppressed: fewer than {min_schools} schools", NullCode.TOO_FEW_SCHOOLS
        reasons.append(NullReason(text, code) if few_persons or few_schools else None)
    reasons[: len(settled)] = settled
    # Whatever a subtraction leaves is a union of cells, so it is large enough if every cell is.
    if not np.any(table.too_few(table.sets(np.arange(len(table.n_persons))))):
        return reasons
    sizes, n_fixed = groups @ table.n_persons, max(len(settled), 1)

    def disclosure() -> IntArray | None:
        return _find_disclosure(
            table, groups, np.flatnonzero([reason is None for reason in reasons]), n_fixed
        )

    while reasons[0] is None and (disclosing := disclosure()) is not None:
        reasons[disclosing[np.argmin(sizes[disclosing])]] = COMPLEMENTARY
    # A later choice can make an earlier one needless.
    for group in np.argsort(-sizes, kind="stable"):
        if group >= n_fixed and reasons[group] is COMPLEMENTARY:
            reasons[group] = None
            if disclosure() is not None:
                reasons[group] = COMPLEMENTARY
    return reasons


def unmeasured(answered: Sequence[BoolArray], persons: IntArray, min_persons: int) -> NullReason | None:
    """Why a group has no figures on a scale, if too few of its persons have answers on one of its parts."""
    least = max(min(LEAST_ANSWERED, min_persons), 1)
    if all(np.count_nonzero(of_part[persons]) >= least for of_part in answered):
        return None
    return NullReason(f"fewer than {least} of its persons have answers on this scale", NullCode.NOT_ESTIMABLE)


def _cross(
    memberships: IntArray, schools: IntArray | None, min_persons: int, min_schools: int
) -> _CrossTable:
    cell = np.zeros(len(memberships), np.int64)
    for column in memberships.T[1:]:
        cell = np.unique(cell * (column.max() + 2) + column - BLANK, return_inverse=True)[1]
    groups = np.empty((cell.max() + 1, memberships.shape[1]), np.int64)
    groups[cell] = memberships
    in_schools = None if schools is None else sparse.csr_array((np.ones(len(cell)), (cell, schools)))
    return _CrossTable(groups, np.bincount(cell), in_schools, min_persons, min_schools)


def _find_disclosure(
    table: _CrossTable, groups: sparse.csr_array, shown: IntArray, n_fixed: int
) -> IntArray | None:
    """The fewest shown groups that, added and subtracted with the first `n_fixed`, give too small a set.

    Counts, sums of scores and sums of their squares all add over persons. So a set's mean, SD and shares can
    be recovered exactly if its row lies in the span of the shown groups' rows.
    """
    basis = groups[shown]
    gram = (basis @ basis.T).toarray()
    inverse = np.linalg.pinv(gram, rtol=1e-11, hermitian=True)
    for sets in _candidate_sets(table, groups, shown):
        small = sets[np.flatnonzero(np.logical_or(*table.too_few(sets)))]
        overlaps = (small @ basis.T).toarray()
        residual = small.sum(axis=1) - ((overlaps @ inverse) * overlaps).sum(axis=1)
        for disclosed in np.flatnonzero(residual < 1e-6):
            from scipy import optimize  # rarely needed, and slow to import

            cost = np.tile(shown >= n_fixed, 2).astype(float)
            shortest = optimize.linprog(cost, A_eq=np.hstack([gram, -gram]), b_eq=overlaps[disclosed])
            if shortest.x is not None:
                used = np.abs(shortest.x[: len(shown)] - shortest.x[len(shown) :]) > 1e-6
                if len(disclosing := shown[used & (shown >= n_fixed)]):
                    return disclosing
    return None


def _candidate_sets(
    table: _CrossTable, groups: sparse.csr_array, shown: IntArray
) -> Iterator[sparse.csr_array]:
    """The sets that a subtraction might leave, except those that hold only blanks."""
    yield groups
    # In each grouping, the persons outside its shown groups are one more group, known by subtraction.
    remainder = groups.shape[0]
    known = np.where(np.isin(table.groups, shown), table.groups, remainder).T
    for first, second in permutations(range(len(known)), 2):
        outer, inner = known[first], known[second]
        crossed = outer * (remainder + 1) + inner
        n_outer = np.bincount(np.unique(crossed) % (remainder + 1), minlength=remainder + 1)
        # What is left of a group without the groups of another grouping that lie wholly inside it.
        left_over = np.where(n_outer[inner] > 1, outer, BLANK)
        labelled = (table.groups[:, [first, second]] != BLANK).all(axis=1).astype(float)
        for sets in (table.sets(crossed), table.sets(left_over)):
            yield sets[np.flatnonzero(sets @ labelled)]
