"""Item parameters of several groups, and their covariance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError

ParameterLabel = tuple[str, str, str]  # group, item, and "a", "b", "c", "tau1", "tau2", ...


@dataclass(frozen=True, eq=False, repr=False)
class ItemParameters(Result):
    """Each group's item parameters (D = 1). Step v of an item lies at b + tau[v]."""

    groups: tuple[str, ...]
    items: tuple[str, ...]
    a: FloatArray  # (n_groups, n_items), NaN where the group has no estimate
    b: FloatArray  # (n_groups, n_items), NaN likewise
    c: FloatArray  # (n_groups, n_items), 0 without guessing
    tau: FloatArray  # (n_groups, n_items, most steps), NaN beyond an item's steps; (0, NaN, ...) if binary

    @property
    def present(self) -> BoolArray:
        return ~np.isnan(self.b)

    @property
    def n_steps(self) -> IntArray:
        """(n_groups, n_items): each item's highest score, 0 where it is absent."""
        return np.where(self.present, (~np.isnan(self.tau)).sum(axis=2), 0)

    @property
    def names(self) -> tuple[str, ...]:
        """The names along the last axis of `stacked`."""
        return ("a", "b", "c", *(f"tau{step + 1}" for step in range(self.tau.shape[2])))

    @property
    def stacked(self) -> FloatArray:
        """(n_groups, n_items, 3 + most steps): a, b, c and the thresholds in one array."""
        return np.concatenate([np.stack([self.a, self.b, self.c], axis=2), self.tau], axis=2)

    @classmethod
    def from_stacked(
        cls, groups: Sequence[str], items: Sequence[str], values: FloatArray
    ) -> "ItemParameters":
        return cls(
            tuple(groups), tuple(items), values[..., 0], values[..., 1], values[..., 2], values[..., 3:]
        )

    def of_group(self, group: str) -> "ItemParameters":
        """One group alone, with only its own items, so that other groups leave no trace in it."""
        row = self.groups.index(group)
        present = np.flatnonzero(self.present[row])
        width = 3 + int(self.n_steps[row].max(initial=1))
        return self.from_stacked(
            [group], [self.items[i] for i in present], self.stacked[row, present, :width][None]
        )

    @property
    def table(self) -> pl.DataFrame:
        """One row for each group and item: group, item, a, b, c and, with partial credit, tau1, tau2, ..."""
        group, item = np.nonzero(self.present)
        names = self.names if self.tau.shape[2] > 1 else self.names[:3]
        values = self.stacked[group, item]
        return pl.DataFrame(
            [
                pl.Series("group", [self.groups[g] for g in group], pl.String),
                pl.Series("item", [self.items[i] for i in item], pl.String),
                *(pl.Series(name, values[:, k], nan_to_null=True) for k, name in enumerate(names)),
            ]
        )


@dataclass(frozen=True, eq=False)
class CovarianceBlock(Frozen):
    """The covariance of the parameters with these labels."""

    labels: tuple[ParameterLabel, ...]
    matrix: FloatArray  # (n_labels, n_labels)


@dataclass(frozen=True, eq=False, repr=False)
class Covariance(Result):
    """The sampling covariance of item parameters, with named entries.

    Blocks are independent of each other: one a group for independent samples, one in all for dependent
    ones. Every item has entries for a and b (zero for a fixed slope), for c if it has guessing, and for
    all of its thresholds if it has more than one.
    """

    blocks: tuple[CovarianceBlock, ...]

    @staticmethod
    def from_blocks(blocks: Iterable[tuple[Sequence[ParameterLabel], ArrayLike]]) -> "Covariance":
        """From independent blocks, each its (group, item, parameter) labels and their matrix, with D = 1."""
        checked = []
        for labels, values in blocks:
            matrix = np.asarray(values, float)
            if matrix.shape != (len(labels), len(labels)) or any(len(label) != 3 for label in labels):
                raise IrtError("A block needs a square matrix, and a (group, item, parameter) for each row.")
            if not (
                np.allclose(matrix, matrix.T) and np.isfinite(matrix).all() and (matrix.diagonal() >= 0).all()
            ):
                raise IrtError("A block must be finite and symmetric, without a negative variance.")
            checked.append(CovarianceBlock(tuple((str(g), str(i), name) for g, i, name in labels), matrix))
        covariance = Covariance(tuple(checked))
        if len(set(covariance.labels)) < len(covariance.labels):
            raise IrtError("The blocks have a label twice. Give each parameter one row.")
        return covariance

    @property
    def labels(self) -> tuple[ParameterLabel, ...]:
        return tuple(label for block in self.blocks for label in block.labels)

    @property
    def matrix(self) -> FloatArray:
        return np.asarray(block_diag(*(block.matrix for block in self.blocks)))

    @property
    def table(self) -> pl.DataFrame:
        """One row for each entry: group, item, parameter, standard_error."""
        variance = np.concatenate([np.diag(block.matrix) for block in self.blocks])
        table = pl.DataFrame(list(self.labels), schema=["group", "item", "parameter"], orient="row")
        return table.with_columns(standard_error=np.sqrt(np.maximum(variance, 0)))
