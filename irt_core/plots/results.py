"""The chart behind `Link.plot()`, whose table the link does not hold."""

from typing import Literal

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from irt_core.linking.link import Link
from irt_core.options.validation import checked
from irt_core.plots import items
from irt_core.plots.tables import successive


def plot_link(link: Link, pars: str) -> Figure:
    checked("pars", pars, Literal["b", "a"])
    parameters = link.parameters
    g, i = np.nonzero(parameters.present)
    table = pl.DataFrame(
        {
            "group": np.array(link.groups)[g],
            "order": g,
            "item": np.array(parameters.items)[i],
            "linked_a": parameters.a[g, i] / link.sigma[g],
            "linked_b": link.mu[g] + link.sigma[g] * parameters.b[g, i],
            "links_back": link.links_back[g, i],
        },
        nan_to_null=True,
    )
    pairs = successive(table, neighbours=link.options.approach == "chain")
    return items.parameters(pairs, pars)
