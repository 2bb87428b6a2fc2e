"""What a strategy returns, whether it links or constrains: the cycles placed on one scale by common items."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from irt_core.data.parameters import ItemParameters
    from irt_core.linking.link import Link
    from irt_core.trend.result import TrendErrors


@dataclass(frozen=True, eq=False)
class PlacedCycles:
    parameters: "ItemParameters"
    standard_errors: FloatArray  # like `parameters.stacked`
    in_link: BoolArray  # (n_cycles, n_items)
    links_back: BoolArray  # (n_cycles, n_items): tied to an earlier cycle or the bank
    maps: FloatArray  # (2, n_cycles): intercept and slope from each calibration's scale to the trend's
    population: FloatArray  # (2, n_cycles): mean and SD on the calibration's scale
    errors: "TrendErrors"
    items: pl.DataFrame
    calibrations: pl.DataFrame
    link: "Link | None"


def standardised(
    maps: np.ndarray, population: np.ndarray, reference: int, unit: float | None = None
) -> np.ndarray:
    """Turn (2, n_cycles) maps onto any common scale into maps that give the reference mean 0 and SD 1.

    A given `unit` stands for the reference cycle's SD, as a constant without error.
    """
    (intercept, slope), (mean, sd) = maps, population
    origin = intercept[reference] + slope[reference] * mean[reference]
    return np.array([intercept - origin, slope]) / (
        slope[reference] * sd[reference] if unit is None else unit
    )


def mapped_moments(maps: np.ndarray, population: np.ndarray) -> np.ndarray:
    """(2 n_cycles,): the cycles' means, then their SDs, after each cycle's linear map."""
    return np.concatenate([maps[0] + maps[1] * population[0], maps[1] * population[1]])
