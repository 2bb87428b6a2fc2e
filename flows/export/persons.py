"""The persons' scores, from a version's stored steps."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.reporting.scores import score_persons
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store

_LABELS = ("version", "analysis", "is_headline", "domain", "cycle", "cycle_order")


def person_scores(results: Results, store: Store) -> pl.DataFrame:
    """One row for each analysis, domain, cycle and person, on the reporting scale; NULL if unscored."""
    return pl.concat(_of_cycles(results, store), how="diagonal").fill_nan(None)


def _of_cycles(results: Results, store: Store) -> Iterator[pl.DataFrame]:
    lineage = results.view("lineage")
    scales = results.view("scales").rows_by_key("domain", named=True, unique=True)
    for score in lineage.filter(step="score").rows(named=True):
        cycle, scale, step_id = score["cycle"], scales[score["domain"]], score["step_id"]
        if scale["kind"] != "domain":
            continue
        link = lineage.filter(analysis=score["analysis"], domain=score["domain"], step="link")["step_id"][0]
        store.check(step_id)
        trend = store.check(link).facts[cycle]
        sample = store.load(step_id, "responses")
        items = store.load(link, f"parameters:{cycle}")
        yield store.load(step_id, "persons").select(
            *(pl.lit(score[key]).alias(key) for key in _LABELS),
            pl.all(),
            *(column.alias(f"group_{column.name}") for column in store.load(step_id, "groups")),
            **dict(_scores(sample["scoring"] or sample["responses"], items, trend, scale)),
        )


def _scores(
    responses: Responses, parameters: ItemParameters, trend: dict[str, float], scale: dict[str, Any]
) -> Iterator[tuple[str, FloatArray]]:
    origin, unit = scale["mean"] + scale["sd"] * trend["shift"], scale["sd"] * trend["stretch"]
    for method in ("eap", "wle"):
        estimate, error = score_persons(
            responses, parameters, parameters.groups[0], trend["own_mean"], trend["own_sd"], method
        )
        yield method, origin + unit * estimate
        yield f"{method}_se", unit * error
