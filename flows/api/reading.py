"""`open_warehouse`: one version's tables, queries and scored responses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import polars as pl

from trendlink.flows.warehouse.results import Results, is_damage, open_results, select_rows, warehouse_folder
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Refusal, some, suggestion
from trendlink.schemas.results import TABLES

if TYPE_CHECKING:
    from irt_core.data.sample import Sample
    from irt_core.reporting.analysis import Answer

# PIVOT is several statements inside. Whatever passes as one of these, the connection cannot write.
_QUERIES = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI)
_DAYS_OF_PYTHON = (-719_162, 2_932_896)  # date.min and date.max, in days since 1970


@dataclass(frozen=True, eq=False, repr=False)
class ScoredResponses(Mapping[str, "Sample"]):
    """One domain's scores and sampling designs by cycle, which irt_core's functions take as `data`."""

    samples: Mapping[str, "Sample"]
    persons: Mapping[str, pl.DataFrame]  # by cycle: id and weight, in the order of the scores
    groups: Mapping[str, pl.DataFrame]  # by cycle: one column for each grouping
    testlets: Mapping[str, str]  # by item
    models: Mapping[str, str]  # of the items that name theirs

    def __getitem__(self, cycle: str) -> "Sample":
        return self.samples[cycle]

    def __iter__(self) -> Iterator[str]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"ScoredResponses({some(self)})"


@dataclass(frozen=True, eq=False)
class Warehouse:
    """One version of a warehouse, read-only."""

    folder: Path
    _results: Results
    _study_folder: Path

    @property
    def version(self) -> int:
        return self._results.version

    def table(self, name: str) -> pl.DataFrame:
        """The rows of a view."""
        if name not in TABLES:
            fix = f"{suggestion(name, TABLES)}The views are {', '.join(TABLES)}."
            raise Refusal(Problem(rule=f'there is no view "{name}"', fix=fix))
        return self._results.view(name)

    def sql(self, query: str) -> pl.DataFrame:
        """Run one query on the views, or the example query of that name."""
        query = example_queries().get(query, query)
        try:
            statements = self._results.connection.extract_statements(query)
            if len(statements) != 1 or statements[0].type not in _QUERIES:
                rule = "`sql` is read-only, and takes one query"
                raise Refusal(Problem(rule=rule, fix="Give one SELECT. To write files, use `export`."))
            return _with_finite_dates(self._results.query(query))
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            if is_damage(error):
                raise
            first, *rest = str(error).splitlines()
            lines = " ".join(line for line in rest if line.strip(" ^") and not line.startswith("LINE"))
            fix = f"{lines} SHOW TABLES lists the views, and DESCRIBE trend the columns of one.".strip()
            raise Refusal(Problem(rule=f"the query failed: {first.rstrip('.!')}", fix=fix)) from None

    def analyze(
        self,
        question: str,
        *,
        by: Sequence[str] | Mapping[str, str] = (),
        analysis: str | None = None,
        jurisdiction: str | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> "Answer":
        """Answer a question in every cycle, with its changes, from private/. See `irt_core.analyze`.

        A question whose terms the stored conditioning model lacks gets plausible values of its own.
        `jurisdiction` names the only one to answer for, or an average, which comes with its members.
        """
        from trendlink.flows.api.questions import analyze_version

        store = Store.of(self.folder)
        return analyze_version(
            self._results, store, self._study_folder, question, by, analysis, jurisdiction, threads, options
        )

    def responses(self, domain: str | None = None, jurisdiction: str | None = None) -> ScoredResponses:
        """A domain's scored responses, from private/. A study with one domain need not name it."""
        from irt_core.data.sample import Sample

        self._results.require_private_data()
        steps = select_rows(
            self.table("lineage").filter(step="score"),
            analysis=None,
            domain=domain,
            jurisdiction=jurisdiction,
        )
        if len(domains := steps["domain"].unique(maintain_order=True)) > 1:
            raise Refusal(Problem(rule="the study has several domains", fix=f"Name one of {some(domains)}."))
        if len(names := steps["jurisdiction"].unique(maintain_order=True)) > 1:
            raise Refusal(Problem(rule="the study has jurisdictions", fix=f"Name one of {some(names)}."))
        store, ids = Store.of(self.folder), dict(steps["cycle", "step_id"].rows())
        study_id = self.table("versions")["study_id"][0]
        for step_id in (study_id, *ids.values()):
            store.check(step_id)
        samples = {
            cycle: Sample(design=store.load(step_id, "design"), **store.load(step_id, "responses"))
            for cycle, step_id in ids.items()
        }
        table = ItemTable.model_validate_json(store.load(study_id, "items"))
        scored = {item for sample in samples.values() for item in sample.responses.items}
        return ScoredResponses(
            samples,
            {cycle: store.load(step_id, "persons") for cycle, step_id in ids.items()},
            {cycle: store.load(step_id, "groups") for cycle, step_id in ids.items()},
            {item: testlet for item, testlet in table.testlets(domains[0]).items() if item in scored},
            {item: model for item, model in table.models(domains[0]).items() if item in scored},
        )


@contextmanager
def open_warehouse(
    study: Path | str = ".", version: int | str | None = None, *, warehouse: Path | str | None = None
) -> Iterator[Warehouse]:
    """`version` is a number or a release's name, and by default the newest."""
    folder = warehouse_folder(study, warehouse)
    with open_results(folder, version) as results:
        yield Warehouse(folder, results, warehouse_folder(study).parent)


def analyze(
    study: Path | str,
    question: str,
    *,
    version: int | str | None = None,
    warehouse: Path | str | None = None,
    **options: Any,
) -> "Answer":
    """`Warehouse.analyze` in one call."""
    with open_warehouse(study, version, warehouse=warehouse) as opened:
        return opened.analyze(question, **options)


def _with_finite_dates(table: pl.DataFrame) -> pl.DataFrame:
    """SQL has dates such as infinity, at which polars would panic."""
    for column in table.select(pl.selectors.date() | pl.selectors.datetime()):
        days = column.cast(pl.Date).to_physical()
        if not days.is_between(*_DAYS_OF_PYTHON).all():
            rule = f'the column "{column.name}" has a date outside the years 1 to 9999'
            raise Refusal(Problem(rule=rule, fix="Cast it to VARCHAR."))
    return table


def example_queries() -> dict[str, str]:
    """By name. Each begins with its question, as a comment."""
    scripts = sorted(files("trendlink.sql").joinpath("queries").iterdir(), key=lambda script: script.name)
    return {
        script.name.removesuffix(".sql"): script.read_text(encoding="utf-8")
        for script in scripts
        if script.name.endswith(".sql")
    }
