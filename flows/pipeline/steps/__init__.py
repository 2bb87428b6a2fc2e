"""The kinds of step, one in each file of this folder."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import takewhile
from pkgutil import iter_modules

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan, ReadSteps, depth, turn
from trendlink.flows.pipeline.step import Step
from trendlink.flows.warehouse.store import Store


@cache
def kinds() -> dict[str, type[Step]]:
    """By name, in the order in which they run."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    defined = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Step) and value.__module__ == module.__name__
    }
    return {kind.kind: kind for kind in sorted(defined, key=lambda kind: (depth(kind), kind.kind))}


def make_plan(inputs: Inputs, store: Store, read_steps: ReadSteps | None = None) -> Plan:
    """Plan as far as the stored steps allow."""
    plan = Plan(inputs, store, read_steps)
    for kind in kinds().values():
        plan = _with_kind(plan, kind)
    return plan


def planned_further(earlier: Plan) -> Plan:
    """Plan again after steps have finished: from the first unfinished kind, as far as the next steps need."""
    unfinished = {type(step) for step in earlier.steps if not step.record}
    kept = list(takewhile(lambda kind: kind not in unfinished, earlier.kinds))
    steps = [step for step in earlier.steps if type(step) in kept]
    plan = Plan(earlier.inputs, earlier.store, earlier.read_steps, steps, kept)
    rest = list(kinds().values())[len(kept) :]
    for place, kind in enumerate(rest):
        if (ready := plan.next_steps()) and turn(type(ready[0])) < min(map(turn, rest[place:])):
            break
        plan = _with_kind(plan, kind)
    return plan


def _with_kind(plan: Plan, kind: type[Step]) -> Plan:
    kind.plan(plan)
    plan.kinds.append(kind)
    return replace(plan, inputs=kind.inputs_after(plan))
