"""Symmetric band matrices, stored as band[i, d] = M[i, i + d]."""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpbtrf, dpbtrs

from irt_core._base.arrays import FloatArray
from irt_core._base.compiled import kernel


def dense(band: FloatArray) -> FloatArray:
    """The full matrix."""
    upper = sum((np.diag(band[: len(band) - d, d], d) for d in range(band.shape[1])), start=np.zeros(1))
    return upper + np.triu(upper, 1).T


def factor(band: FloatArray, design: sparse.csr_array) -> FloatArray:
    """The Cholesky factor of AᵀMA, for A = `design`."""
    product = _sandwich(band, design.indptr, design.indices, design.data, design.shape[1])
    # The ridge serves a parameter on which a replicate leaves no weight.
    product[:, 0] = product[:, 0] * (1 + 1e-12) + 1e-12
    return np.asarray(dpbtrf(product.T, lower=1, overwrite_ab=1)[0])


def solve(cholesky: FloatArray, vector: FloatArray) -> FloatArray:
    """Solve with the result of `factor`."""
    return np.asarray(dpbtrs(cholesky, vector, lower=1)[0])


@kernel
def _sandwich(
    band: FloatArray, pointers: np.ndarray, columns: np.ndarray, values: FloatArray, size: int
) -> FloatArray:
    """The band of AᵀMA, for A in compressed rows."""
    product = np.zeros((size, 1))
    width = 1
    for filling in (False, True):  # first find the width of the product
        for i in range(len(band)):
            for d in range(min(band.shape[1], len(band) - i)):
                if band[i, d] == 0:
                    continue
                for u in range(pointers[i], pointers[i + 1]):
                    for v in range(pointers[i + d], pointers[i + d + 1]):
                        gap = abs(columns[v] - columns[u])
                        width = max(width, gap + 1)
                        if filling and (d > 0 or columns[u] <= columns[v]):
                            twice = 2 if d > 0 and gap == 0 else 1
                            product[min(columns[u], columns[v]), gap] += (
                                twice * band[i, d] * values[u] * values[v]
                            )
        if not filling:
            product = np.zeros((size, width))
    return product
