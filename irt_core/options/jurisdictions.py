"""The options of an analysis of several jurisdictions, and the averages over them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator

from irt_core._base.errors import IrtError
from irt_core.options.validation import Options, Text, expecting, listed, sorted_set, suggestion

K = TypeVar("K")
T = TypeVar("T")

JurisdictionNames = Annotated[
    tuple[Text, ...], AfterValidator(sorted_set), expecting("a list of jurisdictions")
]


@dataclass(frozen=True)
class JurisdictionOptions(Options):
    unique: Literal["auto", "rmsd", "none"] = "auto"  # the search for items' own parameters in a jurisdiction
    placed: JurisdictionNames = ()  # put on the scale, and kept out of the calibration

    @classmethod
    def of(cls, **keys: Any) -> "JurisdictionOptions":
        return cls(**cls.validated(keys))


@dataclass(frozen=True)
class Average(Options):
    members: JurisdictionNames = ()  # by default those that the reference cycle's calibration has
    weights: Literal["equal", "population"] = "equal"

    @classmethod
    def of(cls, **keys: Any) -> "Average":
        return cls(**cls.validated(keys))


def calibrated_members(
    cycles: Mapping[str, Mapping[K, T]], placed: Collection[K], bridges: Mapping[str, str]
) -> dict[str, dict[K, T]]:
    """Those of each cycle's jurisdictions that enter its calibration.

    A bridge has the same ones as the cycle that it is equivalent to, so that both pools are one population.
    """
    calibrated: dict[str, dict[K, T]] = {}
    for cycle, members in cycles.items():
        names = calibrated.get(bridges.get(cycle, ""), [name for name in members if name not in placed])
        if lacking := [name for name in names if name not in members]:
            raise IrtError(
                f'The bridge "{cycle}" lacks {lacking[0]}, which is calibrated in "{bridges[cycle]}". '
                "Name the jurisdictions without a bridge sample under `placed`."
            )
        if not names:
            raise IrtError(
                f'Every jurisdiction of "{cycle}" is placed or late, so none is left to calibrate it. '
                "Take one out of `placed`."
            )
        calibrated[cycle] = {name: members[name] for name in names}
    return calibrated


def name_faults(
    named: Mapping[str, Iterable[str]], averages: Iterable[str], known: Sequence[str]
) -> Iterator[tuple[str | None, str, str]]:
    """The place, rule and remedy of each name that is no jurisdiction, and of each average's that is one."""
    for place, names in named.items():
        for name in dict.fromkeys(name for name in names if name not in known):
            rule = f'{place} names "{name}", which is no jurisdiction of any cycle'
            yield place, rule, f"{suggestion(name, known)}Name only {listed(known, 8)}."
    for name in (name for name in averages if name in (*known, "all")):
        yield None, f"the name of the average {name} is taken", "Give it another."
