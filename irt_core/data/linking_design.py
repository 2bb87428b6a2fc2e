"""`linking_design`: which groups share which items."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from irt_core._base.arrays import BoolArray
from irt_core._base.display import Result
from irt_core.data.frames import ByGroup, to_samples


@dataclass(frozen=True, eq=False, repr=False)
class LinkingDesign(Result):
    groups: tuple[str, ...]
    items: tuple[str, ...]  # sorted by name
    matrix: BoolArray  # (n_items, n_groups): whether anybody in the group answered the item

    @property
    def successive_common(self) -> tuple[int, ...]:
        return tuple((self.matrix[:, :-1] & self.matrix[:, 1:]).sum(axis=0).tolist())

    @property
    def table(self) -> pl.DataFrame:
        """One row for each pair of groups, with the number of items that they share."""
        shared = self.matrix.T.astype(int) @ self.matrix
        rows = [
            (self.groups[g], self.groups[h], shared[g, h])
            for g, h in np.transpose(np.triu_indices_from(shared, 1))
        ]
        schema = pl.Schema({"from_group": pl.String, "to_group": pl.String, "n_common": pl.Int64})
        return pl.DataFrame(rows, schema, orient="row")


def linking_design(data: ByGroup) -> LinkingDesign:
    """The items-by-groups incidence matrix of responses as `calibrate` takes them."""
    answered = {}
    for name, sample in to_samples(data).items():
        responses = sample.responses
        answered[name] = set(np.array(responses.items)[responses.scores.max(axis=0) >= 0].tolist())
    items = sorted(set().union(*answered.values()))
    matrix = np.array([[item in seen for seen in answered.values()] for item in items], bool)
    return LinkingDesign(tuple(answered), tuple(items), matrix.reshape(len(items), len(answered)))
