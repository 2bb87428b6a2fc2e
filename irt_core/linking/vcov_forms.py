"""Give labels to a covariance that comes as a plain matrix, or as one matrix for each cycle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy.linalg import block_diag

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core.data.parameter_table import ParameterTable
from irt_core.data.parameters import Covariance


def read_vcov(vcov: Any, table: ParameterTable) -> Covariance:
    """Read the covariance of `table`'s parameters in any form that `link_groups` takes.

    Labels are always honoured. Only an array, which has none, is read by position.
    """
    if isinstance(vcov, Covariance):
        return vcov
    cycles = table.parameters.groups
    if isinstance(vcov, list | tuple) and len(vcov) and np.ndim(vcov[0]) != 1:
        if len(vcov) != len(cycles):
            raise IrtError(f"`vcov` lists {len(vcov)} matrices. Give one for each of {', '.join(cycles)}.")
        vcov = dict(zip(cycles, vcov, strict=True))
    if isinstance(vcov, Mapping) and any(np.ndim(matrix) == 2 for matrix in vcov.values()):
        by_cycle = {str(cycle): matrix for cycle, matrix in vcov.items()}
        if sorted(by_cycle) != sorted(cycles):
            raise IrtError(
                f"`vcov` has matrices for {', '.join(by_cycle)}. Give one for each of {', '.join(cycles)}."
            )
        blocks = [_of_cycle(by_cycle[cycle], table, g) for g, cycle in enumerate(cycles)]
        labels = [label for of_cycle, _ in blocks for label in of_cycle]
        return table.read_covariance(_frame(labels, block_diag(*(matrix for _, matrix in blocks))))
    if hasattr(vcov, "columns") or isinstance(vcov, Mapping):
        return table.read_covariance(vcov)
    return table.read_covariance(_frame(*_by_position(vcov, table, np.arange(len(table.cells)), "`vcov`")))


def _of_cycle(matrix: Any, table: ParameterTable, g: int) -> tuple[list[str], FloatArray]:
    """One cycle's labels and matrix. A frame's columns are named item:a or, as irtlink's are, item_a."""
    cycle, rows = table.parameters.groups[g], np.flatnonzero(table.cells[:, 0] == g)
    what = f"The covariance of group {cycle}"
    if not hasattr(matrix, "columns"):
        return _by_position(matrix, table, rows, what)
    items = [table.parameters.items[i] for i in table.cells[rows, 1]]
    known = {
        name: f"{cycle}:{item}:{column}"
        for item in items
        for column in table.columns
        for name in (f"{item}_{column}", f"{item}:{column}", f"{cycle}:{item}:{column}")
    }
    frame = as_frame(matrix, what)
    row_names = [str(name) for name in getattr(matrix, "index", ())]
    if frame.width == frame.height + 1:
        row_names, frame = frame[:, 0].cast(pl.String).to_list(), frame[:, 1:]
    if unknown := [name for name in frame.columns if name not in known]:
        raise IrtError(
            f"{what} has labels that match none of its parameters: {', '.join(unknown[:5])}. Write them as "
            f"item:column, such as {items[0]}:a."
        )
    values = frame.cast(pl.Float64, strict=False).to_numpy()
    if frame.width != frame.height or (set(row_names) & set(known) and row_names != frame.columns):
        raise IrtError(f"{what} must have the same labels on its rows and its columns, in the same order.")
    return [known[name] for name in frame.columns], values


def _by_position(
    matrix: Any, table: ParameterTable, rows: IntArray, what: str
) -> tuple[list[str], FloatArray]:
    """The labels of a plain matrix, which follows the table's `rows`. Its size tells the columns."""
    try:
        values = np.asarray(matrix, float)
    except (TypeError, ValueError):
        raise IrtError(f"{what} must be a matrix of numbers, or a table with labels.") from None
    a, c, *location = range(len(table.columns))
    order = np.array([a, *location, c])
    estimated = ~np.isnan(table.values[np.ix_(rows, order)])
    estimated[:, -1] = table.values[rows, c] > 0
    if "tau1" in table.columns:
        estimated[:, 2] &= table.parameters.n_steps[*table.cells[rows].T] > 1
    layouts = [estimated]
    if table.columns[location[0]] == "b" and estimated[:, 1].all():
        layouts.append(estimated & (np.arange(len(order)) < 2))
    for layout in layouts:
        if values.shape == (layout.sum(),) * 2:
            cycles, items = table.parameters.groups, table.parameters.items
            cells = [(*table.cells[rows[row]], order[k]) for row, k in np.argwhere(layout)]
            return [f"{cycles[g]}:{items[i]}:{table.columns[k]}" for g, i, k in cells], values
    sizes = " or ".join(sorted({str(layout.sum()) for layout in layouts}, key=int))
    raise IrtError(
        f"{what} has no labels and the shape {values.shape}. It needs {sizes} rows and columns: the "
        f"parameters of each of the {len(rows)} rows of item parameters in turn, from a and b. Or label it."
    )


def _frame(labels: list[str], matrix: FloatArray) -> pl.DataFrame:
    if len(set(labels)) < len(labels):
        raise IrtError("The covariance has a parameter twice. Remove one.")
    return pl.DataFrame(matrix, labels, orient="row").insert_column(0, pl.Series("label", labels))
