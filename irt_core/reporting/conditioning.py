"""The columns of a latent regression: groups, covariates, background components and school means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from irt_core._base.arrays import FloatArray, Frozen, IntArray
from irt_core._base.compiled import kernel
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_strings
from irt_core._base.threads import slices
from irt_core.reporting.groups import BLANK, Grouping

# The components keep this share of the background's variance, unless that takes more than one for every
# ten persons, or more than MOST_COMPONENTS. Their shrinkage allows more of them than the programmes keep.
VARIANCE_KEPT = 0.99
PERSONS_PER_COMPONENT = 10
MOST_COMPONENTS = 600
MOST_CONTRASTS = 8000
# Indicators are standardised as if their variance were at least this, so that a few persons' answer does not
# weigh as much as a common one.
LEAST_INDICATOR_VARIANCE = 0.01
BLOCK_CELLS = 4_000_000  # of the contrasts that are held as a dense matrix at once


@dataclass(frozen=True, eq=False)
class Contrasts(Frozen):
    """Variables as columns: an indicator for each category, and each number standardised.

    A blank is a category. A blank number counts as the mean, and has an indicator.
    """

    indicators: sparse.csr_array  # (n_persons, n_indicators)
    numbers: FloatArray  # (n_persons, n_numbers)
    variables: IntArray  # (n_indicators + n_numbers,): the place of each column's variable

    @classmethod
    def of(cls, variables: Sequence[pl.Series], n_persons: int) -> "Contrasts":
        codes, numbers, of_indicators, of_numbers = [], [], list[int](), []
        for place, variable in enumerate(variables):
            if variable.dtype.is_numeric():
                values = variable.cast(pl.Float64).to_numpy()
                is_blank = ~np.isfinite(values)
                known = values[~is_blank] if is_blank.any() else values
                if len(known) and np.ptp(known) > 0:
                    numbers.append(np.where(is_blank, 0, (values - known.mean()) / known.std()))
                    of_numbers.append(place)
                if not 0 < len(known) < n_persons:
                    continue
                categories = is_blank.astype(np.int64)
            else:
                categories = category_codes(variable)
            codes.append((len(of_indicators) + categories).astype(np.int32))
            of_indicators += [place] * (int(categories.max()) + 1)
        columns = np.array(codes, np.int32).T.ravel()
        entries = np.ones(len(columns)), columns, len(codes) * np.arange(n_persons + 1)
        indicators = sparse.csr_array(entries, shape=(n_persons, len(of_indicators)))
        dense = np.array(numbers).reshape(-1, n_persons).T
        return cls(indicators, dense, np.array(of_indicators + of_numbers, np.int64))

    def dense(self, persons: slice) -> FloatArray:
        indicators, numbers = self.indicators[persons], self.numbers[persons]
        entries = indicators.data, indicators.indices, indicators.indptr
        matrix = sparse.csr_array(entries, shape=(len(numbers), len(self.variables))).toarray()
        matrix[:, self.indicators.shape[1] :] = numbers
        return matrix


def as_categories(variable: pl.Series) -> pl.Series:
    """Numbers as text, so that they do not enter linearly."""
    return as_strings(variable) if variable.dtype.is_numeric() else variable


def category_codes(variable: pl.Series) -> IntArray:
    """Each person's category, numbered from 0. A blank is a category."""
    codes = Grouping.of(variable).codes
    return codes - BLANK if (codes == BLANK).any() else codes


@dataclass(frozen=True, eq=False)
class Columns(Frozen):
    """A design matrix: an intercept and indicators, then numbers."""

    indicators: sparse.csr_array  # (n_persons, n_indicators); the first is 1 for everyone
    numbers: FloatArray  # (n_persons, n_numbers)
    weights: FloatArray  # (n_persons,)
    prior_sd: float  # of the normal prior on each coefficient but the intercept

    @classmethod
    def of(cls, variables: Sequence[pl.Series], weights: FloatArray, prior_sd: float) -> "Columns":
        contrasts = Contrasts.of(variables, len(weights))
        intercept = sparse.csr_array(np.ones((len(weights), 1)))
        indicators = sparse.csr_array(sparse.hstack([intercept, contrasts.indicators], format="csr"))
        return cls(indicators, contrasts.numbers, weights, prior_sd)

    @property
    def width(self) -> int:
        return int(self.indicators.shape[1] + self.numbers.shape[1])

    def times(self, coefficients: FloatArray) -> FloatArray:
        """XB for (width, k) coefficients."""
        split = self.indicators.shape[1]
        products = np.asarray(self.indicators @ coefficients[:split])
        if self.numbers.size:
            products += self.numbers @ coefficients[split:]
        return products

    def sums(self, values: FloatArray) -> FloatArray:
        """X′Y for (n_persons, k) values."""
        return np.concatenate([self._transposed @ values, self.numbers.T @ values])

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.indicators.T)

    @cached_property
    def ridge(self) -> FloatArray:
        """(width,): the prior precisions.

        Each is in units of the weight of its column's persons, so that an oversampled group, whose weights
        are small, is not shrunk the more.
        """
        powers = np.column_stack([self.weights, self.weights**2])
        totals, squares = np.concatenate([self._transposed @ powers, (self.numbers**2).T @ powers]).T
        ridge = np.divide(squares, totals, out=np.ones(self.width), where=totals > 0) / self.prior_sd**2
        ridge[0] *= 1e-4
        return np.asarray(ridge)

    def factorise(self) -> SuperLU:
        """Of X′WX plus the ridge. Sparse, since a grouping may have a thousand groups."""
        split = self.indicators.shape[1]
        corner = sparse.coo_array(self._transposed @ (self.indicators * self.weights[:, None]))
        border = self.sums(self.numbers * self.weights[:, None])
        rows, columns = np.indices(border.shape).reshape(2, -1)
        mirrored, diagonal = rows < split, np.arange(self.width)
        blocks = [
            (corner.data, corner.row, corner.col),
            (border.ravel(), rows, split + columns),
            (border[:split].ravel(), split + columns[mirrored], rows[mirrored]),
            (self.ridge, diagonal, diagonal),
        ]
        entries, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
        return splu(sparse.csc_array((entries, (rows, columns))))


@dataclass(frozen=True, eq=False)
class Components(Frozen):
    """Principal components of the background, less what the direct columns explain of it."""

    scores: FloatArray  # (n_persons, n_components), uncorrelated and of variance 1 under the weights
    variances: FloatArray  # (n_components,): the eigenvalues
    n_contrasts: IntArray  # (n_variables,)
    # (n_variables,): the share of each variable's variance that the components and the direct columns hold.
    # NaN for a constant.
    variance_kept: FloatArray

    def times(self, coefficients: FloatArray) -> FloatArray:
        """ZB for (n_components, k) coefficients."""
        products = np.zeros((len(self.scores), coefficients.shape[1]))
        if self.scores.size:
            _row_products(self.scores, coefficients.T.copy(), products)
        return products

    def sums(self, values: FloatArray) -> FloatArray:
        """Z′Y for (n_persons, k) values."""
        sums = np.zeros((values.shape[1], self.scores.shape[1]))
        if self.scores.size:
            _add_weighted_rows(self.scores, np.require(values, requirements=["C", "W"]), sums)
        return sums.T


# With a few dimensions these two take a third of the time of BLAS, which first copies the large matrix.
@kernel(fastmath=True)
def _row_products(matrix: FloatArray, vectors: FloatArray, products: FloatArray) -> None:
    for p in range(len(matrix)):
        for d in range(len(vectors)):
            total = 0.0
            for k in range(matrix.shape[1]):
                total += matrix[p, k] * vectors[d, k]
            products[p, d] = total


@kernel(fastmath=True)
def _add_weighted_rows(matrix: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
    for p in range(len(matrix)):
        for d in range(len(sums)):
            weight = weights[p, d]
            for k in range(matrix.shape[1]):
                sums[d, k] += weight * matrix[p, k]


def principal_components(background: Sequence[pl.Series], direct: Columns) -> Components:
    """The leading components of the standardised contrasts."""
    n_persons = len(direct.weights)
    contrasts = Contrasts.of(background, n_persons)
    width, split = len(contrasts.variables), contrasts.indicators.shape[1]
    n_contrasts = np.bincount(contrasts.variables, minlength=len(background))
    if width == 0:
        return Components(
            np.empty((n_persons, 0)), np.empty(0), n_contrasts, np.full(len(background), np.nan)
        )
    if width > MOST_CONTRASTS:
        raise IrtError(
            f"The background has {width:,} contrasts, and may have {MOST_CONTRASTS:,}. Name fewer columns; "
            f"{background[int(n_contrasts.argmax())].name} alone has {n_contrasts.max():,} categories."
        )
    weights, total = direct.weights, direct.weights.sum()
    blocks = slices(n_persons, BLOCK_CELLS // width)
    gram, crossed = np.zeros((width, width)), np.zeros((direct.width, width))
    for block in blocks:
        root, weighted = np.sqrt(weights[block, None]), contrasts.dense(block)
        weighted *= root
        gram += weighted.T @ weighted
        columns = direct.indicators[block] * root, direct.numbers[block] * root
        crossed += np.concatenate([each.T @ weighted for each in columns])
    slopes = direct.factorise().solve(crossed)
    variances = np.maximum(gram.diagonal() / total - (crossed[0] / total) ** 2, 0)
    floor = np.where(np.arange(width) < split, LEAST_INDICATOR_VARIANCE, 1e-6)
    scales = 1 / np.sqrt(np.maximum(variances, floor))
    explained = crossed.T @ slopes + (slopes.T * direct.ridge) @ slopes
    residual = (gram - explained) / total * np.outer(scales, scales)

    eigenvalues, vectors = linalg.eigh(residual, driver="evd")
    eigenvalues, vectors = eigenvalues[::-1], vectors[:, ::-1]
    needed = np.searchsorted(np.cumsum(eigenvalues.clip(0)), VARIANCE_KEPT * residual.trace()) + 1
    n_kept = min(
        needed, (eigenvalues > 1e-3).sum(), (weights > 0).sum() // PERSONS_PER_COMPONENT, MOST_COMPONENTS
    )
    eigenvalues, vectors = eigenvalues[:n_kept], vectors[:, :n_kept]
    loadings = vectors * scales[:, None] / np.sqrt(eigenvalues)
    scores = np.empty((n_persons, n_kept))
    for block in blocks:
        np.matmul(contrasts.dense(block), loadings, out=scores[block])
    scores -= direct.times(slopes @ loadings)

    lost = np.bincount(contrasts.variables, residual.diagonal() - vectors**2 @ eigenvalues, len(background))
    whole = np.bincount(contrasts.variables, variances * scales**2, len(background))
    kept = 1 - np.divide(lost, whole, out=np.full(len(whole), np.nan), where=whole > 1e-9)
    return Components(scores, eigenvalues, n_contrasts, kept.clip(0, 1))


def school_means(
    residuals: FloatArray, weights: FloatArray, schools: IntArray, groupings: Sequence[pl.Series]
) -> FloatArray:
    """(n_persons, k): the mean residual of the others in each person's school, and in their school and group.

    Without these columns the draws shrink the differences between schools, and with them the sampling errors.
    """
    schools = np.unique(schools, return_inverse=True)[1]
    partitions = [schools]
    for codes in map(category_codes, groupings):
        cells = np.unique(schools * (codes.max() + 1) + codes, return_inverse=True)[1]
        if cells.max() > schools.max():
            partitions.append(cells)
    columns = []
    for cells in partitions:
        # The mean of few schoolmates is mostly noise. Adding 3 to their number shrinks it about as much as an
        # intraclass correlation of a quarter would, so that one coefficient suits schools of every size.
        divisor = np.bincount(cells)[cells] - 1 + 3
        for residual in residuals.T:
            others = (np.bincount(cells, residual)[cells] - residual) / divisor
            # Where schools are themselves groups their residuals sum to 0, and the others mirror the person.
            if (weights * residual) @ others > 0:
                columns.append(others)
    return np.array(columns).reshape(-1, len(weights)).T
