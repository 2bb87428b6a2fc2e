"""A version's plausible values, with all that an analyst needs beside them, from its stored steps."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.reporting.estimates import to_reporting_scale
from irt_core.sampling import SamplingDesign
from trendlink.flows.ingest.stored import read_stored
from trendlink.flows.pipeline.step import part_name
from trendlink.flows.warehouse.results import Results, select_rows
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.published import ALL
from trendlink.schemas.study import Study

SCOPE = ("version", "analysis", "is_headline", "domain", "jurisdiction", "cycle", "cycle_order")
_LABELS = pl.Schema(dict.fromkeys(("cycle", "column", "value", "label"), pl.String))


@dataclass(frozen=True, eq=False)
class CycleValues:
    """One cycle under one analysis. Frames and arrays have a row for each person."""

    scope: dict[str, Any]  # version, analysis, is_headline, jurisdiction, cycle and cycle_order
    values: dict[str, FloatArray]  # by scale: (n_persons, n_values) in points; NaN for a person without any
    persons: pl.DataFrame  # person and weight
    groups: pl.DataFrame  # each grouping as group_NAME
    variables: pl.DataFrame  # the columns of `conditioning` and `background`
    design: SamplingDesign
    design_columns: pl.DataFrame  # school, and either cluster or the replicate weights with their factor
    value_labels: dict[str, dict[str, str]]  # by column and value
    variable_labels: dict[str, str]
    is_joint: bool  # whether the domains were drawn together, which release 0.2.0 did not do

    @property
    def label(self) -> str:
        cycle, jurisdiction = self.scope["cycle"], self.scope["jurisdiction"]
        return str(cycle) if jurisdiction == ALL else f"{cycle} {jurisdiction}"


def cycle_values(results: Results, store: Store, jurisdiction: str | None = None) -> Iterator[CycleValues]:
    lineage = results.view("lineage")
    study = Study.from_json(store.load(results.view("versions")["study_id"][0], "study"))
    estimates = select_rows(lineage.filter(step="estimate"), jurisdiction=jurisdiction)
    for _, rows in estimates.group_by("analysis", "cycle", "jurisdiction", maintain_order=True):
        steps = rows.rows(named=True)
        scope = {key: steps[0][key] for key in SCOPE if key != "domain"}
        own = None if scope["jurisdiction"] == ALL else scope["jurisdiction"]
        shared = dict(lineage.filter(cycle=scope["cycle"])["step", "step_id"].rows())
        # Every part that the cycle's estimates rest on, with the step that holds it.
        holders = [
            {part: held for held in step["input_ids"] for part in store.check(held).digests} for step in steps
        ]
        score = holders[0]["design"]
        persons, design, groups, covariates = (
            store.load(score, part) for part in ("persons", "design", "groups", "covariates")
        )
        values = {
            step["domain"]: _in_points(store, step, parts, design.weights)
            for step, parts in zip(steps, holders, strict=True)
        }
        for domain in study.published_values.get(scope["cycle"], {}).keys() & values.keys():
            store.check(shared["published_values"])
            values[domain] = store.load(shared["published_values"], part_name("values", domain, own))
        value_labels: dict[str, dict[str, str]] = {}
        if "group_labels" in holders[0]:
            for grouping, value, label in store.load(score, "group_labels").drop_nulls().rows():
                value_labels.setdefault(f"group_{grouping}", {})[value] = label
        variables, variable_labels = covariates.get_columns(), {}
        labels = _category_labels(study, scope["cycle"], covariates, store, shared["read"])
        if "background" in shared:
            store.check(shared["background"])
            variables += store.load(shared["background"], part_name("columns", own)).get_columns()
            labels |= store.load(shared["background"], "value_labels")
            variable_labels = store.load(shared["background"], "variable_labels")
        groups = groups.rename(lambda name: f"group_{name}")
        design_columns = _design_columns(design, store.load(score, "schools"))
        taken = {*SCOPE, *persons.columns, *groups.columns, *design_columns.columns}
        names = {column.name: _free_name(column.name, taken) for column in variables}
        yield CycleValues(
            scope=scope,
            values=values,
            persons=persons,
            groups=groups,
            variables=pl.DataFrame([column.alias(names[column.name]) for column in variables]),
            design=design,
            design_columns=design_columns,
            value_labels=value_labels | {names[name]: of_column for name, of_column in labels.items()},
            variable_labels={names[name]: text for name, text in variable_labels.items()},
            is_joint="values" not in holders[0],
        )


def long_table(cycles: Sequence[CycleValues]) -> pl.DataFrame:
    """One row for each analysis, scale, cycle and person."""
    tables = []
    for cycle in cycles:
        labels = [
            column.replace_strict(cycle.value_labels[column.name], default=None).alias(
                f"label_{column.name[6:]}"
            )
            for column in cycle.groups
            if column.name in cycle.value_labels
        ]
        variables = [
            column.cast(pl.String) if column.dtype == pl.Enum else column for column in cycle.variables
        ]
        for name, values in cycle.values.items():
            scope = cycle.scope | {"domain": name}
            table = cycle.persons.select(
                *(pl.lit(scope[key]).alias(key) for key in SCOPE),
                pl.all(),
                *cycle.groups,
                *(
                    pl.Series(f"pv{number}", column, nan_to_null=True)
                    for number, column in enumerate(values.T, 1)
                ),
                *labels,
                *variables,
                *cycle.design_columns,
            )
            tables.append(table)
    return pl.concat(tables, how="diagonal_relaxed")


def label_table(cycles: Sequence[CycleValues]) -> pl.DataFrame:
    """The label of each value of each column. A row without a value has the label of the column itself."""
    rows: list[tuple[str, str, str | None, str]] = []
    for cycle in (cycle for cycle in cycles if cycle.scope["is_headline"]):
        name = cycle.scope["cycle"]
        rows += [(name, column, None, text) for column, text in cycle.variable_labels.items()]
        rows += [
            (name, column, *pair) for column, labels in cycle.value_labels.items() for pair in labels.items()
        ]
    return (
        pl.DataFrame(rows, _LABELS, orient="row")
        .unique(maintain_order=True)
        .sort("cycle", "column", maintain_order=True)
    )


def _in_points(
    store: Store, step: dict[str, Any], holders: dict[str, str], weights: FloatArray
) -> FloatArray:
    """The values from which an estimate step computed its figures."""
    settings = json.loads(step["settings"])
    parts = {f"values:{name}": part for name, part in settings.get("parts", {}).items()}
    terms = [
        part["weight"]
        * to_reporting_scale(store.load(holders[name], name), weights, part["mean"], part["sd"])
        # Format 2 has only domains, each with a draw of its own.
        for name, part in (parts or {"values": settings | {"weight": 1.0}}).items()
    ]
    return np.asarray(np.sum(terms, axis=0))


def _category_labels(
    study: Study, cycle: str, covariates: pl.DataFrame, store: Store, read: str
) -> dict[str, dict[str, str]]:
    """Those of the categories under `conditioning`: the study's, or else the files'."""
    names = [column.name for column in covariates if column.dtype == pl.String]
    if not names:
        return {}
    layout = next(each for each in study.cycles if each.name == cycle)
    of_files = read_stored(store.cycle_file(read), items=()).value_labels
    return {
        name: dict(of_files.filter(role=f"category:{name}")["value", "label"].rows()) | layout.labels_of(name)
        for name in names
    }


def _design_columns(design: SamplingDesign, schools: np.ndarray | None) -> pl.DataFrame:
    """Schools and clusters are numbered from 1 within the cycle."""
    columns = {} if schools is None else {"school": schools + 1}
    if design.changes is not None:
        columns["replicate_factor"] = np.full(len(design.weights), design.factor)
        columns |= {
            f"replicate{number + 1}": design.replicate(number) for number in range(design.n_replicates)
        }
    elif design.clusters is not None:
        columns["cluster"] = design.clusters + 1
    return pl.DataFrame(columns)


def _free_name(name: str, taken: set[str]) -> str:
    """A file's column keeps its name, unless the export has a column of its own that could be so named."""
    is_ours = name.lower() in taken or name.lower().rstrip("0123456789") in ("pv", "replicate")
    return f"background_{name}" if is_ours or name.startswith(("label_", "background_")) else name
