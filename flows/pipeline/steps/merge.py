"""Lays published and carried figures over the computed ones, and gives the changes between them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import polars as pl

from irt_core.options.scale import Matched, ScaleDefinition
from trendlink.flows.pipeline.continuation import whole_moments
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Job, Key, Ref, Step, StepOutput
from trendlink.flows.pipeline.steps.published import Published
from trendlink.flows.pipeline.steps.score import Score
from trendlink.flows.pipeline.steps.tabulate import Tabulate
from trendlink.schemas.problems import Problem, Refusal
from trendlink.schemas.published import ALL, FIGURE
from trendlink.schemas.spelling import folded


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Merge(Step):
    kind = "merge"
    version = 1
    follows = (Tabulate, Published)
    tables = ("estimates", "changes")
    replaces_tables = True

    estimates: Ref
    changes: Ref
    from_values: tuple[Ref, ...]  # the figures of published plausible values
    published: pl.DataFrame
    labels: dict[str, Ref]  # of the groups in each cycle, where `published` has any groups
    linking_errors: pl.DataFrame
    carried_estimates: pl.DataFrame
    carried_changes: pl.DataFrame
    cycles: tuple[str, ...]  # all of the study's
    equivalent: dict[str, str]
    same_persons: bool

    @classmethod
    def plan(cls, plan: Plan) -> None:
        inputs = plan.inputs
        # With jurisdictions only their pool is the same in both samples of a bridge.
        bridged = inputs.study.bridges and not inputs.study.has_jurisdictions
        has_history = len(inputs.published) or len(inputs.carried.estimates) or bridged
        for tables in plan.of(Tabulate) if has_history or plan.of(Published) else ():
            step = cls.of(plan, tables.key, tables)
            if len(step.published) or step.from_values or len(step.carried_estimates) or bridged:
                plan.add(step)

    @classmethod
    def of(cls, plan: Plan, key: Key, tables: Tabulate) -> "Merge":
        inputs, study, domain = plan.inputs, plan.inputs.study, str(key.domain)
        scope = {"domain": domain, "jurisdiction": key.jurisdiction or ALL}
        carried = inputs.carried.of(analysis=str(key.analysis), **scope)
        of_values = plan.of(Published, domain=domain, jurisdiction=key.jurisdiction)
        # The row for a domain comes last, and so wins over one for all.
        errors = inputs.linking_errors.filter(pl.col("domain").fill_null(domain) == domain).sort("domain")
        published = inputs.published.filter(**scope).drop("jurisdiction")
        scores = plan.of(Score, jurisdiction=key.jurisdiction) if (published["grouping"] != ALL).any() else ()
        return cls(
            key=key,
            files=tuple(filter(None, [study.published, study.linking_errors])),
            estimates=tables.ref("estimates"),
            changes=tables.ref("changes"),
            from_values=tuple(step.ref("figures") for step in of_values),
            published=published,
            labels={score.cycle: score.ref("group_labels") for score in scores if score.facts.get("items")},
            linking_errors=errors,
            carried_estimates=carried.estimates.drop("jurisdiction"),
            carried_changes=carried.changes.drop("jurisdiction"),
            cycles=study.cycle_names,
            equivalent=study.bridges,
            same_persons=study.same_persons,
        )

    @property
    def settings(self) -> dict[str, Any]:
        carried = self.carried_estimates["cycle"].unique(maintain_order=True).to_list()
        keys = ("cycles", "equivalent", "same_persons")
        return {key: getattr(self, key) for key in keys} | {"carried": carried}

    @property
    def private_settings(self) -> Any:
        frames = (self.published, self.linking_errors, self.carried_estimates, self.carried_changes)
        return [frame.write_ndjson() for frame in frames]

    def run(self, job: Job) -> StepOutput:
        estimates = job.load(self.estimates)
        labels, file = map(job.load, self.labels.values()), next(iter(self.files), None)
        coded = replace(self, published=_with_codes(self.published, estimates, labels, file))
        tables = coded.merged(estimates, job.load(self.changes), list(map(job.load, self.from_values)))
        return StepOutput(dict(zip(self.tables, tables, strict=True)))

    def merged(
        self, estimates: pl.DataFrame, changes: pl.DataFrame, from_values: list[pl.DataFrame]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        from irt_core.reporting.history import FixedFigures, completed_estimates, with_history

        # A release comes before a published table, and that before published plausible values.
        sources = [self.carried_estimates, completed_estimates(self.published), *from_values]
        fixed = pl.concat(sources, how="diagonal_relaxed").unique(
            ["cycle", *FIGURE], keep="first", maintain_order=True
        )
        computed = [cycle for cycle in self.cycles if cycle in estimates["cycle"]]
        equivalent = {
            bridge: other for bridge, other in self.equivalent.items() if {bridge, other} <= set(computed)
        }
        # On a bank's metric no cycle is matched, and published linking errors may lead to the first one.
        matched = [cycle for cycle in whole_moments(fixed) if cycle in computed] or computed[:1]
        scale = ScaleDefinition(computed[0], False, dict.fromkeys(matched, Matched(0, 1)), equivalent)
        history = FixedFigures(
            cycles=tuple(cycle for cycle in self.cycles if cycle in computed or cycle in fixed["cycle"]),
            ties={cycle: tie for cycle, tie in scale.ties(computed).items() if cycle != tie},
            equivalent=equivalent,
            estimates=fixed,
            changes=self.carried_changes,
            linking_errors=self.linking_errors,
            same_persons=self.same_persons,
        )
        return with_history(estimates, changes, history)


def _with_codes(
    published: pl.DataFrame, computed: pl.DataFrame, labels: Iterable[pl.DataFrame], file: str | None
) -> pl.DataFrame:
    """The published rows, with a group's code wherever they name it by a label that only that code has."""
    codes: dict[tuple[str, str], set[str]] = {}
    for grouping, code, label in (row for table in labels for row in table.rows()):
        codes.setdefault((grouping, folded(label)), set()).add(code)
    known = set(computed["grouping", "group_value"].rows())

    def coded(grouping: str, written: str | None) -> str | None:
        if written is None or (grouping, written) in known:
            return written
        candidates = codes.get((grouping, folded(written)), set())
        return min(candidates) if len(candidates) == 1 else written

    rows = published.with_columns(
        pl.Series(name, list(starmap(coded, published["grouping", name].rows())), pl.String)
        for name in ("group_value", "versus")
    )
    is_first = rows.select(pl.struct("cycle", *FIGURE).is_first_distinct()).to_series()
    if not is_first.all():
        row = published.filter(~is_first).row(0, named=True)
        rule = f"{row['cycle']} has the {row['statistic']} of this group twice: by its code and by its label"
        raise Refusal(
            Problem(
                file=file, column="group_value", value=row["group_value"], rule=rule, fix="Keep one of them."
            )
        )
    return rows
