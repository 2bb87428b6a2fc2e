"""The options of regularised calibration."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from irt_core._base.errors import IrtError
from irt_core.options.validation import Number, Options, Positives, as_list, expecting, refuse_unused

_DESCENDING = AfterValidator(lambda values: tuple(sorted(set(values), reverse=True)))
_Path = Annotated[Positives, _DESCENDING]
_ScadShapes = Annotated[
    tuple[Annotated[Number, Field(gt=2)], ...],
    Field(min_length=1),
    BeforeValidator(as_list),
    _DESCENDING,
    expecting("a number above 2, or a list of such"),
]
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sbic": {"eps": (0.001,)},
    "scad": {"lam": None, "scad_a": (3.7,), "criterion": "bic", "search": "global"},
    "lasso": {"lam": None, "criterion": "bic"},
}


@dataclass(frozen=True)
class PenaltyOptions(Options):
    """Where several values are given, each is fitted and one chosen. None stands for "does not apply"."""

    penalty: Literal["sbic", "scad", "lasso"] = "sbic"
    eps: _Path | None = None
    lam: _Path | None = None  # None under SCAD or the lasso: a path that suits the data
    scad_a: _ScadShapes | None = None
    criterion: Literal["bic", "aic"] | None = None
    # "local" starts from the unpenalised fit, and stays at the nearest maximum
    search: Literal["global", "local"] | None = None

    @classmethod
    def of(cls, **keys: Any) -> "PenaltyOptions":
        stated = cls.validated(keys)
        penalty = stated.pop("penalty", cls.penalty)
        refuse_unused(stated.keys() - _DEFAULTS[penalty].keys(), f'under penalty = "{penalty}"')
        resolved = _DEFAULTS[penalty] | stated
        if len(resolved.get("lam") or ()) == 1 and len(resolved.get("scad_a", ())) <= 1:
            if "criterion" in stated:
                raise IrtError("With one value of lam, criterion has nothing to choose. Remove one of them.")
            resolved["criterion"] = None
        return cls(penalty, **resolved)
