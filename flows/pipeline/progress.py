"""The share of an update that is done."""

from collections import Counter
from collections.abc import Sequence

from trendlink.flows.pipeline.plan import Plan, turn
from trendlink.flows.pipeline.step import Step

PUBLISHING = 5  # its effort, beside those of the kinds of step


class Progress:
    """Each kind with missing steps counts with its `effort`, since the number of its steps is known late."""

    def __init__(self, plan: Plan) -> None:
        self._kinds = {type(step) for step in plan.steps if not step.record}
        self._finished, self._missing = Counter[type[Step]](), Counter[type[Step]]()
        self._turn, self._shown = (False, 0), 0

    def begin(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Note the steps whose turn it is. The kinds before them are done, or were found stored."""
        self._turn = turn(type(steps[0]))
        missing = {step.id or step: type(step) for step in plan.steps if not step.record}
        self._finished, self._missing = Counter(), Counter(missing.values())

    def finish(self, steps: Sequence[Step]) -> None:
        self._finished.update(map(type, steps))

    def __str__(self) -> str:
        done = sum(
            kind.effort * (turn(kind) < self._turn or self._finished[kind] / max(self._missing[kind], 1))
            for kind in self._kinds
        )
        total = PUBLISHING + sum(kind.effort for kind in self._kinds)
        self._shown = max(self._shown, int(100 * done / total))
        return f"{self._shown}% done"
