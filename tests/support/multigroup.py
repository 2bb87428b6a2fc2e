"""The reference cases of the kind `multigroup`: a fit with a given pattern of unique parameters."""

import numpy as np
import polars as pl

from irt_core.calibration.prepare import prepare
from irt_core.data.frames import to_samples
from irt_core.engine.parameterization import from_parameters, rescaled, to_parameters
from irt_core.jurisdictions.multigroup import fit_groups, language_groups
from irt_core.jurisdictions.samples import pooled, split
from irt_core.jurisdictions.unique import cell_fit
from irt_core.options.fit import FitOptions
from support.reference import in_order_of


def multigroup(case, folder):
    args, expected = case["args"], case["expected"]
    persons, items = (pl.read_csv(folder / case[key], infer_schema_length=None) for key in ("input", "items"))
    names = items["item"].to_list()
    (sample,) = to_samples(
        [persons[names]],
        [persons[args["weight"]].to_numpy()],
        max_scores=dict(items["item", "max_score"].rows()),
    ).values()
    members = split(sample, persons[args["group"]])
    countries, like = list(members), prepare("cycle", pooled(members), FitOptions.of(model="2pl"), {})
    layout, start = like.data.layout, np.tile(like.params, (len(members), 1))
    sets, held = np.zeros((len(members), len(names)), int), np.zeros((len(members), len(names)), bool)
    for number, unique in enumerate(args["unique"], 1):
        sets[np.isin(countries, unique["countries"]), names.index(unique["item"])] = number
    for row in pl.read_csv(folder / args["bank"]).rows(named=True) if "bank" in args else ():
        i, steps = names.index(row["item"]), [row.get(f"tau{k + 1}") or 0 for k in range(row["max_score"])]
        start[:, layout.first[i] : layout.first[i + 1]] = from_parameters(
            np.array([[row["a"], row["b"], 0, *steps]])
        )[1][:-2]
        held[:, i] = sets[:, i] == 0
    fit = fit_groups(language_groups(members, like), sets, start, held)
    mean, sd = fit.moments[countries.index(args["reference"])] if "reference" in args else (0, 1)
    values = [to_parameters(layout, rescaled(layout, params, -mean / sd, 1 / sd)) for params in fit.params]

    def parameters(item, sharing):
        i = names.index(item)
        a, b, _, *steps = values[countries.index(sharing[0]) if sharing else (sets[:, i] == 0).argmax()][i]
        return {"a": a, "b": b} | {
            f"tau{k + 1}": step if layout.steps[i] > 1 else None for k, step in enumerate(steps)
        }

    listed, cells = expected["ipars"], cell_fit(fit)
    g, i = np.nonzero(~np.isnan(cells.rmsd))
    fits = {
        "item": np.array(names)[i],
        "country": np.array(countries)[g],
        "rmsd": cells.rmsd[g, i],
        "md": cells.md[g, i],
    }
    return {
        "groups": {
            "country": countries,
            "mean": (fit.moments[:, 0] - mean) / sd,
            "sd": fit.moments[:, 1] / sd,
        },
        "loglik": fit.solution.point.log_likelihoods.sum(),
        "ipars": {key: listed[key] for key in ("item", "countries")}
        | pl.DataFrame(
            list(map(parameters, listed["item"], listed["countries"])), infer_schema_length=None
        ).to_dict(as_series=False),
        "fit": in_order_of(pl.DataFrame(fits), expected["fit"], ["item", "country"]),
    }
