"""Reads and scores a whole study without storing anything, and reports on it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from irt_core._base.errors import IrtError
from irt_core.data.connectivity import require_connected
from irt_core.data.parameter_table import read_parameters
from trendlink.flows import checks
from trendlink.flows.ingest.assemble import read_cycle
from trendlink.flows.ingest.coverage import require_items_found
from trendlink.flows.ingest.readers import read_bank, read_item_table
from trendlink.flows.ingest.scoring import ScoredCycle, coded_outcomes, score
from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Problems, some
from trendlink.schemas.study import Study


@dataclass(frozen=True, eq=False)
class Inspection:
    item_statistics: pl.DataFrame  # domain, cycle, and checks.item_statistics
    cycles: pl.DataFrame  # one row for each domain and cycle
    links: pl.DataFrame  # one row for each domain and pair of cycles
    remarks: tuple[str, ...]  # what deserves a look; can give a key away


def inspect_study(study: Study, progress: Callable[[str], None]) -> Inspection:
    """Refuses with the problems of all files together."""
    table, problems = read_item_table(study), Problems()
    statistics: dict[str, dict[str, pl.DataFrame]] = defaultdict(dict)
    summaries, found, ids = [], [], {}
    remarks = list(_idle_rows(study, table))
    for cycle in study.cycles:
        progress(f"Reading {cycle.name}")
        faults = Problems()
        with problems.gathering():
            raw = read_cycle(cycle, table, faults)
            problems += faults
            found.append(raw.items)
            remarks += [f"{cycle.name}: {note}" for note in raw.notes]
            for domain in table.domains:
                with faults.gathering():
                    coded_outcomes(raw.codes, table.rules(cycle.name, domain))
            problems += faults
            for domain in () if problems else table.domains:
                scored = score(raw, table.rules(cycle.name, domain))
                if scored.sample.responses.items:
                    own = statistics[domain][cycle.name] = checks.item_statistics(scored)
                    summaries.append({"domain": domain, "cycle": cycle.name} | _summary(scored, own))
                    findings = [*checks.wrong_keys(cycle.name, raw, scored)]
                    findings += checks.zero_heap(cycle.name, scored)
                    remarks += [_remark(finding, domain, table) for finding in findings]
                    ids[cycle.name] = scored.ids
    if len(found) == len(study.cycles):
        with problems.gathering():
            require_items_found(table, found)
    for analysis in study.banks:
        with problems.gathering():
            problems.extend(_bank_problems(study, analysis))
    problems.refuse_any()

    for domain, cycles in statistics.items():
        remarks += [_remark(finding, domain, table) for finding in checks.omission_jumps(cycles)]
        # An item bank can join cycles that share no item.
        if len(study.banks) < len(study.analyses):
            try:
                require_connected(list(cycles), [checks.answered_items(own) for own in cycles.values()])
            except IrtError as error:
                problems.append(
                    Problem(file=table.file, rule=f'the domain "{domain}" has no trend', fix=str(error))
                )
    if not statistics:
        rule = "every response has a code for not administered"
        problems.append(Problem(file=table.file, rule=rule, fix="Check the column `not_administered`."))
    problems.refuse_any()
    if study.same_persons:
        remarks += [f"{finding.cycle}: {finding.text}" for finding in checks.unrepeated_persons(ids)]
    return Inspection(
        _stacked({domain: _stacked(cycles, "cycle") for domain, cycles in statistics.items()}, "domain"),
        pl.DataFrame(summaries).sort("domain", maintain_order=True),
        _stacked({domain: checks.shared_items(cycles) for domain, cycles in statistics.items()}, "domain"),
        tuple(remarks),
    )


def _summary(scored: ScoredCycle, statistics: pl.DataFrame) -> dict[str, object]:
    n_answered = int(scored.sample.responses.answered.sum())
    groups = (f"{column.name}: {some(column.drop_nulls().unique().sort(), 4)}" for column in scored.groups)
    return {
        "n_persons": n_answered,
        "n_without_response": len(scored.ids) - n_answered,
        "n_items": len(statistics),
        "fewest_per_item": statistics["n_persons"].min(),
        "sampling": scored.sample.design.method,
        "groups": "; ".join(groups),
    }


def _remark(finding: checks.Finding, domain: str, table: ItemTable) -> str:
    place = [
        finding.cycle,
        domain if len(table.domains) > 1 else None,
        finding.item and f"item {finding.item}",
    ]
    return f"{', '.join(filter(None, place))}: {finding.text}"


def _idle_rows(study: Study, table: ItemTable) -> Iterator[str]:
    """Rows for a cycle yet to come are in order, but look like rows with a misspelt cycle."""
    names = {None, *(cycle.name for cycle in study.cycles)}
    if others := sorted({str(row.cycle) for row in table.rows if row.cycle not in names}):
        yield f"{table.file} has rows for {some(others)}, which the study has no files for."


def _bank_problems(study: Study, analysis: str) -> Iterator[Problem]:
    bank = read_bank(study, analysis)
    assert bank is not None
    try:
        read_parameters(bank.with_columns(group=pl.lit("the bank")))
    except IrtError as error:
        yield Problem(file=study.banks[analysis], rule="the item bank cannot be used", fix=str(error))


def _stacked(tables: dict[str, pl.DataFrame], key: str) -> pl.DataFrame:
    return pl.concat(table.select(pl.lit(name).alias(key), pl.all()) for name, table in tables.items())
