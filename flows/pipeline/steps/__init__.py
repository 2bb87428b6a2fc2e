"""The kinds of step, one in each file of this folder."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.plan import Plan, ReadSteps, depth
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
        kind.plan(plan)
        # The other kinds that store a delivery's data come before this one.
        if kind.kind == "score" and inputs.earlier:
            plan = replace(plan, inputs=inputs.earlier.settled(plan))
    return plan
