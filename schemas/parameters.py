"""The pandera schema of item banks and other tables of item parameters, after their cells are numbers.

It holds the rules for single cells. irt_core checks how an item's parameters go together.
"""

import math

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaErrors

from irt_core._base.names import PARAMETER_COLUMN
from trendlink.schemas.problems import Problem, Refusal


def _numbers(rule: str, least: float = -math.inf, below: float = math.inf) -> pa.Column:
    check = pa.Check.in_range(least, below, include_min=least > -math.inf, include_max=False)
    return pa.Column(pl.Float64, check, nullable=True, required=False, description=rule)


_RULES = {
    "item": pa.Column(pl.String, description="every row needs an item's name"),
    "group": pa.Column(pl.String, required=False, description="every row needs a group"),
    "c": _numbers("guessing is a probability from 0 to below 1", 0, 1),
    "D": _numbers("D is a number above 0, usually 1 or 1.7", 1e-6),
}


def parameter_schema(numeric: list[str]) -> pa.DataFrameSchema:
    """For a table with these columns of parameters and standard errors. Other columns may stand beside."""
    parameter, error = (
        _numbers("a parameter is a finite number"),
        _numbers("a standard error is not negative", 0),
    )
    return pa.DataFrameSchema(
        {name: parameter if PARAMETER_COLUMN.fullmatch(name) else error for name in numeric} | _RULES
    )


def validate_parameters(table: pl.DataFrame, numeric: list[str], file: str, rows: pl.Series) -> None:
    """Refuse with every cell that breaks the schema. `rows` has each row's number in the file."""
    schema = parameter_schema(numeric)
    try:
        schema.validate(table, lazy=True)
    except SchemaErrors as errors:
        cases = errors.failure_cases.select("column", "index", "failure_case").rows()
        raise Refusal(
            *(
                Problem(
                    file=file,
                    row=None if index is None else rows[index],
                    column=column,
                    value=value,
                    rule=str(schema.columns[column].description),
                    fix="Correct it, or remove the row.",
                )
                for column, index, value in cases
            )
        ) from None
