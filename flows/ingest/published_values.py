"""A cycle's published plausible values, lined up with its stored persons."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from trendlink.flows.ingest.columns import person_values, read_columns
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.spelling import natural
from trendlink.schemas.study import Cycle

# A value this many interquartile ranges from the median, 13 SDs of a normal curve, is a missing-value code.
FARTHEST = 10


def read_published_values(cycle: Cycle, stored: RawCycle, domain: str, patterns: Sequence[str]) -> FloatArray:
    """(n_persons, n_values), NaN for the persons who have none."""
    setting = "`published_values`" if domain == ONE_DOMAIN else f"`published_values` of {domain}"
    parts = read_columns(cycle, stored, patterns, setting)
    names = sorted(parts, key=natural)
    if len(names) < 2:
        rule = f"{setting} names only {some(names)}, and the imputation error needs several"
        raise Refusal(Problem(file=some(cycle.paths), rule=rule, fix='Name them all, as in "PV*MATH".'))
    columns = []
    for name in names:
        numbers = [part.numbers(cycle) for part in parts[name]]
        column = person_values(parts[name], numbers, len(stored.persons))
        low, median, high = (column.quantile(share) or 0 for share in (0.25, 0.5, 0.75))
        for part, written in zip(parts[name], numbers, strict=True):
            is_written = cells.tidied(part.distinct, cycle.blanks).is_not_null()
            is_value = ((written - median).abs() <= FARTHEST * (high - low)).fill_null(False)
            fix = "Correct the cell or, if it stands for no value, list it under `blanks`."
            part.refuse(is_written & ~is_value, "that is no plausible value", fix)
        columns.append(column.cast(pl.Float64).to_numpy())
    values = np.column_stack(columns)
    is_blank = np.isnan(values)
    for name, blank in zip(names, is_blank.T, strict=True):
        lacking = blank & ~is_blank.all(axis=1) if not is_blank.all() else blank
        for part in parts[name] if lacking.any() else ():
            if len(rows := part.rows[lacking[part.persons]]):
                rule = "the plausible value is missing"
                fix = f"A person needs all of {some(names)}, or none, and someone must have them."
                raise Refusal(
                    Problem(
                        file=part.file,
                        row=int(rows[0]),
                        column=part.header,
                        rule=rule,
                        fix=fix,
                        others=len(rows) - 1,
                    )
                )
    _require_one_scale(values[~is_blank.any(axis=1)], names, cycle, setting)
    return values


def _require_one_scale(values: FloatArray, names: list[str], cycle: Cycle, setting: str) -> None:
    """Draws of one variable differ in mean by chance alone, so a wide pattern shows in their differences."""
    differences = values - values[:, :1]
    noise = 6 * differences.std(axis=0) / np.sqrt(max(len(values), 1))
    if (odd := np.abs(differences.mean(axis=0)) > noise + 0.25 * values[:, 0].std()).any():
        rule = f"{setting} names {names[0]} and {names[odd.argmax()]}, which are no values of one variable"
        raise Refusal(
            Problem(file=some(cycle.paths), rule=rule, fix="Use a narrower pattern, or list the columns.")
        )
