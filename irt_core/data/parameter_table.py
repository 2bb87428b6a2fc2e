"""Tables of item parameters and their covariance, as other software writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.derivatives import jacobian
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core._base.names import PARAMETER_COLUMN, natural
from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters, ParameterLabel
from irt_core.options.checking import is_finite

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

    @classmethod
    def of(cls, parameters: ItemParameters) -> "ParameterTable":
        columns = ("a", "c", "b", *parameters.names[3:])
        values = parameters.stacked[parameters.present][:, [parameters.names.index(name) for name in columns]]
        return cls(parameters, {}, columns, values, np.argwhere(parameters.present), 1.0)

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
        slopes = jacobian(lambda values: _standard(values, self.columns, self.D), self.values)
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
    frame: Any, D: float = 1.0, groups: Sequence[str] | None = None, unit_slopes: bool = False
) -> ParameterTable:
    """Check a table with one row for each group and item. With `unit_slopes` it may lack the column `a`.

    The location is `b` (with centred thresholds `tau1`, `tau2`, ...), the steps `b1`, `b2`, ..., or the
    intercepts `d` or `d1`, `d2`, ... of the logits D (k a θ + d_k).
    """
    if not (is_finite(D) and D > 0):
        raise IrtError(f"D = {D!r} must be a number above 0, usually 1 or 1.7.")
    frame = as_frame(frame, "The item parameters")
    if unit_slopes and "a" not in frame.columns:
        frame = frame.with_columns(a=pl.lit(1.0))
    for name in ("group", "item", "a"):
        if name not in frame.columns or frame.is_empty():
            remedy = " For Rasch items without one, set fixed_scale." if name == "a" else ""
            raise IrtError(f"The table of item parameters needs rows with a column `{name}`.{remedy}")
    group_names, item_names = _text(frame["group"]), _text(frame["item"])
    if None in group_names or None in item_names:
        row = min(names.index(None) for names in (group_names, item_names) if None in names)
        raise IrtError(f"Line {row + 1} of the item parameters has no group or no item. Fill it in.")
    cells = [f"Item {item} of group {group}" for group, item in zip(group_names, item_names, strict=True)]
    columns = ("a", "c", *_location_columns(frame.columns))
    values = np.column_stack([_numbers(frame, name, cells) for name in columns])
    values[:, 1] = np.nan_to_num(values[:, 1], posinf=np.inf)
    stacked = _checked(values, columns, D, cells)

    order, items = _group_order(group_names, groups), sorted(set(item_names))
    group_at, item_at = ({name: k for k, name in enumerate(names)} for names in (order, items))
    places = np.array([(group_at[g], item_at[i]) for g, i in zip(group_names, item_names, strict=True)])
    _, first, counts = np.unique(places, axis=0, return_index=True, return_counts=True)
    for row in first[counts > 1][:1]:
        raise IrtError(f"{cells[row]} is listed more than once. Keep one of its rows.")
    whole = np.full((len(order), len(items), stacked.shape[1]), np.nan)
    whole[:, :, 2] = 0
    whole[places[:, 0], places[:, 1]] = stacked
    parameters = ItemParameters.from_stacked(order, items, whole)
    return ParameterTable(parameters, _testlets(frame, item_names), columns, values, places, D)


def _text(column: pl.Series) -> list[Any]:
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    return (text.str.strip_suffix(".0") if column.dtype.is_float() else text).to_list()


def _location_columns(names: Sequence[str]) -> list[str]:
    found = sorted(
        (name for name in names if PARAMETER_COLUMN.fullmatch(name) and name not in "ac"), key=natural
    )
    for name in {"g", "guess", "guessing"} & set(names) if "c" not in names else ():
        raise IrtError(f"The column `{name}` looks like the lower asymptote. Name it `c`, or remove it.")
    for stem, head in (("tau", ["b"]), ("b", []), ("d", []), ("d", ["d"]), ("b", ["b"])):
        if found and found == [*head, *(f"{stem}{k + 1}" for k in range(len(found) - len(head)))]:
            return found
    raise IrtError(
        f"The table gives the items' locations in {', '.join(found) or 'no column'}. Use one form: `b` (with "
        "thresholds `tau1`, `tau2`, ...), the steps `b1`, `b2`, ..., or intercepts `d` or `d1`, `d2`, ...."
    )


def _numbers(frame: pl.DataFrame, name: str, cells: Sequence[str]) -> FloatArray:
    if name not in frame.columns:
        return np.full(frame.height, np.nan)
    column = frame[name] if frame[name].dtype.is_numeric() else pl.Series(_text(frame[name]), dtype=pl.String)
    numbers = column.cast(pl.Float64, strict=False)
    for row in (numbers.is_null() & column.is_not_null()).arg_true()[:1]:
        raise IrtError(f'{cells[row]} has {name} = "{column[row]}", which is not a number. Correct it.')
    return numbers.to_numpy().astype(float)


def _standard(values: np.ndarray, columns: Sequence[str], D: float) -> np.ndarray:
    """Rows of a, b, c and centred thresholds, with D = 1."""
    a, c, given = values[:, 0], values[:, 1], values[:, 2:]
    if len(columns) > 3 and columns[3] == "tau1":
        binary = np.isnan(given[:, 2:]).all(axis=1)
        first = np.where(binary, 0, given[:, 1])
        return np.column_stack([D * a, given[:, 0], c, first, given[:, 2:]])
    if len(columns) > 3 and len(columns[2]) == 1:  # binary items under b or d, beside others under b1 or d1
        given = np.column_stack([np.where(np.isnan(given[:, 1]), given[:, 0], given[:, 1]), given[:, 2:]])
    if columns[2].startswith("d"):
        given = -np.diff(given, axis=1, prepend=0) / a[:, None]
    b = np.nanmean(given, axis=1)
    return np.column_stack([D * a, b, c, given - b[:, None]])


def _checked(values: FloatArray, columns: Sequence[str], D: float, cells: Sequence[str]) -> FloatArray:
    def refuse(wrong: Any, fault: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            found = [
                f"{name} = {x:g}" for name, x in zip(columns, values[row], strict=True) if not np.isnan(x)
            ]
            more = f" (as do {wrong.sum() - 1} more)" if wrong.sum() > 1 else ""
            raise IrtError(f"{cells[row]} ({', '.join(found)}) {fault.format(more)}")

    blank, thresholds = np.isnan(values), "tau1" in columns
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
        refuse(abs(mean) > _OFF_CENTRE, "has thresholds whose mean is not 0{}. Name steps `b1`, `b2`, ....")
    elif numbered.size and len(columns[2]) == 1:
        refuse(~blank[:, 2] & ~numbered[:, 0], "has its location in two forms{}. Keep one.")
    if columns[2].startswith("d"):
        refuse(values[:, 0] == 0, "has a slope of 0, and so no difficulty{}. Remove the row.")
    stacked = _standard(values, columns, D)
    n_steps = (~np.isnan(stacked[:, 3:])).sum(axis=1)
    refuse((n_steps > 1) & (values[:, 1] > 0), "has both guessing and partial credit{}. Leave c blank.")
    return stacked[:, : 3 + n_steps.max()]


def _group_order(names: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    found = sorted(set(names), key=natural)
    if wanted is None:
        return found
    order = [str(name) for name in wanted]
    if sorted(order, key=natural) != found:
        raise IrtError(f"`groups` lists {', '.join(order)}, but must list each of {', '.join(found)} once.")
    return order


def _testlets(frame: pl.DataFrame, items: Sequence[str]) -> dict[str, str]:
    testlets: dict[str, str] = {}
    for item, testlet in (
        zip(items, _text(frame["testlet"]), strict=True) if "testlet" in frame.columns else ()
    ):
        if testlet is not None and testlets.setdefault(item, testlet) != testlet:
            raise IrtError(f"Item {item} is in the testlets {testlets[item]} and {testlet}. Give it one.")
    return testlets


def _labelled_matrix(table: Any) -> tuple[list[str], FloatArray]:
    if hasattr(table, "reset_index") and len(table) == len(table.columns):
        table = table.reset_index()  # pandas keeps the rows' labels in its index
    frame = as_frame(table, "The covariance, whose entries are matched by label,")
    rows, names = _text(frame[:, 0]), frame.columns[1:]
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
        for row, column in np.argwhere(wrong)[:1]:
            raise IrtError(
                f"The covariance's entry for {names[row]} and {names[column]} {fault}. Correct it."
            )
    return names, (matrix + matrix.T) / 2
