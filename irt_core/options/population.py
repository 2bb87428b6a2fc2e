"""The settings of population results: a study's [population] table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import is_number, whole

KINDS = ("mean", "sd", "percentiles", "levels")


@dataclass(frozen=True)
class PopulationOptions:
    plausible_values: int = 10
    seed: int = 0
    percentiles: tuple[float, ...] = (10.0, 25.0, 50.0, 75.0, 90.0)
    min_persons: int = 30
    min_schools: int = 5
    gaps: tuple[str, ...] = ("mean",)  # the kinds of statistic that are compared between groups
    # (grouping, the group that its others are compared with). Other groupings compare every pair.
    versus: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, **keys: Any) -> "PopulationOptions":
        """Check the keys, and fill in the defaults."""
        known = [field.name for field in fields(cls)]
        for key in keys:
            if key not in known:
                raise IrtError(f'The population option "{key}" is unknown. Use {", ".join(known)}.')
        given = cls().settings() | keys
        return cls(
            plausible_values=whole("plausible_values", given["plausible_values"], least=2),
            seed=whole("seed", given["seed"], least=0),
            percentiles=_percentiles(given["percentiles"]),
            min_persons=whole("min_persons", given["min_persons"], least=0),
            min_schools=whole("min_schools", given["min_schools"], least=0),
            gaps=_gaps(given["gaps"]),
            versus=_versus(given["versus"]),
        )

    def settings(self) -> dict[str, Any]:
        """Every option as JSON can hold it, and as `of` takes it."""
        lists = {"percentiles": list(self.percentiles), "gaps": list(self.gaps)}
        return asdict(self) | lists | {"versus": dict(self.versus)}


def _percentiles(values: Any) -> tuple[float, ...]:
    if not isinstance(values, list | tuple) or not all(
        is_number(value) and 1 <= value <= 99 for value in values
    ):
        raise IrtError(f"percentiles = {values!r} is not allowed. List numbers from 1 to 99, as in [10, 90].")
    return tuple(sorted({float(value) for value in values}))


def _gaps(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list | tuple) or any(value not in KINDS for value in values):
        raise IrtError(f"gaps = {values!r} is not allowed. List any of {', '.join(KINDS)}.")
    return tuple(kind for kind in KINDS if kind in values)


def _versus(values: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(values, Mapping) or not all(isinstance(group, str | int) for group in values.values()):
        raise IrtError(f'versus = {values!r} is not allowed. Name one group, as in {{ region = "north" }}.')
    return tuple(sorted((str(grouping), str(group)) for grouping, group in values.items()))
