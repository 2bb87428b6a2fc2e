"""The reference cases of the kinds analysis and adjustment, as calls of `irt_core.analyze`."""

from functools import cache

import polars as pl

import irt_core
from irt_core import sampling

VARIANCES = ("sampling_variance", "imputation_variance")


@cache
def read(path):
    return pl.read_csv(path, infer_schema_length=None)


def adjustment(case, folder):
    return {method: irt_core.adjust_p_values(case["args"]["p"], method) for method in ("holm", "bh")}


def analysis(case, folder):
    args, frame = case["args"], read(folder / case["input"])
    if "country" in args:
        frame = frame.filter(country=args["country"])
    if args["design"] == "fay":
        design = sampling.fay(frame["weight"], frame.select(pl.col(r"^rep\d+$")))
    else:
        design = sampling.jackknife(frame["weight"], frame["jkzone"], frame["jkrep"], full=True)
    values = {name: frame.select(pl.col(rf"^{name}\d+$")).columns for name in ("math", "read")}

    def ask(question, **options):
        return irt_core.analyze(frame, question, values=values, design=design, **options)

    table, extras = STATISTICS[args["statistic"]](ask, args), {}
    if isinstance(table, tuple):
        table, extras = table
    rows = {row["name"]: row for row in table.rename({"standard_error": "se"}).to_dicts()}
    return {
        key: [rows[name][key] for name in case["expected"]["name"]] for key in next(iter(rows.values()))
    } | extras


def named(table, name=None):
    return table.select(
        "estimate", "standard_error", *VARIANCES, name=pl.col("term") if name is None else name
    )


def crossed_means(ask, args):
    answer = ask(args["y"], by=args["by"], differences=args["by"])
    cell = pl.concat_str([pl.format(f"{name}={{}}", name) for name in args["by"]], separator=",")
    return pl.concat([named(answer.table, cell), named(answer.differences, pl.lit("interaction"))])


def by_country(ask, args):
    within = {"by": ["female"], "versus": {"female": 0}} if args["statistic"] == "gap_by_country" else {}
    each = ask(args["y"], jurisdiction="country", **within)
    compared = ask(args["y"], jurisdiction="country", differences=["country"], **within).differences
    pair = pl.format("{}-{}", "country", "versus_country")
    return pl.concat(
        [named(each.differences if within else each.table, pl.col("country")), named(compared, pair)]
    )


def regression(ask, args):
    outcome = f"logit({args['y']} >= {args['at_or_above']})" if "at_or_above" in args else args["y"]
    return named(ask(f"{outcome} ~ {' + '.join(args['x'])}").table)


def correlation(ask, args):
    pair = f"{args['y']},{args['x'][0]}"
    return named(ask(f"cor({pair})").table, pl.lit(pair))


def quantiles(ask, args):
    options = {"percentiles": [10, 25, 50, 75, 90], "percentile_errors": args["error"]}
    table = ask(args["y"], percentile_method="step", **options).table
    return named(table), {"estimate_midpoint": ask(args["y"], **options).table["estimate"]}


def quarters(ask, args):
    (index,) = args["x"]
    answer = ask(
        args["y"], by={"quarter": f"quantiles({index}, 4)"}, versus={"quarter": "q1"}, cuts=args["cuts"]
    )
    gaps = named(answer.differences, pl.format("{}-{}", "quarter", "versus_quarter"))
    cuts = ask(index, percentiles=[25, 50, 75], percentile_method="step").table["estimate"]
    return pl.concat([named(answer.table, pl.col("quarter")), gaps]), {"cuts": cuts}


STATISTICS = {
    "mean": crossed_means,
    "mean_and_shares": lambda ask, args: named(ask(args["y"], statistics=["mean"], levels=[420, 550]).table),
    "sd": lambda ask, args: named(ask(args["y"], statistics=["sd"]).table),
    "mean_by_country": by_country,
    "gap_by_country": by_country,
    "linear": regression,
    "r2": regression,
    "logistic": regression,
    "correlation": correlation,
    "quantile": quantiles,
    "quarters": quarters,
}
