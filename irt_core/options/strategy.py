"""The options of a calibration strategy."""

from dataclasses import dataclass
from math import inf
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from irt_core._base.errors import IrtError
from irt_core.options.conventions import Conventions
from irt_core.options.fit import FitOptions, StrategyName
from irt_core.options.penalty import PenaltyOptions
from irt_core.options.validation import ItemNames, Positive, checked, expecting, refuse_unknown, refuse_unused

# JSON has no infinity, so resolved settings hold it as text.
_Slope = Annotated[
    float,
    Field(strict=True, ge=-inf),
    BeforeValidator(lambda value: float(value) if value in ("inf", "-inf") else value),
    expecting("a number"),
]
STRATEGY_KEYS = ("min_slope", "exclude", "free_items", "D", *PenaltyOptions.keys())


@dataclass(frozen=True)
class Strategy:
    """How the cycles are calibrated, and which items may tie them. Build it with `of`."""

    calibration: StrategyName
    min_slope: float  # an item with a lower slope in a cycle does not link there
    exclude: tuple[str, ...]  # items that are calibrated in each cycle apart, and never link
    free_items: tuple[str, ...]  # partial invariance: a common slope, and an intercept for each cycle
    frees_slopes: bool  # whether an item that is flagged for drift loses its common slope too
    bank: bool
    penalty: PenaltyOptions | None
    D: float | None = None  # the metric of the bank's slopes, where the user states it

    @staticmethod
    def keys(calibration: str) -> tuple[str, ...]:
        """The options that this calibration takes."""
        penalty = PenaltyOptions.keys() if calibration == "regularized" else ()
        return ("min_slope", "exclude", "free_items", "D", *penalty)

    @classmethod
    def of(cls, calibration: str, conventions: str, *, bank: bool = False, **keys: Any) -> "Strategy":
        name = checked("calibration", calibration, StrategyName)
        refuse_unknown(keys, ("calibration", *FitOptions.keys(), *STRATEGY_KEYS))
        if bank and name != "fixed":
            raise IrtError('An item bank needs calibration = "fixed".')
        stated = {key: value for key, value in keys.items() if value is not None}
        rules, context = Conventions.named(conventions), f'under calibration = "{name}"'
        default_slope = -inf if rules.no_slope_screen else 0.3
        min_slope = checked("min_slope", stated.pop("min_slope", default_slope), _Slope)
        exclude, free = (checked(key, stated.pop(key, ()), ItemNames) for key in ("exclude", "free_items"))
        if free and name != "concurrent":
            refuse_unused(["free_items"], context)
        metric = checked("D", stated.pop("D", None), Positive | None)
        if metric is not None and not bank:
            refuse_unused(["D"], "without a bank")
        if name != "regularized":
            refuse_unused(stated, context)
        penalty = PenaltyOptions.of(**stated) if name == "regularized" else None
        return cls(name, min_slope, exclude, free, not rules.freed_items_keep_slope, bank, penalty, metric)
