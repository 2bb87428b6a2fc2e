"""Each person's likelihood in each dimension, tabulated once. No later step of a draw sees an item."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from irt_core._base.arrays import BoolArray, FloatArray, Frozen, IntArray
from irt_core._base.threads import in_threads, slices
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses, row_hashes
from irt_core.engine.posterior import person_likelihoods

PILOT_PERSONS = 400  # enough to place the grid
REACH = 6.0  # of the grid, in SDs of the population
WIDEST_SPACING = 0.25
MOST_NODES = 161
CHUNK = 20_000  # persons whom a thread takes at once


@dataclass(frozen=True, eq=False)
class Dimension(Frozen):
    """A domain or subscale: all of a cycle's persons, with the items that measure it."""

    name: str
    responses: Responses  # by the rules for scoring
    parameters: ItemParameters  # of that cycle alone

    def of_items(self, name: str, items: Collection[str]) -> "Dimension":
        """The part of it that these items measure."""
        responses, parameters = self.responses, self.parameters
        columns = [i for i, item in enumerate(responses.items) if item in items]
        kept = [i for i, item in enumerate(parameters.items) if item in items]
        return Dimension(
            name,
            responses.take(items=np.array(columns, np.int64)),
            ItemParameters.from_stacked(
                parameters.groups, [parameters.items[i] for i in kept], parameters.stacked[:, kept]
            ),
        )


@dataclass(frozen=True, eq=False)
class Likelihoods(Frozen):
    """On one grid in standard units: ability in dimension d is centre[d] + unit[d] * node."""

    nodes: FloatArray  # (n_nodes,), equally spaced
    centre: FloatArray  # (n_dimensions,): about the population's mean
    unit: FloatArray  # (n_dimensions,): about its SD
    table: NDArray[np.float32]  # (n_rows, n_nodes), positive, with a maximum of 1 in each row
    rows: IntArray  # (n_persons, n_dimensions): rows of `table`; −1 for no response in the dimension
    checksums: NDArray[np.uint64]  # (n_persons,): equal for equal answers to equally named items


def tabulate_likelihoods(
    dimensions: Sequence[Dimension], answered: BoolArray, persons: IntArray, threads: int = 1
) -> Likelihoods:
    """For the `persons` in these rows of the responses. `answered` is (n_dimensions, len(persons))."""
    rows = np.where(answered, np.cumsum(answered).reshape(answered.shape) - 1, -1)
    takers = [persons[mask] for mask in answered]
    checksums = [_checksums(dimension.responses) for dimension in dimensions]
    # A pilot sample that does not depend on the order of the persons.
    pilots = [
        members[np.argsort(checksum[members])[:: max(len(members) // PILOT_PERSONS, 1)]]
        for members, checksum in zip(takers, checksums, strict=True)
    ]
    centre, unit, sharpest = np.transpose(list(map(_locate_population, dimensions, pilots)))
    n_nodes = min(int(2 * REACH / min(sharpest.min(), WIDEST_SPACING)) + 1, MOST_NODES)
    nodes = np.linspace(-REACH, REACH, n_nodes)
    table = np.empty((answered.sum(), n_nodes), np.float32)

    def fill(piece: tuple[int, slice]) -> None:
        d, chunk = piece
        first = answered[:d].sum()
        table[first + chunk.start : first + chunk.stop] = _likelihoods(
            dimensions[d], takers[d][chunk], centre[d] + unit[d] * nodes
        )

    pieces = [(d, chunk) for d, members in enumerate(takers) for chunk in slices(len(members), CHUNK)]
    in_threads(fill, pieces, threads)
    checksum = np.asarray(np.sum(checksums, axis=0, dtype=np.uint64))[persons]
    return Likelihoods(nodes, centre, unit, table, np.ascontiguousarray(rows.T), checksum)


def _likelihoods(dimension: Dimension, persons: IntArray, nodes: FloatArray) -> NDArray[np.float32]:
    responses, parameters = dimension.responses.take(persons), dimension.parameters
    table = person_likelihoods(responses, parameters, parameters.groups[0], nodes)
    return np.maximum(table, np.exp(-80), out=table).astype(np.float32)


def _locate_population(dimension: Dimension, pilot: IntArray) -> tuple[float, float, float]:
    """The population's rough mean and SD, by EM steps, and the SD of its sharpest posteriors in that unit."""
    # The scale may be a bank's or another cycle's, so the search starts from the items.
    origin = float(np.nanmedian(dimension.parameters.b))
    unit = 1 / float(np.nanmedian(abs(dimension.parameters.a)))
    nodes = np.linspace(-2 * REACH, 2 * REACH, 161)
    table = _likelihoods(dimension, pilot, origin + unit * nodes).astype(float)
    powers = nodes[:, None] ** np.arange(3)
    mean, sd = 0.0, 1.0
    for _ in range(12):
        sums = table @ (powers * np.exp(-0.5 * ((nodes - mean) / sd) ** 2)[:, None])
        first, second = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
        mean, sd = first.mean(), max(np.sqrt(second.mean() - first.mean() ** 2), 0.2)
    sharpest = np.sqrt(max(np.quantile(second - first**2, 0.05), 1e-6))
    return origin + unit * mean, unit * sd, sharpest / sd


def _checksums(responses: Responses) -> NDArray[np.uint64]:
    names = np.array([crc32(item.encode()) for item in responses.items], np.uint64)
    # The checksums of similar names are linearly related; their squares are not.
    return row_hashes(responses.scores, (names * names).view(np.int64))
