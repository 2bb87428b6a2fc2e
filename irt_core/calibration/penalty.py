"""The options of regularised calibration."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class PenaltyOptions:
    penalty: str = "sbic"
    eps: tuple[float, ...] = (0.001,)

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    @classmethod
    def of(cls, *, conventions: str, **keys: Any) -> "PenaltyOptions":
        return cls(**keys)
