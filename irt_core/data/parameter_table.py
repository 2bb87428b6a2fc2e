"""Tables of item parameters and their covariance, as other software writes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core._base.names import natural
from irt_core.data.parameter_columns import (
    from_export,
    is_export,
    location_columns,
    metric_of,
    refuse_ignored_numbers,
    supported_rows,
    text_of,
    unsupported,
    with_threshold_columns,
)
from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters, ParameterLabel
from irt_core.options.validation import Positive, checked

BANK = "the bank"  # its name where it stands beside the cycles
_OFF_CENTRE = 0.011  # what thresholds printed with two decimals can miss a mean of 0 by


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """A checked table, with what is needed to bring a covariance of its columns to the same metric."""

    parameters: ItemParameters
    testlets: Mapping[str, str]
    columns: tuple[str, ...]  # of `values`: a, c, then those that give the location
    values: FloatArray  # (n_rows, n_columns), as given; NaN if blank
    cells: IntArray  # (n_rows, 2): each row's group and item in `parameters`
    D: float
    errors: FloatArray | None = None  # the standard errors of `values`; 0 if blank
    dropped: frozenset[str] = frozenset()  # items with a model that we do not have

    @classmethod
    def of(cls, parameters: ItemParameters) -> "ParameterTable":
        columns = ("a", "c", "b", *parameters.names[3:])
        values = parameters.stacked[parameters.present][:, [parameters.names.index(name) for name in columns]]
        return cls(parameters, {}, columns, values, np.argwhere(parameters.present), 1.0)

    @property
    def standard_errors(self) -> FloatArray:
        """Like `parameters.stacked`, by the delta method for uncorrelated columns; 0 where none is given."""
        errors = np.zeros(self.parameters.stacked.shape)
        if self.errors is not None and self.errors.any():
            variances = ((np.nan_to_num(self._jacobian) * self.errors[:, None]) ** 2).sum(axis=2)
            errors[self.cells[:, 0], self.cells[:, 1]] = np.sqrt(variances[:, : len(self.parameters.names)])
        return errors

    @property
    def _jacobian(self) -> FloatArray:
        """(n_rows, parameters, n_columns): the derivatives of a, b, c and the thresholds in `values`."""
        return jacobian(lambda values: _standard(values, self.columns, self.D), self.values)

    def read_covariance(self, table: Any) -> Covariance:
        """From a square table whose header and first column hold labels like `2019:I07:a` or `g2:I07:a`."""
        names, matrix = _labelled_matrix(table)
        groups, items = self.parameters.groups, self.parameters.items
        known = {
            f"{prefix}{groups[g]}:{items[i]}:{column}": (row, k)
            for prefix in ("g", "")
            for row, (g, i) in enumerate(self.cells.tolist())
            for k, column in enumerate(self.columns)
        }
        if unknown := [name for name in names if name not in known]:
            raise IrtError(
                f"The covariance has labels that match no parameter of the table: {', '.join(unknown[:5])}. "
                f"Write them as group:item:column, such as {next(iter(known)).removeprefix('g')}."
            )
        position = np.full(self.values.shape, -1)
        for k, name in enumerate(names):
            if position[known[name]] >= 0:
                raise IrtError(f"The covariance has the label {name} twice. Remove one.")
            position[known[name]] = k

        # The delta method, by complex steps. A parameter has an entry if all that it is made of has one.
        slopes = self._jacobian
        used = np.nan_to_num(slopes) != 0
        lacking = position < 0
        lacking[:, 0] &= self.values[:, 0] != 1  # a unit slope is not estimated
        row, parameter = np.nonzero(
            (used & (position >= 0)[:, None]).any(axis=2) & ~(used & lacking[:, None]).any(axis=2)
        )
        label, column = np.nonzero(used[row, parameter] & (position[row] >= 0))
        entries = slopes[row[label], parameter[label], column], (label, position[row[label], column])
        change = sparse.csr_array(entries, shape=(len(row), len(names)))
        labels: list[ParameterLabel] = [
            (groups[g], items[i], self.parameters.names[p])
            for (g, i), p in zip(self.cells[row].tolist(), parameter.tolist(), strict=True)
        ]
        return Covariance((CovarianceBlock(tuple(labels), np.asarray(change @ (change @ matrix).T)),))


def read_parameters(frame: Any, D: float = 1.0, groups: Sequence[str] | None = None) -> ItemParameters:
    return read_table(frame, D, groups).parameters


def read_table(
    frame: Any,
    D: float = 1.0,
    groups: Sequence[str] | None = None,
    unit_slopes: bool = False,
    exclude: Collection[str] = (),
) -> ParameterTable:
    """Check a table with one row for each group and item. With `unit_slopes` it may lack the column `a`.

    The location is `b`, with steps at b + `tau1`, ... or at b − `d1`, ...; or the steps `b1`, `b2`, ...; or
    the intercepts `d` or `d1`, `d2`, ... of the logits D (k a θ + d_k). An item with a model that we do not
    have is refused if it could link, and otherwise (in one group only, or in `exclude`) dropped.
    """
    frame = as_frame(frame, "The item parameters")
    if "group" not in frame.columns and "cycle" in frame.columns:
        frame = frame.rename({"cycle": "group"})
    if unit_slopes and "a" not in frame.columns:
        frame = frame.with_columns(a=pl.lit(1.0))
    for name in ("group", "item", "a"):
        if name not in frame.columns or frame.is_empty():
            remedy = " For Rasch items without one, set fixed_scale." if name == "a" else ""
            raise IrtError(f"The table of item parameters needs rows with a column `{name}`.{remedy}")
    if is_export(frame.columns):
        frame = from_export(frame)
        groups = _exported_order(frame) if groups is None else groups
    frame, D = with_threshold_columns(frame), metric_of(frame, checked("D", D, Positive))
    columns = ("a", "c", *location_columns(frame.columns))
    could_link = frame["item"].is_duplicated().to_numpy() & ~np.isin(text_of(frame["item"]), list(exclude))
    listed, frame = frozenset(text_of(frame["item"])), supported_rows(frame, could_link)
    refuse_ignored_numbers(frame)
    if frame.is_empty():
        raise IrtError("The table has no item with parameters of the 1PL, 2PL, 3PL, PCM or GPCM.")

    group_names, item_names = text_of(frame["group"]), text_of(frame["item"])
    if None in group_names or None in item_names:
        row = min(names.index(None) for names in (group_names, item_names) if None in names)
        raise IrtError(f"Line {row + 1} of the item parameters has no group or no item. Fill it in.")
    cells = [
        f"Item {item} of {group if group == BANK else f'group {group}'}"
        for group, item in zip(group_names, item_names, strict=True)
    ]
    values = np.column_stack([_numbers(frame, name, cells) for name in columns])
    values[:, 1] = np.nan_to_num(values[:, 1], posinf=np.inf)
    stacked = _checked(values, columns, D, cells)

    order, items = _group_order(group_names, groups), sorted(set(item_names))
    group_at, item_at = ({name: k for k, name in enumerate(names)} for names in (order, items))
    places = np.array([(group_at[g], item_at[i]) for g, i in zip(group_names, item_names, strict=True)])
    _, first, counts = np.unique(places, axis=0, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise IrtError(f"{cells[first[counts.argmax()]]} is listed more than once. Keep one of its rows.")
    whole = np.full((len(order), len(items), stacked.shape[1]), np.nan)
    whole[:, :, 2] = 0
    whole[places[:, 0], places[:, 1]] = stacked
    parameters = ItemParameters.from_stacked(order, items, whole)
    errors = np.column_stack(
        [
            _numbers(frame, f"se_{name}" if f"se_{name}" in frame.columns else f"{name}_se", cells)
            for name in columns
        ]
    )
    if (invalid := (np.isinf(errors) | (errors < 0)).any(axis=1)).any():
        raise IrtError(f"{cells[invalid.argmax()]} has a negative or infinite standard error. Correct it.")
    return ParameterTable(
        parameters,
        _testlets(frame, item_names),
        columns,
        values,
        places,
        D,
        np.nan_to_num(errors),
        listed - set(items),
    )


def in_standard_form(frame: pl.DataFrame, D: float) -> pl.DataFrame:
    """A table as group, item, a, b, c, tau1, ... with D = 1, so that it can be joined with others.

    The rows of a model that we do not have keep only their names and a `model`.
    """
    faults = pl.Series("model", unsupported(frame), pl.String)
    foreign = frame.with_columns(faults.str.extract('"(.*)"').fill_null("4PL")).filter(faults.is_not_null())
    table = read_table(frame.filter(faults.is_null()), D)
    testlets = pl.col("item").replace_strict(table.testlets, default=None, return_dtype=pl.String)
    standard = (
        table.parameters.table.with_columns(testlet=testlets) if table.testlets else table.parameters.table
    )
    return pl.concat(
        [standard, foreign.select("group", "item", "model", tau1=0.0, tau2=0.0)], how="diagonal_relaxed"
    )


def _exported_order(export: pl.DataFrame) -> list[str] | None:
    """The cycles of our own export in their order. Its rows must be those of one scale."""
    for name in ("domain", "jurisdiction"):
        if name in export.columns and export[name].n_unique() > 1 and export["group"].n_unique() > 1:
            raise IrtError(
                f"The table has more than one {name}, and each has its own scale. Keep the rows of one."
            )
    if "cycle_order" not in export.columns:
        return None
    return list(dict.fromkeys(text_of(export.sort(pl.col("cycle_order").cast(pl.Float64))["group"])))


def _numbers(frame: pl.DataFrame, name: str, cells: Sequence[str]) -> FloatArray:
    if name not in frame.columns:
        return np.full(frame.height, np.nan)
    column = (
        frame[name] if frame[name].dtype.is_numeric() else pl.Series(text_of(frame[name]), dtype=pl.String)
    )
    numbers = column.cast(pl.Float64, strict=False)
    if rows := (numbers.is_null() & column.is_not_null()).arg_true().to_list():
        row = rows[0]
        raise IrtError(f'{cells[row]} has {name} = "{column[row]}", which is not a number. Correct it.')
    return numbers.to_numpy().astype(float)


def _has_thresholds(columns: Sequence[str]) -> bool:
    """Whether the steps are given as distances from `b`."""
    return tuple(columns[2:4]) in (("b", "tau1"), ("b", "d1"))


def _standard(values: np.ndarray, columns: Sequence[str], D: float) -> np.ndarray:
    """Rows of a, b, c and centred thresholds, with D = 1."""
    a, c, locations = values[:, 0], values[:, 1], values[:, 2:]
    if _has_thresholds(columns):
        sign = 1 if columns[3] == "tau1" else -1
        binary = np.isnan(locations[:, 2:]).all(axis=1)
        first = np.where(binary, 0, locations[:, 1])
        return np.column_stack([D * a, locations[:, 0], c, sign * first, sign * locations[:, 2:]])
    if len(columns) > 3 and len(columns[2]) == 1:  # binary items under b or d, beside others under b1 or d1
        locations = np.column_stack(
            [np.where(np.isnan(locations[:, 1]), locations[:, 0], locations[:, 1]), locations[:, 2:]]
        )
    if columns[2].startswith("d"):
        locations = -np.diff(locations, axis=1, prepend=0) / a[:, None]
    b = np.nanmean(locations, axis=1)
    return np.column_stack([D * a, b, c, locations - b[:, None]])


def _checked(values: FloatArray, columns: Sequence[str], D: float, cells: Sequence[str]) -> FloatArray:
    def refuse(wrong: Any, fault: str) -> None:
        if wrong.any():
            row = wrong.argmax()
            shown = [
                f"{name} = {x:g}" for name, x in zip(columns, values[row], strict=True) if not np.isnan(x)
            ]
            more = f" (as do {wrong.sum() - 1} more)" if wrong.sum() > 1 else ""
            raise IrtError(f"{cells[row]} ({', '.join(shown)}) {fault.format(more)}")

    blank, thresholds = np.isnan(values), _has_thresholds(columns)
    numbered = blank[:, [name[-1].isdigit() for name in columns]]
    located = ~blank[:, 2] if thresholds else ~blank[:, 2:].all(axis=1)
    refuse(blank[:, 0] | ~located, "lacks its slope or location{}. Fill it in, or remove the row.")
    refuse(np.isinf(values).any(axis=1), "has an infinite value{}. Remove the row.")
    refuse((values[:, 1] < 0) | (values[:, 1] >= 1), "has a c outside 0 ≤ c < 1{}. Give it as a probability.")
    refuse(
        (numbered[:, :-1] & ~numbered[:, 1:]).any(axis=1), "skips a step{}. Fill the steps from the first."
    )
    if thresholds:
        mean = np.nansum(values[:, 3:], axis=1) / np.maximum((~numbered).sum(axis=1), 1)
        refuse(
            abs(mean) > _OFF_CENTRE,
            "has thresholds whose mean is not 0{}. Name steps `b1`, ..., or give intercepts without `b`.",
        )
    elif numbered.size and len(columns[2]) == 1:
        refuse(~blank[:, 2] & ~numbered[:, 0], "has its location in two forms{}. Keep one.")
    if columns[2].startswith("d"):
        refuse(values[:, 0] == 0, "has a slope of 0, and so no difficulty{}. Remove the row.")
    stacked = _standard(values, columns, D)
    n_steps = (~np.isnan(stacked[:, 3:])).sum(axis=1)
    refuse((n_steps > 1) & (values[:, 1] > 0), "has both guessing and partial credit{}. Leave c blank.")
    return stacked[:, : 3 + n_steps.max()]


def _group_order(names: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    present = sorted(set(names), key=natural)
    if wanted is None:
        return present
    order = [str(name) for name in wanted]
    if sorted(order, key=natural) != present:
        raise IrtError(f"`groups` lists {', '.join(order)}, but must list each of {', '.join(present)} once.")
    return order


def _testlets(frame: pl.DataFrame, items: Sequence[str]) -> dict[str, str]:
    testlets: dict[str, str] = {}
    if "testlet" not in frame.columns:
        return testlets
    for item, testlet in zip(items, text_of(frame["testlet"]), strict=True):
        if testlet is not None and testlets.setdefault(item, testlet) != testlet:
            raise IrtError(f"Item {item} is in the testlets {testlets[item]} and {testlet}. Give it one.")
    return testlets


def _labelled_matrix(table: Any) -> tuple[list[str], FloatArray]:
    if hasattr(table, "reset_index") and len(table) == len(table.columns):
        table = table.reset_index()  # pandas keeps the rows' labels in its index
    frame = as_frame(table, "The covariance, whose entries are matched by label,")
    rows, names = text_of(frame[:, 0]), frame.columns[1:]
    if len(rows) != len(names) or set(rows) != set(names):
        odd = sorted(map(str, set(rows) ^ set(names))) or ["a repeated label"]
        raise IrtError(
            "The covariance must have the same labels in its header and its first column, but they differ "
            f"in {', '.join(odd[:5])}."
        )
    order = {name: k for k, name in enumerate(rows)}
    matrix = frame[:, 1:].cast(pl.Float64, strict=False).to_numpy()[[order[name] for name in names]]
    size = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    faults = {
        "is not a number": ~np.isfinite(matrix),
        "is a negative variance": np.diag(np.diag(matrix) < 0),
        "differs from its mirror image": abs(matrix - matrix.T) > 0.01 * size + 1e-12,
        "implies a correlation above 1": abs(matrix) > 1.02 * size + 1e-12,
    }
    for fault, wrong in faults.items():
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise IrtError(
                f"The covariance's entry for {names[row]} and {names[column]} {fault}. Correct it."
            )
    return names, (matrix + matrix.T) / 2
