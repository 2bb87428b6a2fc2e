"""The steps behind a version.

A step's id rests on the content of its inputs, and not on the steps that made them. So a change that leaves a
cycle's scores or item parameters as they were stops there, and a step has no id until its inputs exist.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar, cast

from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.pipeline.step import Key, Step
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import some

S = TypeVar("S", bound=Step)
T = TypeVar("T")
# The stored ids of the steps that read data, by kind and cycle.
ReadSteps = Mapping[tuple[str, str | None], str]


@cache
def depth(kind: type[Step]) -> int:
    """The longest chain of kinds that precede this one. Kinds of one depth run side by side."""
    return max((depth(earlier) + 1 for earlier in kind.follows), default=0)


def turn(kind: type[Step]) -> tuple[bool, int]:
    """The order in which kinds run. All input is checked before anything is fitted."""
    return not kind.checks_input, depth(kind)


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: Inputs
    store: Store
    read_steps: ReadSteps | None = None  # given where the data files are not to be opened
    # One that analyses share is listed for each, under one id.
    steps: list[Step] = field(default_factory=list)
    kinds: list[type[Step]] = field(default_factory=list)  # those that have been planned
    # By kind, by the names of some fields of a key, and by their values. It keeps planning linear.
    _index: dict[type[Step], dict[tuple[str, ...], dict[Any, list[Any]]]] = field(default_factory=dict)

    _derived: dict[Callable[["Plan"], Any], Any] = field(default_factory=dict)

    def once(self, derive: Callable[["Plan"], T]) -> T:
        """What follows from kinds that are planned already, shared by all the later ones that ask."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast(T, self._derived[derive])

    def add(self, step: S) -> S:
        """List the step, with its id and its record where it has them."""
        if step.reads_data and self.read_steps is not None:
            if (step_id := self.read_steps.get((step.kind, step.key.cycle))) is None:
                return step
        else:
            step_id = self._id_of(step)
        self._index.pop(type(step), None)
        self.steps.append(
            step := replace(step, id=step_id, record=self.store.record(step_id) if step_id else None)
        )
        return step

    def of(self, kind: type[S], **key: str | None) -> list[S]:
        """The steps of a kind, with these fields of their key."""
        of_kind, names = self._index.setdefault(kind, {}), tuple(key)
        if names not in of_kind:
            of_kind[names] = {}
            for step in (step for step in self.steps if isinstance(step, kind)):
                of_kind[names].setdefault(tuple(getattr(step.key, name) for name in names), []).append(step)
        return list(of_kind[names].get(tuple(key.values()), ()))

    def at(self, kind: type[S], key: Key) -> S:
        """The one step of a kind with this key."""
        (step,) = self.of(kind, **key._asdict())
        return step

    @property
    def is_done(self) -> bool:
        return all(step.record for step in self.steps)

    @property
    def fingerprint(self) -> str:
        """A keyed hash of all steps. A plan with the fingerprint of the newest version has nothing new."""
        return self.store.keyed([self.inputs.study.name, [[*step.key, step.id] for step in self.steps]])[:32]

    def next_steps(self) -> list[Step]:
        """The missing steps whose turn it is."""
        ready: dict[str, Step] = {}
        for step in self.steps:
            if step.id and not step.record:
                ready.setdefault(step.id, step)
        least = min((turn(type(step)) for step in ready.values()), default=None)
        return [step for step in ready.values() if turn(type(step)) == least]

    def __str__(self) -> str:
        lines, later = [], "to follow"
        if any(step.record for step in self.steps):
            later += ", unless their inputs turn out as before"
        for kind in dict.fromkeys(type(step) for step in self.steps):
            steps = self.of(kind)
            missing = {step.id: step for step in steps if step.id and not step.record}
            names = (str(Key(None, step.key.domain, step.key.cycle)) for step in missing.values())
            named = some(dict.fromkeys(name for name in names if name))
            counts = {
                "stored": len({step.id for step in steps if step.record}),
                f"to compute ({named})" if named else "to compute": len(missing),
                later: sum(step.id is None for step in steps),
            }
            lines.append(
                f"  {kind.kind:<16} " + ", ".join(f"{n} {state}" for state, n in counts.items() if n)
            )
        return "\n".join(lines)

    def _id_of(self, step: Step) -> str | None:
        refs = step.inputs()
        if any(ref.digest is None for ref in refs.values()):
            return None
        digests = {place: ref.digest for place, ref in refs.items() if ref.part}
        hashes = [self.inputs.files[name].hash for name in step.files]
        method = [step.kind, step.version, self.inputs.recomputation]
        return self.store.keyed([method, step.settings, step.private_settings, digests, hashes])[:32]
