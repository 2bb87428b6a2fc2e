"""The options of a calibration strategy."""

from dataclasses import dataclass
from math import inf
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice, is_number, item_names
from irt_core.options.conventions import Conventions
from irt_core.options.fit import STRATEGIES
from irt_core.options.penalty import PenaltyOptions


@dataclass(frozen=True)
class Strategy:
    calibration: str
    min_slope: float  # an item with a lower slope in a group does not link there
    exclude: tuple[str, ...]  # items that are calibrated in each group apart, and never link
    free_items: tuple[str, ...]  # partial invariance: a common slope, and an intercept for each group
    frees_slopes: bool  # whether an item that is flagged for drift loses its common slope too
    bank: bool
    penalty: PenaltyOptions | None

    @staticmethod
    def keys(calibration: str) -> tuple[str, ...]:
        own = {"concurrent": ("free_items",), "regularized": PenaltyOptions.keys()}
        return ("min_slope", "exclude", *own.get(calibration, ()))

    @classmethod
    def of(cls, calibration: str, conventions: str, *, bank: bool = False, **keys: Any) -> "Strategy":
        choice("calibration", calibration, STRATEGIES)
        keys = {key: value for key, value in keys.items() if value is not None}
        for key in sorted(keys.keys() - set(cls.keys(calibration))):
            raise IrtError(f'{key} is not an option of calibration = "{calibration}". Remove it.')
        if bank and calibration != "fixed":
            raise IrtError('An item bank needs calibration = "fixed".')
        rules = Conventions.named(conventions)
        min_slope = keys.pop("min_slope", -inf if rules.no_slope_screen else 0.3)
        if not is_number(min_slope):
            raise IrtError(f"min_slope must be a number, not {min_slope!r}.")
        exclude, free = (item_names(key, keys.pop(key, ())) for key in ("exclude", "free_items"))
        penalty = PenaltyOptions.of(conventions=conventions, **keys) if calibration == "regularized" else None
        return cls(
            calibration, float(min_slope), exclude, free, not rules.freed_items_keep_slope, bank, penalty
        )
