"""The persons' scores and plausible values, from a version's stored steps."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.reporting.estimates import to_reporting_scale
from irt_core.reporting.scores import score_persons
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store

_LABELS = ("version", "analysis", "is_headline", "domain", "cycle", "cycle_order")


def person_table(results: Results, store: Store, name: str) -> pl.DataFrame:
    """One row for each analysis, domain, cycle and person, on the reporting scale; NULL if unscored."""
    return pl.concat(_of_cycles(results, store, name), how="diagonal").fill_nan(None)


def _of_cycles(results: Results, store: Store, name: str) -> Iterator[pl.DataFrame]:
    lineage = results.view("lineage")
    scales = results.view("scales").rows_by_key("domain", named=True, unique=True)
    for draw in lineage.filter(step="draw").rows(named=True):
        cycle, scale = draw["cycle"], scales[draw["domain"]]
        steps = lineage.filter(analysis=draw["analysis"], domain=draw["domain"])
        score = steps.filter(step="score", cycle=cycle)["step_id"][0]
        link = steps.filter(step="link")["step_id"][0]
        store.check(score)
        persons, trend = store.load(score, "persons"), store.check(link).facts[cycle]
        if name == "plausible_values":
            # The first method drew each domain by itself.
            part = "values" if draw["method_version"] == 1 else f"values:{draw['domain']}"
            store.check(draw["step_id"])
            moments = scale["mean"] + scale["sd"] * trend["mean"], scale["sd"] * trend["sd"]
            values = store.load(draw["step_id"], part)
            values = to_reporting_scale(values, persons["weight"].to_numpy(), *moments)
            columns = {f"pv{number}": column for number, column in enumerate(values.T, 1)}
        else:
            # Loaded plain, so that a version stays exportable when the records' classes change.
            sample = store.load(score, "responses", plain=True)
            items = store.load(link, f"parameters:{cycle}", plain=True)
            columns = dict(_scores(sample["scoring"] or sample["responses"], items, trend, scale))
        yield persons.select(
            *(pl.lit(draw[key]).alias(key) for key in _LABELS),
            pl.all(),
            *(column.alias(f"group_{column.name}") for column in store.load(score, "groups")),
            **columns,
        )


def _scores(
    scored: Any, items: Any, trend: dict[str, float], scale: dict[str, Any]
) -> Iterator[tuple[str, FloatArray]]:
    responses = Responses(scored.items, scored.scores, scored.max_scores)
    parameters = ItemParameters(items.groups, items.items, items.a, items.b, items.c, items.tau)
    origin, unit = scale["mean"] + scale["sd"] * trend["shift"], scale["sd"] * trend["stretch"]
    for method in ("eap", "wle"):
        estimate, error = score_persons(
            responses, parameters, items.groups[0], trend["own_mean"], trend["own_sd"], method
        )
        yield method, origin + unit * estimate
        yield f"{method}_se", unit * error
