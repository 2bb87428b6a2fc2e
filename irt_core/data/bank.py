"""An item bank: one set of parameters for each item, on a scale that exists already."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core._base.frames import as_frame
from irt_core._base.names import NUMERIC_COLUMN
from irt_core.data import parameter_columns as columns
from irt_core.data.parameter_table import BANK, ParameterTable, read_table
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Sample

OWNER = "jurisdiction"  # the column that names one whose own parameters a row has


def standard_bank(bank: Any, items: Collection[str], D: float = 1.0) -> pl.DataFrame:
    """Check a bank's rows for the `items` in use, and return them with D = 1.

    The columns are item, a, b, c, tau1, ... and, where the bank has standard errors, a_se, b_se, ...
    A bank with rows for single jurisdictions also keeps their column.
    """
    frame = as_frame(bank, "The item bank")
    if "item" not in frame.columns or "a" not in frame.columns:
        raise IrtError("The item bank needs the columns `item` and `a`. For Rasch items, fill `a` with 1.")
    if columns.is_export(frame.columns):
        frame = _latest_linked(columns.with_threshold_columns(columns.from_export(frame)))
    names = columns.text_of(frame["item"])
    used = frame.filter(pl.Series([name in items for name in names], dtype=pl.Boolean))
    if used.is_empty():
        raise IrtError(
            f"The item bank shares no item with the data. It has names such as "
            f"{', '.join(map(str, names[:3]))}, and the data {', '.join(sorted(items)[:3])}."
        )
    owners = pl.Series(
        columns.text_of(used[OWNER]) if OWNER in used.columns else [None] * len(used), dtype=pl.String
    )
    owners = owners.replace(["", "all"], None)
    if not owners.has_nulls():
        raise IrtError(f"The item bank has no international parameters. Leave their `{OWNER}` blank.")
    tables = [_standard(used.filter(owners.is_null()), D)]
    for name in owners.drop_nulls().unique(maintain_order=True):
        try:
            tables.append(_standard(used.filter(owners == name), D).with_columns(pl.lit(name).alias(OWNER)))
        except IrtError as error:
            raise IrtError(f"In the rows of {name}: {error}") from None
    return pl.concat(tables, how="diagonal")


def national_banks(bank: pl.DataFrame | None) -> dict[str, ItemParameters]:
    """The parameters that the result of `standard_bank` gives single jurisdictions."""
    if bank is None or OWNER not in bank.columns:
        return {}
    parts = bank.drop_nulls(OWNER).partition_by(OWNER, as_dict=True, include_key=False)
    return {str(name): _table(rows).parameters for (name,), rows in parts.items()}


def _standard(rows: pl.DataFrame, D: float) -> pl.DataFrame:
    rows = columns.supported_rows(rows.drop(OWNER, strict=False), np.ones(rows.height, bool))
    table = read_table(rows.with_columns(group=pl.lit(BANK)), D)
    standard, errors = table.parameters.table.drop("group"), table.standard_errors[0]
    return standard.with_columns(
        pl.Series(f"{name}_se", errors[:, k])
        for k, name in enumerate(table.parameters.names)
        if errors.any() and name in standard.columns
    )


def bank_for(
    samples: Mapping[str, Sample], bank: Any, D: float | None, has_jurisdictions: bool = False
) -> pl.DataFrame | None:
    """`standard_bank` for the `bank` of a Python call, if there is one."""
    items = {item for sample in samples.values() for item in sample.responses.items}
    bank = None if bank is None else standard_bank(bank, items, D or 1.0)
    if national_banks(bank) and not has_jurisdictions:
        raise IrtError(
            "The item bank has rows for single jurisdictions, and the data have none. Remove those."
        )
    return bank


def read_bank(bank: Any) -> ItemParameters:
    """The international parameters in the result of `standard_bank`."""
    return _table(bank).parameters


def bank_standard_errors(bank: Any) -> FloatArray:
    """Their standard errors, like `read_bank(bank).stacked`; 0 where the bank gives none."""
    return _table(bank).standard_errors


def banked_guessing(bank: pl.DataFrame | None) -> dict[str, bool]:
    """Whether each item in the result of `standard_bank`, if there is one, has guessing."""
    if bank is None:
        return {}
    parameters = read_bank(bank)
    return dict(zip(parameters.items, (parameters.c[0] > 0).tolist(), strict=True))


def _table(bank: Any) -> ParameterTable:
    frame = as_frame(bank, "The item bank")
    frame = frame.filter(pl.col(OWNER).is_null()) if OWNER in frame.columns else frame
    return read_table(
        frame.select("item", *filter(NUMERIC_COLUMN.fullmatch, frame.columns), group=pl.lit(BANK))
    )


def _latest_linked(export: pl.DataFrame) -> pl.DataFrame:
    """Each item's parameters in its last cycle, moved from that calibration's scale to the trend's."""
    number = {name: pl.col(name).cast(pl.Float64) for name in export.columns}
    if "cycle_order" in export.columns:
        export = export.sort(number["cycle_order"], maintain_order=True)
    unit = number["a"] / number["linked_a"]
    moved = {name: number[name] * unit for name in export.columns if name.startswith("tau") or name == "b_se"}
    if "a_se" in export.columns:
        moved["a_se"] = number["a_se"] / unit
    return export.unique("item", keep="last", maintain_order=True).with_columns(
        a="linked_a", b="linked_b", **moved
    )
