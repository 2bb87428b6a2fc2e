"""The trend's scale, on which the reference group has mean 0 and SD 1."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray, FloatArray
from irt_core.data.parameters import ItemParameters
from irt_core.linking.link import Link
from irt_core.trend.result import TrendErrors


@dataclass(frozen=True, eq=False)
class Scaled:
    """What a strategy hands over, whether it links or constrains."""

    parameters: ItemParameters
    standard_errors: FloatArray  # like `parameters.stacked`
    in_link: BoolArray  # (n_groups, n_items)
    links_back: BoolArray  # (n_groups, n_items): tied to an earlier group or the bank
    maps: FloatArray  # (2, n_groups): shift and stretch from each calibration's scale to the trend's
    population: FloatArray  # (2, n_groups): mean and SD on the calibration's scale
    errors: TrendErrors
    units: tuple[str, ...]
    unit_shifts: FloatArray  # (n_units, 2 n_groups): how the means and SDs move without each unit
    items: pl.DataFrame
    calibrations: pl.DataFrame
    link: Link | None


def rebased(
    maps: np.ndarray, population: np.ndarray, reference: int, unit: float | None = None
) -> np.ndarray:
    """Turn (2, n_groups) maps onto any common scale into maps onto the trend's.

    A given `unit` stands for the reference group's SD, and does not vary with it.
    """
    (shift, stretch), (mean, sd) = maps, population
    origin = shift[reference] + stretch[reference] * mean[reference]
    return np.array([shift - origin, stretch]) / (
        stretch[reference] * sd[reference] if unit is None else unit
    )


def figures(maps: np.ndarray, population: np.ndarray) -> np.ndarray:
    """The groups' means, then their SDs."""
    return np.concatenate([maps[0] + maps[1] * population[0], maps[1] * population[1]])
