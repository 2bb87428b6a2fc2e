"""What a new delivery of a released cycle leaves as it was. That is known only once it is scored.

Two things follow. A jurisdiction whose responses have changed is placed anew, and the calibration keeps its
earlier ones. And released figures are carried only where the data behind them are the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from trendlink.flows.pipeline.inputs import Carried, Delivery, Inputs, Superseded
from trendlink.flows.pipeline.plan import Plan
from trendlink.flows.pipeline.step import Ref, part_name
from trendlink.flows.pipeline.steps.background import Background
from trendlink.flows.pipeline.steps.published_values import PublishedValues
from trendlink.flows.pipeline.steps.score import Score
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.decisions import Decisions
from trendlink.schemas.published import ALL

KINDS = (Score, Background, PublishedValues)  # whose results are a delivery's data
_CALIBRATED = ("responses", "design", "languages")
_WITH_COLUMNS = ("groups", "covariates")


@dataclass(frozen=True, eq=False)
class Redelivery:
    """A released cycle in the newest version, if its files or a jurisdiction's decisions have changed."""

    scores: dict[tuple[str, str], str]  # the steps' ids, by domain and jurisdiction
    others: dict[str, str]  # those of the other KINDS
    redecided: frozenset[str]  # the jurisdictions whose decisions have changed


@dataclass(frozen=True, eq=False)
class Earlier:
    """The newest version, as far as `settled` needs it."""

    cycles: dict[str, Redelivery]
    decisions: Decisions
    same_rules: frozenset[tuple[str, str]]  # the (cycle, domain) whose items are described as they were
    if_widened: Carried  # what is carried if a pattern under `background` finds further columns
    # An update plans many times, and compares once.
    _settled: dict[tuple[str | None, ...], Inputs] = field(default_factory=dict)

    def settled(self, plan: Plan) -> Inputs:
        """The plan's inputs with today's `superseded` and `carried`, once all data are stored."""
        steps = [step for kind in KINDS for cycle in self.cycles for step in plan.of(kind, cycle=cycle)]
        if not all(step.record for step in steps):
            return plan.inputs
        if (ids := tuple(step.id for step in steps)) not in self._settled:
            self._settled[ids] = self._compared(plan)
        return self._settled[ids]

    def _compared(self, plan: Plan) -> Inputs:
        inputs, superseded = plan.inputs, dict(plan.inputs.superseded)
        moved: list[tuple[str, str | None]] = []  # from this cycle on, in this jurisdiction or in all
        widened = False
        for cycle, before in self.cycles.items():
            today = {
                (str(step.key.domain), step.key.jurisdiction or ALL): step
                for step in plan.of(Score, cycle=cycle)
                if step.facts["items"]
            }
            # The lineage also lists a jurisdiction's domains without any item.
            scores = {
                place: id_ for place, id_ in before.scores.items() if _has_items(plan, id_, today.get(place))
            }
            before = replace(before, scores=scores)
            superseded[cycle], recalibrated = self._superseded(plan, cycle, before, today)
            if recalibrated:
                moved.append((cycle, None))
            for name in dict.fromkeys(name for _, name in before.scores):
                added = [
                    _added_columns(plan.store, *pair) for pair in _parts(plan, cycle, before, today, name)
                ]
                if None in added or name in before.redecided:
                    moved.append((cycle, name if inputs.study.has_jurisdictions else None))
                widened |= any(added)
        carried = _without(self.if_widened if widened else inputs.carried, moved, inputs)
        superseded = {cycle: domains for cycle, domains in superseded.items() if domains}
        return replace(inputs, carried=carried, superseded=superseded, earlier=None)

    def _superseded(
        self, plan: Plan, cycle: str, before: Redelivery, today: Mapping[tuple[str, str], Score]
    ) -> tuple[Superseded, bool]:
        """The earlier deliveries that the cycle's calibrations keep, and whether any takes new ones."""
        options = [analysis.jurisdictions for analysis in plan.inputs.study.analyses.values()]
        released = [
            name
            for name in plan.inputs.released.get(cycle, ())
            if not all(each and name in each.placed for each in options)
        ]
        superseded, recalibrated = Superseded(), False

        def has_changed(domain: str, name: str, delivery: Delivery) -> bool:
            score, unique = today.get((domain, name)), plan.inputs.decisions.on_items("unique", cycle, name)
            if (
                score is None
                or score.of_items(dict.fromkeys(delivery.unique)).keys() != score.of_items(unique).keys()
            ):
                return True
            record = score.record if score.id == delivery.score_id else plan.store.record(delivery.score_id)
            return not record or any(
                record.digests.get(part) != score.ref(part).digest for part in _CALIBRATED
            )

        for domain in dict.fromkeys(domain for domain, _ in before.scores):
            last = {
                name: Delivery(score_id, tuple(self.decisions.on_items("unique", cycle, name)))
                for (of, name), score_id in before.scores.items()
                if of == domain and name in released
            }
            # With nobody left to spare, the new deliveries make a better calibration.
            spares_any = (cycle, domain) in self.same_rules and not all(
                has_changed(domain, *each) for each in last.items()
            )
            calibrated = last | plan.inputs.superseded.get(cycle, {}).get(domain, {})
            changed = {name: each for name, each in calibrated.items() if has_changed(domain, name, each)}
            if changed and spares_any and all(plan.store.record(each.score_id) for each in changed.values()):
                superseded[domain] = changed
            elif changed:
                recalibrated = True
        return superseded, recalibrated


def _has_items(plan: Plan, score_id: str, today: Score | None) -> bool:
    record = today.record if today and today.id == score_id else plan.store.record(score_id)
    return record is None or bool(record.facts["items"])


def _parts(
    plan: Plan, cycle: str, before: Redelivery, today: Mapping[tuple[str, str], Score], name: str
) -> Iterator[tuple[str | None, Ref | None, bool]]:
    """A jurisdiction's data: the earlier step's id, today's part, and whether it may have gained columns."""
    for domain in {domain for domain, of in (*before.scores, *today) if of == name}:
        score, earlier = today.get((domain, name)), before.scores.get((domain, name))
        for part in (*_CALIBRATED, "schools", *_WITH_COLUMNS):
            yield earlier, score.ref(part) if score else None, part in _WITH_COLUMNS
    if not any(of == name for _, of in today):
        return
    jurisdiction = None if name == ALL else name
    for step in plan.of(Background, cycle=cycle) if Background.kind in before.others else ():
        yield before.others[step.kind], step.ref(part_name("columns", jurisdiction)), True
    for values in plan.of(PublishedValues, cycle=cycle):
        for domain in values.columns:
            yield before.others.get(values.kind), values.values(domain, jurisdiction), False


def _added_columns(store: Store, earlier: str | None, today: Ref | None, may_grow: bool) -> int | None:
    """How many columns a part has gained; None if it has changed in any other way."""
    if earlier is None or today is None:
        return None
    if earlier == today.step_id:
        return 0
    record, part = store.record(earlier), str(today.part)
    if record is None or part not in record.digests:
        return None
    if record.digests[part] == today.digest:
        return 0
    if not may_grow:
        return None
    old, new = store.load(earlier, part), store.load(str(today.step_id), part)
    is_kept = all(column.name in new.columns and column.equals(new[column.name]) for column in old)
    return new.width - old.width if is_kept else None


def _without(carried: Carried, moved: list[tuple[str, str | None]], inputs: Inputs) -> Carried:
    """Less the rows that have moved. A jurisdiction takes the averages with it."""
    order, tables = inputs.study.cycle_names, []
    for rows, column in zip(carried, ("cycle", "to_cycle"), strict=True):
        for cycle, name in moved:
            is_own = (
                pl.lit(True) if name is None else pl.col("jurisdiction").is_in([name, *inputs.study.averages])
            )
            rows = rows.filter(~(is_own & pl.col(column).is_in(order[order.index(cycle) :])))
        tables.append(rows)
    return Carried(*tables)
