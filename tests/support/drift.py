"""Groups whose items drift in known ways."""

import numpy as np

from support.irt import answer

METHODS = {
    "parameter": {"dif_method": "rmsd"},
    "data": {"dif_method": "rmsd", "rmsd_method": "data"},
    "lrt": {"dif_method": "lrt", "alpha": 0.001},
    "wald": {"dif_method": "wald", "alpha": 0.001},
}


def shifted(items, names, by):
    return {name: item | {"b": item["b"] + by * (name in names)} for name, item in items.items()}


def changed(items, names, **values):
    return {name: item | values if name in names else item for name, item in items.items()}


def groups_of(*forms, n=2000, seed=0, missing=0.0):
    """Groups "1", "2", ... with means 0, 0.3, ... and SD 1, each answering its own form."""
    rng = np.random.default_rng(seed)
    return {str(g + 1): answer(form, rng.normal(0.3 * g, 1, n), rng, missing) for g, form in enumerate(forms)}


def as_arguments(keys):
    """An analysis's keys as `detect_dif` names them."""
    return {"method" if key == "dif_method" else key: value for key, value in keys.items()}
