"""Reads the figures and the linking errors that other software has published."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl

from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.named import numbers_of, read_named
from trendlink.flows.ingest.readers.table import ROW
from trendlink.schemas.items import ItemTable
from trendlink.schemas.items.subscales import subscales_of
from trendlink.schemas.problems import Problem, Problems, Refusal, some, suggestion
from trendlink.schemas.published import ALL, FIGURE, LINKING_ERRORS, PUBLISHED, RULES, faults
from trendlink.schemas.results import TABLES
from trendlink.schemas.study import Study

_NOTES = ("note", "notes", "comment")
WEIGHT_TOLERANCE = 0.0005  # of a composite's mean: a quarter of a point at 500


def read_published_tables(study: Study, items: ItemTable) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The published figures and linking errors, once the study's published cycles agree with them."""
    subscales = (
        name
        for domain in items.domains
        for names in subscales_of(items, study, domain).values()
        for name in names
    )
    domains = [*items.domains, *subscales, *study.composites]
    published, problems = read_published(study, domains), Problems()
    for cycle in study.without_files:
        if cycle not in published["cycle"]:
            rule, fix = (
                f'the cycle "{cycle}" has no file and no published figure',
                f"Add its rows to {study.published}.",
            )
            problems.append(Problem(file=study.file.name, rule=rule, fix=fix))
    for cycle, columns in study.published_values.items():
        for domain in columns:
            if domain not in domains:
                rule = f'`published_values` of "{cycle}" is for the domain "{domain}", which the study lacks'
                fix = f'Give the columns of any of {some(domains)}, as in {{ {domains[0]} = "PV*" }}.'
                problems.append(Problem(file=study.file.name, rule=rule, fix=fix))
    problems.refuse_any()
    return published, read_linking_errors(study, domains)


def read_published(study: Study, domains: Sequence[str]) -> pl.DataFrame:
    """The rows that have an estimate, as PUBLISHED describes them. An export of `estimates` will do."""
    if (name := study.published) is None:
        return PUBLISHED.to_frame()
    rows = _read(study, name, PUBLISHED, ("cycle", "statistic", "estimate"), TABLES["estimates"].columns)
    rows = rows.drop_nulls("estimate").with_columns(
        pl.col("domain").fill_null(domains[0]) if all("/" in name for name in domains[1:]) else "domain",
        pl.col("grouping", "jurisdiction").fill_null(ALL),
        group_value=pl.coalesce(
            "group_value", pl.when(pl.col("grouping").fill_null(ALL) == ALL).then(pl.lit(ALL))
        ),
    )
    # Averages follow from their members.
    rows = rows.filter(~pl.col("jurisdiction").is_in(list(study.averages)))
    if len(wrong := rows.filter((pl.col("jurisdiction") == ALL) == study.has_jurisdictions)):
        rule, fix = (
            "the study has no jurisdictions",
            "Keep the rows of its population, and remove the column.",
        )
        if study.has_jurisdictions:
            rule, fix = "a published figure needs its jurisdiction", "Name it in this column."
        raise Refusal(Problem(file=name, row=wrong[ROW][0], column="jurisdiction", rule=rule, fix=fix))
    checked = _checked(rows, study, name, domains, ["cycle", "domain", "jurisdiction", *FIGURE])
    Problems(_composite_faults(rows, study, name)).refuse_any()
    return checked


def read_linking_errors(study: Study, domains: Sequence[str]) -> pl.DataFrame:
    """As LINKING_ERRORS describes them, with the earlier cycle first."""
    if (name := study.linking_errors) is None:
        return LINKING_ERRORS.to_frame()
    rows = _read(study, name, LINKING_ERRORS, ("from_cycle", "to_cycle", "linking_error"), ())
    first, second = (
        pl.col(column).replace_strict(study.cycle_names, range(len(study.cycle_names)), default=None)
        for column in ("from_cycle", "to_cycle")
    )
    rows = rows.with_columns(
        from_cycle=pl.when(first > second).then("to_cycle").otherwise("from_cycle"),
        to_cycle=pl.when(first > second).then("from_cycle").otherwise("to_cycle"),
    )
    return _checked(rows, study, name, domains, ["from_cycle", "to_cycle", "domain", "statistic"])


def _composite_faults(rows: pl.DataFrame, study: Study, file: str) -> Iterator[Problem]:
    """In a cycle with responses, other weights than the publisher's would pass for a change after it."""
    means = rows.filter(
        pl.col("cycle").is_in([cycle.name for cycle in study.cycles]), grouping=ALL, statistic="mean"
    )
    for _, own in means.group_by("cycle", "jurisdiction", maintain_order=True):
        mean = dict(own["domain", "estimate"].rows())
        for name, composite in study.composites.items():
            if not mean.keys() >= {name, *composite.weights}:
                continue
            weighted = sum(weight * mean[domain] for domain, weight in composite.weights.items())
            # Each figure may be rounded to the digits that any of them shows, and the weights a little too.
            digits = next((n for n in range(6) if all(round(each, n) == each for each in mean.values())), 6)
            rounding = 10**-digits / 2 * (1 + sum(map(abs, composite.weights.values())))
            if abs(weighted - mean[name]) > rounding + WEIGHT_TOLERANCE * abs(weighted):
                yield Problem(
                    file=file,
                    row=own.filter(domain=name)[ROW][0],
                    column="estimate",
                    value=f"{mean[name]:g}",
                    rule=f"the weighted sum of the means of {name}'s domains is {weighted:.{digits + 1}f}",
                    fix=f"Correct the figures, or `weights` under [scale.composites.{name}].",
                )


def _read(
    study: Study, file: str, schema: pl.Schema, required: Sequence[str], unused: Collection[str]
) -> pl.DataFrame:
    """ROW and the schema's columns, without the empty rows. The `unused` columns may stand in the file."""
    written, problems = read_named(study.folder, file, schema.names(), required), Problems()
    for column in written.drop(ROW).columns:
        if column not in (*schema, *unused, *_NOTES):
            fix = f"{suggestion(column, schema)}The columns are {', '.join(schema)} and note."
            problems.append(Problem(file=file, column=column, rule="the column is unknown", fix=fix))
    if "is_headline" in written.columns:
        written = written.filter(
            cells.labels(written["is_headline"], ()).str.to_lowercase().is_in(["true", "1"])
        )
    columns = [written[ROW]]
    for column, dtype in schema.items():
        if column not in written.columns:
            columns.append(pl.Series(column, [None] * len(written), dtype))
        elif dtype == pl.String:
            labels = cells.labels(written[column], ())
            columns.append(labels.str.to_lowercase() if column == "statistic" else labels)
        else:
            columns.append(numbers_of(written, column, file, study.blanks, problems, finite=True))
    problems.refuse_any()
    return pl.DataFrame(columns).filter(pl.any_horizontal(pl.exclude(ROW).is_not_null()))


def _checked(
    rows: pl.DataFrame, study: Study, file: str, domains: Sequence[str], keys: list[str]
) -> pl.DataFrame:
    groupings = {name for cycle in study.cycles for name in cycle.groups}
    known = {"domain": domains, "grouping": sorted(groupings)}
    known |= dict.fromkeys(("cycle", "from_cycle", "to_cycle"), study.cycle_names)
    problems = Problems()
    for column, positions in faults(rows.drop(ROW), study.cycle_names, domains, groupings):
        (rule, fix), row = RULES[column], rows.row(positions[0], named=True)
        hint = f"The study has {some(known[column])}." if known.get(column) else None
        value = None if row[column] is None else str(row[column])
        place = {"file": file, "row": row[ROW], "column": column, "others": len(positions) - 1}
        problems.append(Problem(**place, value=value, rule=rule, hint=hint, fix=fix))
    problems.refuse_any()
    if len(repeated := rows.filter(~pl.struct(keys).is_first_distinct())):
        rule, fix = "an earlier row is for the same figure", "Keep one of them."
        raise Refusal(Problem(file=file, row=repeated[ROW][0], rule=rule, fix=fix, others=len(repeated) - 1))
    return rows.drop(ROW)
