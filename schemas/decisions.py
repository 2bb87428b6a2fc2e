"""decisions.csv: what a person has decided about findings and items, and why."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Literal

import polars as pl

from trendlink.schemas.items import ONE_DOMAIN, ItemTable
from trendlink.schemas.problems import Problem, Problems, some, suggestion
from trendlink.schemas.published import ALL
from trendlink.schemas.study import Study
from trendlink.schemas.study_file import Settings

COLUMNS = ("action", "finding", "cycle", "jurisdiction", "domain", "item", "reason")
REQUIRED = ("action", "reason")
ACTIONS = ("accept", "unlink", "drop", "unique")
FINDING_ID = "[a-z_]+-[0-9a-f]{8}"

# For each column, what it must hold and how to mend it.
_RULES = {
    "action": ("a decision needs one of the actions accept, unlink, drop and unique", "Correct the action."),
    "reason": ("a decision needs its reason", "Say why, for those who read the results."),
    "finding": ("that is no finding's id", "Copy it from the message of `trendlink check`."),
}


class Decision(Settings):
    action: Literal["accept", "unlink", "drop", "unique"]
    reason: str
    finding: str | None = None
    cycle: str | None = None  # of an action on an item: None is every cycle
    jurisdiction: str | None = None  # likewise
    domain: str | None = None
    item: str | None = None

    @property
    def subject(self) -> str:
        """What it applies to, which no other decision of the file shares."""
        if self.action == "accept":
            return f"accept {self.finding}"
        place = ", ".join(filter(None, [self.jurisdiction, self.cycle]))
        return f"{self.action} item {self.item}" + (f" in {place}" if place else "")

    def __str__(self) -> str:
        return f"{self.action}: {self.reason}"


class Decisions(Settings):
    """A study's decisions. Without a file there are none, and the layout is that of a new file."""

    file: str | None = None
    rows: tuple[Decision, ...] = ()
    header: tuple[str, ...] = COLUMNS
    separator: str = ","

    def on_items(self, action: str, cycle: str, jurisdiction: str | None = None) -> dict[str, Decision]:
        """The decisions with this action that hold in a cycle, in all of it or in a jurisdiction, by item."""
        return {
            str(row.item): row
            for row in self.rows
            if row.action == action
            and row.cycle in (None, cycle)
            and row.jurisdiction in (None, jurisdiction)
        }

    def acceptances(self) -> dict[str, Decision]:
        return {str(row.finding): row for row in self.rows if row.action == "accept"}

    def line(self, cells: Mapping[str, str | None]) -> str:
        """A row of the file, by column."""
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator).writerow(cells.get(column) for column in self.header)
        return text.getvalue().rstrip("\r\n")


def parse_decisions(
    file: str, cells: pl.DataFrame, row_numbers: list[int], study: Study, items: ItemTable
) -> tuple[Decision, ...]:
    """`cells` has COLUMNS as text, null where empty. All faults are refused together."""
    cells = cells.with_columns(
        pl.col("action", "finding").str.to_lowercase(), pl.col("jurisdiction").replace(ALL, None)
    )
    Problems(_malformed(file, cells, row_numbers)).refuse_any()
    problems, decisions = Problems(), dict[str, Decision]()
    domains = {row.item: row.domain or ONE_DOMAIN for row in items.rows}
    for number, row in zip(row_numbers, cells.rows(named=True), strict=True):
        decision = Decision(**row)
        for column, rule, fix in _conflicts(decision, study, domains):
            problems.append(
                Problem(file=file, row=number, column=column, value=row[column], rule=rule, fix=fix)
            )
        if decisions.setdefault(decision.subject, decision).reason != decision.reason:
            rule = f"the decision to {decision.subject} stands twice, with two reasons"
            problems.append(Problem(file=file, row=number, rule=rule, fix="Keep one row."))
    problems.refuse_any()
    return tuple(sorted(decisions.values(), key=lambda decision: decision.subject))


def _malformed(file: str, cells: pl.DataFrame, row_numbers: list[int]) -> Iterator[Problem]:
    # An update with nothing new and no decisions is spared this import.
    import pandera.polars as pa
    from pandera.errors import SchemaErrors

    schema = pa.DataFrameSchema(
        {
            "action": pa.Column(pl.String, pa.Check.isin(ACTIONS)),
            "reason": pa.Column(pl.String),
            "finding": pa.Column(pl.String, pa.Check.str_matches(f"^{FINDING_ID}$"), nullable=True),
        }
    )
    try:
        schema.validate(cells, lazy=True)
    except SchemaErrors as errors:
        for index, column in errors.failure_cases["index", "column"].unique().sort("index", "column").rows():
            (rule, fix), value = _RULES[column], cells[column][index]
            yield Problem(file=file, row=row_numbers[index], column=column, value=value, rule=rule, fix=fix)


def _conflicts(
    decision: Decision, study: Study, domains: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Column, rule and remedy. An acceptance's cycle, domain and item only say what it is about."""
    cycles = [cycle.name for cycle in study.cycles]
    if decision.jurisdiction and not study.has_jurisdictions:
        yield "jurisdiction", "the study has no jurisdictions", "Leave the cell empty."
    elif decision.action == "unique" and not decision.jurisdiction:
        rule = "only a jurisdiction can have item parameters of its own"
        yield "action", rule, "Name the jurisdiction, or unlink or drop the item."
    elif decision.action == "unlink" and decision.jurisdiction:
        rule = "an item leaves the link in all jurisdictions or in none"
        yield "jurisdiction", rule, "Leave the cell empty, or use the action unique."
    if decision.action == "accept":
        if decision.finding is None:
            yield "finding", "an acceptance needs the finding's id", _RULES["finding"][1]
        return
    if decision.item is None:
        yield "item", f"the action {decision.action} needs an item", "Name one item in each row."
    elif decision.item not in domains:
        fix = f"{suggestion(decision.item, domains)}Name an item that the item table uses."
        yield "item", "the study has no such item", fix
    elif decision.domain not in (None, domains[decision.item]):
        yield (
            "domain",
            f"item {decision.item} is in the domain {domains[decision.item]}",
            "Correct the domain.",
        )
    if decision.cycle not in (None, *cycles):
        yield "cycle", "the study has no such cycle", f"Name one of {some(cycles)}, or none for all of them."
