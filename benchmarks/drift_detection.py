"""How often each test of drift flags a sound item, and a drifting one.

python benchmarks/drift_detection.py [--out benchmarks/results/drift_detection.md]
"""

import numpy as np
import polars as pl
from replications import parser_of, publish, run_all

import irt_core

METHODS = {
    "parameter RMSD": {},
    "data RMSD": {"rmsd_method": "data"},
    "likelihood ratio": {"method": "lrt"},
    "Wald": {"method": "wald"},
    "irtlink's RMSD": {"conventions": "irtlink"},
}
DRIFT = {"dif": "unbalanced", "dif_pct": 0.25}
DESIGNS = {
    "300 persons": {"N": 300},
    "weights and 50 schools": {"weight_sd": 0.7, "school_size": 20},
    "the same persons": {"person_overlap": 1.0},
    "GPCM": {"model": "GPCM"},
    "3PL": {"model": "3PL"},
    "3 items drift by 0.5": DRIFT,
    "3 items drift by 0.8": DRIFT | {"dif_effect": 0.8},
}


def shares(design, seed):
    """(n_methods, 2): the shares of the sound and of the drifting items that are flagged."""
    data = irt_core.sim_trend_data(2, **({"N": 1000} | design), I=12, overlap=1, seed=seed)
    fit, drifting = (
        irt_core.calibrate(data, design.get("model", "2PL"), designs=data.designs),
        set(data.dif_items),
    )
    flagged = [set(irt_core.detect_dif(fit, **options).flagged) for options in METHODS.values()]
    return [(len(own - drifting) / (12 - len(drifting)), len(own & drifting) / 3) for own in flagged]


def simulate(name, seed, replications):
    """A row for the design's sound items and, if it has any, one for those that drift."""
    design, k, rows = DESIGNS[name], list(DESIGNS).index(name), []
    found = 100 * np.array([shares(design, (seed, k, number)) for number in range(replications)])
    for column, items in enumerate(("sound", "drifting")[: 1 + ("dif" in design)]):
        own = found[..., column]
        cells = map("{:.1f} ± {:.1f}".format, own.mean(axis=0), own.std(axis=0) / np.sqrt(len(own)))
        rows.append({"Design": name, "Items": items} | dict(zip(METHODS, cells, strict=True)))
    return rows


if __name__ == "__main__":
    args = parser_of(__doc__, 200).parse_args()
    table = pl.concat(run_all(simulate, [(name, args.seed, args.replications) for name in DESIGNS], args))
    text = (
        "Percent of items flagged by `detect_dif` with each method's defaults, ± the Monte Carlo standard "
        "error. Two groups of 1,000 persons and 12 2PL items, unless the design says otherwise; "
        f"{args.replications} replications. The two tests have a level of 5%. Made by "
        "`python benchmarks/drift_detection.py`."
    )
    publish(["# Drift detection", text, table], args.out)
