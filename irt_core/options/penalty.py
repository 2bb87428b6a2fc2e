"""The options of regularised calibration."""

from dataclasses import dataclass, fields
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice, numbers

_APPLY = {"sbic": ("eps",), "scad": ("lam", "scad_a", "criterion", "search"), "lasso": ("lam", "criterion")}


@dataclass(frozen=True)
class PenaltyOptions:
    """Where several values are given, each is fitted and one chosen. None stands for "does not apply"."""

    penalty: str = "sbic"
    eps: tuple[float, ...] | None = None
    lam: tuple[float, ...] | None = None  # None under SCAD or the lasso: a path that suits the data
    scad_a: tuple[float, ...] | None = None
    criterion: str | None = None
    search: str | None = None  # "local" climbs from the unpenalised fit, and stays at the nearest maximum

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    @classmethod
    def of(cls, *, conventions: str = "trendlink", **keys: Any) -> "PenaltyOptions":
        keys = {key: value for key, value in keys.items() if value is not None}
        penalty = choice("penalty", keys.pop("penalty", "sbic"), tuple(_APPLY))
        for key in sorted(keys.keys() - set(_APPLY[penalty])):
            raise IrtError(
                f'{key} is not an option of penalty = "{penalty}", which takes {", ".join(_APPLY[penalty])}.'
            )

        def descending(key: str, above: float, default: float | None = None) -> tuple[float, ...]:
            return tuple(sorted(set(numbers(key, keys.get(key, default), above)), reverse=True))

        if penalty == "sbic":
            return cls(penalty, eps=descending("eps", 0, 0.001))
        lam = descending("lam", 0) if "lam" in keys else None
        scad_a = descending("scad_a", 2, 3.7) if penalty == "scad" else None
        search = choice("search", keys.get("search", "global"), ("global", "local")) if scad_a else None
        criterion: str | None = choice("criterion", keys.get("criterion", "bic"), ("bic", "aic"))
        if lam is not None and len(lam) == 1 and len(scad_a or ()) <= 1:
            if "criterion" in keys:
                raise IrtError("With one value of lam, criterion has nothing to choose. Remove one of them.")
            criterion = None
        return cls(penalty, None, lam, scad_a, criterion, search)
