"""Item parameters with known links, and the methods that the contract runs over."""

import numpy as np
import polars as pl

from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters
from support import ROOT

MU, SIGMA = np.array([0, 0.3, -0.2, 0.6, 0.4]), np.array([1, 1.2, 0.9, 1.1, 1.3])

CHAINS = [
    *({"method": method} for method in ("mm", "mgm", "ms", "haberman", "haebara", "sl")),
    {"method": "haberman", "use_intercepts": False},
    {"method": "haebara", "type": "symm"},
    {"method": "sl", "theta_metric": "from", "weights": "normal_1"},
]
JOINT = [
    {"method": "haberman"},
    {"method": "haberman", "variant": "pairwise", "item_weights": "uniform"},
    {"method": "haberman", "variant": "pairwise", "use_intercepts": True},
    {"method": "haebara"},
    {"method": "haebara", "variant": "pairwise"},
    {"method": "sl"},
]
LEAST_SQUARES = [
    *CHAINS,
    *({"approach": approach, **keys} for approach in ("joint", "joint_restricted") for keys in JOINT),
]
BISQUARE = [
    {"approach": approach, "method": "bisquare"} for approach in ("chain", "joint", "joint_restricted")
]
ROBUST = [
    {"method": "mm", "pow": 1},
    {"method": "mgm", "loss": "gaussian", "eps": 0.05},
    {"method": "mgm", "loss": "mad"},
    {"method": "haebara", "loss": "mad"},
    {"method": "haberman", "pow": 0.5},
    {"method": "haebara", "loss": "ratio"},
    {"method": "sl", "pow": 1.5},
    {"approach": "joint", "method": "haberman", "pow": 0.7},
    {"approach": "joint", "method": "haberman", "variant": "pairwise", "loss": "log"},
    {"approach": "joint", "method": "haebara", "pow": 1},
    {"approach": "joint", "method": "haebara", "variant": "pairwise", "pow": 0.5},
    {"approach": "joint_restricted", "method": "haberman", "loss": "ratio"},
]


def label(keys):
    return "-".join(f"{value}" if isinstance(value, str) else f"{key}={value}" for key, value in keys.items())


def case_table(name):
    return pl.read_csv(ROOT / "tests/reference/cases/linking" / f"{name}.csv", infer_schema_length=None)


def simulated(n_groups=3, n_items=12, dif=0.15, seed=0, mixed=False, missing=0.0, fixed_scale=False):
    """Items with normal DIF. `mixed` makes a third of them 3PL and a third GPCM with two or three steps."""
    rng = np.random.default_rng(seed)
    shape, kind = (n_groups, n_items), np.arange(n_items) % 3 * mixed
    mu, sigma = MU[:n_groups, None], np.ones((n_groups, 1)) if fixed_scale else SIGMA[:n_groups, None]
    slope_dif = rng.normal(0, dif / 2, shape) * (not fixed_scale)
    a = rng.uniform(0.8, 1.6, n_items) * np.exp(slope_dif) * sigma
    b = (rng.uniform(-1.5, 1.5, n_items) + rng.normal(0, dif, shape) - mu) / sigma
    c = (kind == 1) * (0.2 + rng.normal(0, dif / 10, shape))
    tau = np.full((*shape, 3 if mixed else 1), np.nan)
    tau[:, :, 0] = 0
    for i in np.flatnonzero(kind == 2):
        steps = np.linspace(-0.6, 0.6, 2 + i % 2) + rng.normal(0, dif, (n_groups, 2 + i % 2))
        tau[:, i, : steps.shape[1]] = (steps - steps.mean(axis=1, keepdims=True)) / sigma
    absent = rng.random(shape) < missing
    a[absent] = b[absent] = tau[absent] = np.nan
    groups, items = [str(g + 1) for g in range(n_groups)], [f"I{i:02d}" for i in range(n_items)]
    return ItemParameters(tuple(groups), tuple(items), a, b, np.where(absent, 0, c), tau)


def with_values(parameters, values):
    return ItemParameters.from_stacked(parameters.groups, parameters.items, values)


def covariance_for(parameters, own=0.003, shared=0.001):
    """Independent groups. Every a and b has noise of its own, and all b of a group share some more."""
    blocks = []
    for g, group in enumerate(parameters.groups):
        cells = [
            (group, parameters.items[i], name)
            for i, k in np.argwhere(~np.isnan(parameters.stacked[g]) & parameters.present[g, :, None])
            for name in [parameters.names[k]]
            if name != "c" or parameters.c[g, i] > 0
        ]
        size = np.array([own if name in "ab" else own / 100 for _, _, name in cells])
        location = np.array([name == "b" for _, _, name in cells])
        blocks.append(CovarianceBlock(tuple(cells), np.diag(size) + shared * np.outer(location, location)))
    return Covariance(tuple(blocks))


def figures(link):
    return np.concatenate([link.mu, link.sigma])
