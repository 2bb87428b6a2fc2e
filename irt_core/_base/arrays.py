"""Array types, and the base of every frozen result."""

from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
ScoreArray = NDArray[np.int8]


class Frozen:
    """Makes a frozen dataclass's arrays read-only, which freezing alone does not."""

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray) and value.flags.writeable:
                # A view, so that the caller's own array stays writable.
                view = value.view()
                view.flags.writeable = False
                object.__setattr__(self, field.name, view)
