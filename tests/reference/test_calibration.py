"""One test for each case in calibration/cases.json, under irtlink's conventions."""

import numpy as np
import polars as pl

import irt_core
from support.reference import calibrated, compare, in_order_of, load_cases, read_groups, translated


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--reference")
    cases = [case for case in load_cases(folder) if case["call"] != "detect_dif"]
    paths = [case["input"] and folder / "calibration" / case["input"] for case in cases]
    metafunc.parametrize(("case", "path"), list(zip(cases, paths, strict=True)), ids=[c["id"] for c in cases])


def test_case(case, path):
    compare(CALLS[case["call"]](path, case["args"], case["expected"]), case["expected"], case["tolerance"])


def calibrate(path, args, expected):
    fit = calibrated(path, args)
    items = in_order_of(fit.item_parameters, expected["ipars"], ["group", "item"])
    trend = {"group": fit.groups, "mu": fit.mean, "sigma": fit.sd}
    if args.get("keep_vcov"):
        matrix, place = fit.vcov.matrix, {label: k for k, label in enumerate(fit.vcov.labels)}
        cells = list(zip(items["group"], items["item"], strict=True))
        for name in fit.parameters.names:
            values = items.get(name, [None] * len(cells))
            # A parameter that the model fixes has no entry, and no error.
            items[f"se_{name}"] = [
                None
                if value is None
                else 0
                if (k := place.get((*cell, name))) is None
                else matrix[k, k] ** 0.5
                for cell, value in zip(cells, values, strict=True)
            ]
        items["cov_ab"] = [matrix[place[*cell, "a"], place[*cell, "b"]] for cell in cells]
        trend |= {"se_mu": fit.moment_errors["mean_se"], "se_sigma": fit.moment_errors["sd_se"]}
    found = {
        "ipars": items,
        "trend": trend,
        "loglik": fit.log_likelihoods if isinstance(expected["loglik"], list) else fit.log_likelihood,
        "npar": fit.n_parameters,
        "bic": fit.bic,
    }
    if "offsets" in expected:
        found["offsets"] = in_order_of(fit.offsets, expected["offsets"], ["item", "group"])
    if fit.selection:
        found["eps"] = fit.selection.tuning["eps"]
    if "bic_by_eps" in expected:
        order = pl.DataFrame({"eps": expected["bic_by_eps"]["eps"]})
        found["bic_by_eps"] = order.join(fit.selection.path, on="eps", maintain_order="left")
    return found


def person_scores(path, args, expected):
    scores = irt_core.person_scores(calibrated(path, args["calib"]), args["method"])
    scores = scores.rename({"person": "row", "estimate": "est", "standard_error": "se"})
    first = scores.filter(pl.col("row") <= max(expected["scores"]["row"]))
    return {"scores": in_order_of(first, expected["scores"], ["group", "row"])}


def dependent_vcov(path, args, expected):
    vcov = irt_core.dependent_vcov(calibrated(path, args["x"]), read_groups(path)[2], args["method"])
    assert vcov.independence.labels == vcov.labels
    names = [f"g{group}:{item}:{name}" for group, item, name in vcov.labels]
    assert sorted(names) == sorted(expected["se"]["name"])
    every, block = ([names.index(name) for name in expected[key]["name"]] for key in ("se", "vcov_block"))
    return {
        "overlap": vcov.overlap,
        "se": {
            "name": [names[k] for k in every],
            "stacked": np.diag(vcov.matrix)[every] ** 0.5,
            "independence": np.diag(vcov.independence.matrix)[every] ** 0.5,
        },
        "vcov_block": {"name": [names[k] for k in block], "vcov": vcov.matrix[np.ix_(block, block)]},
    }


def estimate_trend(path, args, expected):
    responses, weights, ids = read_groups(path)
    options = translated(args, weights)
    if options.pop("le_vcov", None):
        keys = ("model", "theta_nodes", "theta_range", "conventions")
        fit = irt_core.calibrate(responses, **{key: options[key] for key in keys if key in options})
        options["vcov"] = irt_core.dependent_vcov(fit, ids)
    if (estimator := options.pop("le", "none")) != "none":
        options["errors"] = estimator.removesuffix("_bc")
    trend = irt_core.estimate_trend(responses, **options)
    table, errors = trend.table, trend.errors
    raw = np.diag(errors.raw)[: len(table)] ** 0.5
    columns = {
        "group": table["group"].to_list(),
        "mu": table["mean"],
        "sigma": table["sd"],
        "se": table["standard_error"],
        "le": raw,
        "te": np.hypot(table["standard_error"], raw),
        "le_bc": table["linking_error"],
        "te_bc": table["total_error"],
    }
    return {"trend": columns, "flagged": trend.dif and trend.dif.flagged}


def linking_design(path, args, expected):
    design = irt_core.linking_design(read_groups(path)[0])
    return {"items": design.items, "matrix": design.matrix, "successive_common": design.successive_common}


def sim_trend_data(path, args, expected):
    data = irt_core.sim_trend_data(**args)
    found = {key: getattr(data, key) for key in expected if key != "items_by_group"}
    found["items_by_group"] = [frame.columns for frame in data.values()]
    found["person_ids"] = list(data.person_ids.values())
    return found


CALLS = {
    call.__name__: call
    for call in (calibrate, person_scores, dependent_vcov, estimate_trend, linking_design, sim_trend_data)
}
