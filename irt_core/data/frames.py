"""Checks the frames and arrays of a Python call, and turns them into samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from irt_core import sampling
from irt_core._base.arrays import ScoreArray
from irt_core._base.compiled import kernel
from irt_core._base.errors import IrtError
from irt_core.data.sample import MISSING, MOST_STEPS, Responses, Sample

ByGroup = Mapping[Any, Any] | Sequence[Any]
"""For each group a polars or pandas frame, an array, or a `Sample`. A list numbers its groups from 1."""


def by_group(values: ByGroup, what: str, groups: Sequence[str] | None = None) -> dict[str, Any]:
    """Name the entries of a mapping or a list, and check them against the groups if those are given."""
    if isinstance(values, Mapping):
        named = {str(name): value for name, value in values.items()}
    elif isinstance(values, list | tuple):
        names = groups if groups and len(groups) == len(values) else range(1, len(values) + 1)
        named = {str(name): value for name, value in zip(names, values, strict=True)}
    else:
        raise IrtError(f'{what} must be a mapping with one entry for each group, such as {{"2019": ...}}.')
    if not named or len(named) != len(values):
        raise IrtError(f"{what} must have at least one group, and each under a name of its own.")
    if groups is not None and set(named) != set(groups):
        raise IrtError(f"{what} has the groups {', '.join(named)}, but the data have {', '.join(groups)}.")
    return named


def to_samples(
    data: ByGroup,
    pweights: ByGroup | None = None,
    designs: ByGroup | None = None,
    ids: ByGroup | None = None,
    max_scores: Mapping[str, int] | None = None,
) -> dict[str, Sample]:
    """Check the responses. An item's highest score is taken over all groups, unless it is given."""
    groups = by_group(data, "The data")
    if all(isinstance(value, Sample) for value in groups.values()):
        if any(option is not None for option in (pweights, designs, ids, max_scores)):
            raise IrtError("A Sample has its own weights, design and highest scores; pass none beside it.")
        return groups
    if pweights is not None and designs is not None:
        raise IrtError("Give pweights or designs, not both: a design has its own weights.")
    read = {name: _scores(name, value) for name, value in groups.items()}
    if len({len(items) for name, (items, _) in read.items() if not hasattr(groups[name], "columns")}) > 1:
        raise IrtError("Arrays are matched by column, but their widths differ. Use frames with item names.")
    highest = _highest_scores(read, max_scores or {})

    if designs is not None:
        design = by_group(designs, "designs", list(groups))
    else:
        weights = by_group(pweights, "pweights", list(groups)) if pweights is not None else {}
        design = {
            name: sampling.independent(weights.get(name, np.ones(len(read[name][1])))) for name in groups
        }
    samples = {}
    for name, (items, scores) in read.items():
        if design[name].weights.shape != (len(scores),):
            raise IrtError(f"Group {name} has {len(scores)} rows, but {design[name].weights.size} weights.")
        samples[name] = Sample(Responses(items, scores, np.array([highest[i] for i in items])), design[name])
    return samples if ids is None else with_ids(samples, ids)


def to_responses(name: str, table: Any) -> Responses:
    """Check one group's scores, where the items are defined elsewhere."""
    if isinstance(table, Sample):
        return table.scoring or table.responses
    items, scores = _scores(name, table)
    return Responses(items, scores, scores.max(axis=0, initial=1).astype(np.int64))


def with_ids(samples: Mapping[str, Sample], ids: ByGroup) -> dict[str, Sample]:
    """Mark the persons who recur across the groups."""
    named, numbers, marked = by_group(ids, "ids", list(samples)), dict[str, int](), {}
    for name, sample in samples.items():
        persons = [str(person) for person in named[name]]
        if len(persons) != len(sample.design.weights) or len(set(persons)) != len(persons):
            raise IrtError(f"Group {name} needs one id for each row, and no id twice.")
        if sample.design.clusters is not None:
            raise IrtError(
                f"Group {name} is clustered, so its clusters recur, not its persons. Set its keys."
            )
        keys = np.array([numbers.setdefault(person, len(numbers)) for person in persons])
        marked[name] = replace(sample, design=replace(sample.design, keys=keys))
    return marked


def _scores(name: str, table: Any) -> tuple[tuple[str, ...], ScoreArray]:
    """Null, NaN and -1 are missing."""
    if isinstance(table, pl.DataFrame) and len(table) and all(kind.is_integer() for kind in table.dtypes):
        if table.height * table.width < 200_000:  # where a query costs more than converting to floats
            return _checked(name, tuple(table.columns), table.to_numpy())
        # A score past one byte becomes null here, and is refused below.
        small = table.cast(pl.Int8, strict=False)
        if small.null_count().equals(table.null_count()):
            return _checked(name, tuple(table.columns), small.fill_null(MISSING).to_numpy())
    try:
        if isinstance(table, pl.DataFrame):
            values = table.cast(pl.Float64).to_numpy()
        elif hasattr(table, "columns"):
            values = table.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = np.ma.filled(table, MISSING) if np.ma.isMaskedArray(table) else np.asarray(table)
            values = values if values.dtype.kind in "iuf" else values.astype(float)
    except (ValueError, TypeError, pl.exceptions.PolarsError):
        raise IrtError(
            f"Group {name} has a column that is not numeric. Pass the items' scores only."
        ) from None
    if values.ndim != 2 or 0 in values.shape:
        raise IrtError(f"Group {name} must be a table with one row a person and one column an item.")
    columns = getattr(table, "columns", [f"I{i + 1:02d}" for i in range(values.shape[1])])
    return _checked(name, tuple(str(column) for column in columns), values)


def _checked(name: str, items: tuple[str, ...], values: np.ndarray) -> tuple[tuple[str, ...], ScoreArray]:
    if len(set(items)) != len(items):
        raise IrtError(f"Group {name} has item {max(items, key=items.count)} twice.")
    order: Literal["C", "F"] = "F" if np.isfortran(values) else "C"
    kind = values.dtype if values.dtype in (np.int8, np.int64) else float  # each is compiled for
    scores = np.empty(values.shape, np.int8, order)
    if not _copied_as_scores(np.require(values.ravel(order), kind, "W"), scores.ravel(order)):
        row, column = np.argwhere((scores != values) & ~np.isnan(values))[0]
        raise IrtError(
            f"Group {name}, row {row + 1}, item {items[column]}: found {values[row, column]:g}. "
            f"Scores are whole numbers from 0 to {MOST_STEPS}; null, NaN or -1 is missing."
        )
    return items, np.ascontiguousarray(scores)


@kernel
def _copied_as_scores(values: np.ndarray, scores: ScoreArray) -> bool:
    """Whether all values are scores or NaN. Any other becomes MISSING too."""
    n_invalid = 0
    for k in range(len(values)):
        value = values[k]
        score = value if (value >= MISSING) & (value <= MOST_STEPS) else MISSING
        scores[k] = np.int8(score)
        n_invalid += (np.int8(score) != value) & (value == value)
    return n_invalid == 0


def _highest_scores(
    read: Mapping[str, tuple[tuple[str, ...], ScoreArray]], stated: Mapping[str, int]
) -> dict[str, int]:
    """Each item's highest score: as `stated`, or else the highest in any cycle."""
    highest: dict[str, int] = {}
    for name, (items, scores) in read.items():
        for item, top in zip(items, scores.max(axis=0, initial=1).tolist(), strict=True):
            if top > stated.get(item, top):
                raise IrtError(f"Item {item} has a score of {top} in group {name}, above its {stated[item]}.")
            highest[item] = max(highest.get(item, 1), top)
    if unknown := sorted(stated.keys() - highest.keys()):
        raise IrtError(f"max_scores names {unknown[0]}, which is no item of the data.")
    for item in (item for item, top in highest.items() if top > 1 and item not in stated):
        # Without a definition, a gap is more likely a missing-value code than an empty category.
        columns = [scores[:, items.index(item)] for items, scores in read.values() if item in items]
        for score in range(1, highest[item]):
            if not any((column == score).any() for column in columns):
                raise IrtError(
                    f"Item {item} has a score of {highest[item]} but none of {score}. If that is a "
                    "missing-value code, set it to null; if not, give the highest score in max_scores."
                )
    return highest | dict(stated)


def check_names(samples: Mapping[str, Sample], listed: Mapping[str, Collection[str]]) -> None:
    """Refuse an option that names an item which the data lack."""
    items = {item for sample in samples.values() for item in sample.responses.items}
    for option, names in listed.items():
        if unknown := sorted(set(names) - items):
            raise IrtError(f"{option} names {unknown[0]}, which is no item of the data.")
