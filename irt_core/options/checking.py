"""Checks of an option's value, which refuse in the same words wherever the option belongs."""

from collections.abc import Collection
from math import inf
from numbers import Real
from typing import Any

from irt_core._base.errors import IrtError


def is_number(value: object) -> bool:
    """Infinity is one; NaN, true and false are none."""
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def is_finite(value: Any) -> bool:
    return is_number(value) and abs(value) < inf


def choice(key: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        shown = f'"{value}"' if isinstance(value, str) else repr(value)
        raise IrtError(f"{key} = {shown} is unknown. Use one of {', '.join(allowed)}.")
    return value


def whole(key: str, value: Any, least: int, most: float = inf) -> int:
    if not is_finite(value) or value % 1 or not least <= value <= most:
        bounds = f"of at least {least}" if most == inf else f"from {least} to {most}"
        shown = value if is_number(value) else repr(value)
        raise IrtError(f"{key} = {shown} is not allowed. Give a whole number {bounds}.")
    return int(value)


def numbers(key: str, value: Any, above: float) -> tuple[float, ...]:
    """One finite number or several, each above a limit."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if isinstance(values, list | tuple) else [values]
    if not values or not all(is_finite(entry) and entry > above for entry in values):
        raise IrtError(f"{key} must be a number above {above:g}, or a list of such, not {value!r}.")
    return tuple(float(entry) for entry in values)


def item_names(key: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in names):
        raise IrtError(f"{key} must be a list of item names, not {names!r}.")
    return tuple(sorted(set(names)))
