"""The persons' scores, from a version's stored steps."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.reporting.scores import score_persons
from trendlink.flows.export.plausible import SCOPE
from trendlink.flows.pipeline.steps.pool import linear_map
from trendlink.flows.warehouse.results import Results, select_rows
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.published import ALL


def person_scores(results: Results, store: Store, jurisdiction: str | None = None) -> pl.DataFrame:
    """One row for each analysis, domain, cycle and person, on the reporting scale; NULL if unscored."""
    return pl.concat(_of_cycles(results, store, jurisdiction), how="diagonal").fill_nan(None)


def _of_cycles(results: Results, store: Store, jurisdiction: str | None) -> Iterator[pl.DataFrame]:
    lineage = results.view("lineage")
    scales = results.view("scales").rows_by_key("domain", named=True, unique=True)
    for score in select_rows(lineage.filter(step="score"), jurisdiction=jurisdiction).rows(named=True):
        cycle, scale, step_id = score["cycle"], scales[score["domain"]], score["step_id"]
        if scale["kind"] != "domain":
            continue
        steps = lineage.filter(analysis=score["analysis"], domain=score["domain"])
        if score["jurisdiction"] == ALL:
            link = steps.filter(step="link")["step_id"][0]
            trend, items = store.check(link).facts[cycle], store.load(link, f"parameters:{cycle}")
        elif len(place := steps.filter(step="place", cycle=cycle, jurisdiction=score["jurisdiction"])):
            align = steps.filter(step="align", jurisdiction=score["jurisdiction"])["step_id"][0]
            place_id, trend = place["step_id"][0], store.check(align).facts["moments"][score["domain"]][cycle]
            record = store.check(place_id)
            items = store.load(place_id, f"parameters:{score['domain']}")
        else:
            continue
        store.check(step_id)
        is_own = score["jurisdiction"] != ALL and "responses" in record.digests
        sample = store.load(place_id if is_own else step_id, "responses")
        yield store.load(step_id, "persons").select(
            *(pl.lit(score[key]).alias(key) for key in SCOPE),
            pl.all(),
            *(column.alias(f"group_{column.name}") for column in store.load(step_id, "groups")),
            **dict(_scores(sample["scoring"] or sample["responses"], items, trend, scale)),
        )


def _scores(
    responses: Responses, parameters: ItemParameters, trend: dict[str, float], scale: dict[str, Any]
) -> Iterator[tuple[str, FloatArray]]:
    shift, stretch = linear_map(trend)
    origin, unit = scale["mean"] + scale["sd"] * shift, scale["sd"] * stretch
    for method in ("eap", "wle"):
        estimate, error = score_persons(
            responses, parameters, parameters.groups[0], trend["own_mean"], trend["own_sd"], method
        )
        yield method, origin + unit * estimate
        yield f"{method}_se", unit * error
