"""What every kind of step has. A kind is a subclass of `Step`, in a file of its own in steps/."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

from trendlink.flows.warehouse.store import OpenStep, StepRecord, Store
from trendlink.schemas.items import ONE_DOMAIN

if TYPE_CHECKING:
    from trendlink.flows.pipeline.inputs import Inputs
    from trendlink.flows.pipeline.plan import Plan

T = TypeVar("T")


class Key(NamedTuple):
    """What a step is for. None stands for all."""

    analysis: str | None = None
    domain: str | None = None
    cycle: str | None = None
    jurisdiction: str | None = None

    def __str__(self) -> str:
        words = [None if self.domain == ONE_DOMAIN else self.domain, self.cycle, self.jurisdiction]
        return " ".join(filter(None, [*words, self.analysis and f"({self.analysis})"]))


@dataclass(frozen=True)
class Ref:
    """A part of another step's result or, without a part, only the facts in its record."""

    step_id: str | None
    part: str | None
    digest: str | None  # of the part's content; None until that step is finished


@dataclass(frozen=True, eq=False)
class StepOutput:
    parts: Mapping[str, Any]  # stored apart, so that a later step rests only on those that it loads
    facts: dict[str, Any] = field(default_factory=dict)  # JSON: the little that planning needs of the result


@dataclass(frozen=True, eq=False)
class Job:
    """What a running step has to hand."""

    store: Store
    threads: int  # they share the step's work, and change no figure
    checked: set[str] = field(default_factory=set)  # the stored steps that were found intact
    recent: dict[Callable[..., Any], tuple[Any, Any]] = field(default_factory=dict)  # see `reused`

    def load(self, ref: Ref) -> Any:
        assert ref.part is not None
        return self._opened(self._intact(ref)).load(ref.part)

    def cycle_file(self, ref: Ref) -> Path:
        """The stored cycle of the step that has this part."""
        return self.store.cycle_file(self._intact(ref))

    def reused(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function, or share the result of the same call by the step before this one in its batch."""
        if function not in self.recent or self.recent[function][0] != arguments:
            self.recent[function] = arguments, function(*arguments)
        return cast(T, self.recent[function][1])

    @cached_property
    def _opened(self) -> Callable[[str], OpenStep]:
        """A calibration has a part for each jurisdiction, and takes longer to open than one does to load."""
        return lru_cache(maxsize=16)(self.store.opened)

    def _intact(self, ref: Ref) -> str:
        assert ref.step_id is not None
        if ref.step_id not in self.checked:
            self.store.check(ref.step_id)
            self.checked.add(ref.step_id)
        return ref.step_id


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Step(ABC):
    """One computation. Its id is a keyed hash of its kind, version, settings, files and inputs' content.

    Its inputs are the `Ref`s in its fields, also those inside mappings and tuples. Whatever else can move its
    result must show in `settings` or `private_settings`. Planning imports every kind, so a kind imports
    numerical code only inside `run`.
    """

    kind: ClassVar[str]
    # Raise it when the same inputs and settings can give another result. The golden tests check that.
    version: ClassVar[int]
    follows: ClassVar[tuple[type["Step"], ...]] = ()  # the kinds that are planned and run before it
    tables: ClassVar[tuple[str, ...]] = ()  # the parts of its result that are published, named as their views
    replaces_tables: ClassVar[bool] = False  # whether they replace those of an earlier step with its key
    reads_data: ClassVar[bool] = False  # whether it opens a cycle's files, which `verify` does not have
    checks_input: ClassVar[bool] = False  # refused input leaves no step of such a kind behind
    effort: ClassVar[int] = (
        1  # of all its steps, roughly in percent of a large update; it weights the progress
    )
    without_inputs: ClassVar[tuple[str, ...]] = ()  # large fields that need not be searched for `Ref`s

    key: Key
    files: tuple[str, ...] = ()  # the input files that it reads, as the study names them
    after: tuple[Ref, ...] = ()  # the steps whose facts have gone into its settings
    # `Plan.add` fills these in.
    id: str | None = None  # None while an input is missing
    record: StepRecord | None = None  # None until it is finished

    @classmethod
    @abstractmethod
    def plan(cls, plan: "Plan") -> None:
        """Add the steps of this kind to a plan that has those of the kinds that it follows."""

    @classmethod
    def inputs_after(cls, plan: "Plan") -> "Inputs":
        """The inputs from which the later kinds are planned."""
        return plan.inputs

    @abstractmethod
    def run(self, job: Job) -> StepOutput:
        """Load the inputs, and compute."""

    @property
    def settings(self) -> dict[str, Any]:
        """As JSON can hold them, with the defaults filled in. They are published in `lineage`."""
        return {}

    @property
    def private_settings(self) -> Any:
        """Those that could give an answer key away. They enter only the id."""
        return None

    @property
    def label(self) -> str:
        return f"{self.kind} {self.key}".strip()

    @property
    def cycle(self) -> str:
        assert self.key.cycle is not None
        return self.key.cycle

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.facts if self.record else {}

    @property
    def parents(self) -> tuple[str, ...]:
        """The ids of the steps that it builds on."""
        return tuple(dict.fromkeys(ref.step_id for ref in self.inputs().values() if ref.step_id))

    def inputs(self) -> dict[str, Ref]:
        """By their place among the fields."""
        names = (each.name for each in fields(self) if each.name not in self.without_inputs)
        return dict(_refs("", {name: getattr(self, name) for name in names}))

    def ref(self, part: str | None = None) -> Ref:
        if self.record is None:
            return Ref(self.id, part, None)
        return Ref(self.id, part, self.record.digests[part] if part else "")


def part_name(*names: str | None) -> str:
    """That of a part which a step has for each domain, cycle or jurisdiction."""
    return ":".join(name for name in names if name is not None)


def kinds_behind(kind: type[Step]) -> set[str]:
    """The names of this kind and of all that it follows."""
    return {kind.kind}.union(*map(kinds_behind, kind.follows))


def _refs(place: str, value: Any) -> Iterator[tuple[str, Ref]]:
    if isinstance(value, Ref):
        yield place, value
    elif isinstance(value, dict | tuple):
        for name, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _refs(f"{place}/{name}", entry)
