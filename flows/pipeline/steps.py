"""What each kind of step does: load, call, and hand back the parts to store."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
from threadpoolctl import threadpool_limits

from irt_core._base.errors import IrtError
from irt_core.calibration.summary import CycleFit, fit_cycle
from irt_core.data.sample import Sample
from irt_core.options.population import PopulationOptions
from irt_core.reporting.changes import population_tables
from irt_core.reporting.estimates import estimate_cycle
from irt_core.reporting.plausible import draw_plausible_values
from irt_core.trend.compose import compose
from irt_core.trend.sensitivity import compare_methods
from trendlink.flows.checks import item_statistics
from trendlink.flows.ingest import ingest_cycle
from trendlink.flows.ingest.readers import open_table
from trendlink.flows.ingest.readers.table import Source
from trendlink.flows.ingest.scoring import score_cycle
from trendlink.flows.ingest.stored import read_stored
from trendlink.flows.pipeline.code import stamp
from trendlink.flows.pipeline.inputs import require_unchanged
from trendlink.flows.pipeline.plan import Step, name_mark
from trendlink.flows.warehouse.files import disk_faults, put_in_place, sha256_of
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.problems import Problem, Refusal

# A longer chain sums in another order. Without these last digits, earlier cycles keep their estimates.
DIGITS = 10
Result = tuple[dict[str, Any], dict[str, Any]]  # parts and facts


def perform(step: Step, store: Store, threads: int, prefect_run: str | None) -> None:
    """Compute a step and store it. `threads` share its work, and change no figure."""
    _limit_blas()
    try:
        with disk_faults():
            parts, facts = _KINDS[step.kind](_Job(step, store, threads))
    except IrtError as error:
        raise Refusal(Problem(rule=f'the step "{step.label}" has no result', fix=str(error))) from None
    store.save(str(step.id), parts, facts, stamp(prefect_run))


@cache
def _limit_blas() -> None:
    """A threaded BLAS sums in an order that depends on the machine's cores."""
    threadpool_limits(1, "blas")


@dataclass
class _Job:
    step: Step
    store: Store
    threads: int
    checked: set[str] = field(default_factory=set)

    def load(self, role: str) -> Any:
        step_id, part = self.step.needs[role]
        if step_id not in self.checked:
            self.store.check(step_id)
            self.checked.add(step_id)
        return self.store.load(step_id, part)

    def sample(self, cycle: str | None) -> Sample:
        return Sample(design=self.load(f"design:{cycle}"), **self.load(f"responses:{cycle}"))

    def fits(self) -> dict[str, CycleFit]:
        return {cycle: self.load(f"fit:{cycle}") for cycle in self.step.settings["cycles"]}


class _Samples(Mapping[str, Sample]):
    """Loads a cycle's responses only if the analysis asks for them."""

    def __init__(self, job: _Job) -> None:
        self.cycles, self.sample = job.step.settings["cycles"], cache(job.sample)

    def __getitem__(self, cycle: str) -> Sample:
        return self.sample(cycle)

    def __iter__(self) -> Iterator[str]:
        return iter(self.cycles)

    def __len__(self) -> int:
        return len(self.cycles)


def _scan(job: _Job) -> Result:
    """Every name that the files' headers may have, whichever items are asked for."""
    cycle, marks = job.step.given["cycle"], []
    # Reading will refuse too, and report all of the cycle's faults together.
    with suppress(Refusal):
        sources = {name: Source(name, (), cycle.sheet, cycle.encoding) for name in cycle.files}
        tables = (open_table(cycle.folder / name, source) for name, source in sources.items())
        marks = sorted({name_mark(job.store, name) for table in tables for name in table.possible_names})
    require_unchanged(job.step.given["hashed"])
    return {}, {"names": marks}


def _read(job: _Job) -> Result:
    given, target = job.step.given, job.store.cycle_file(str(job.step.id))
    with job.store.scratch() as folder:
        draft = folder / "cycle.duckdb"
        ingest_cycle(given["cycle"], given["items"], draft)
        require_unchanged(given["hashed"])
        stored = read_stored(draft, items=())
        put_in_place(draft, target, 0o400)
    return {"id": job.step.id}, {
        "cycle_file": sha256_of(target),
        "items": stored.items,
        "notes": stored.notes,
    }


def _score(job: _Job) -> Result:
    scored = score_cycle(job.store.cycle_file(job.load("cycle")), job.step.given["rules"])
    sample = scored.sample
    if not sample.responses.items:
        return {}, {"items": []}
    parts = {
        "responses": {"responses": sample.responses, "scoring": sample.scoring, "senate": sample.senate},
        "design": sample.design,
        "persons": scored.persons(),
        "groups": scored.groups,
        "covariates": scored.covariates,
        "schools": scored.schools,
        "item_statistics": item_statistics(scored),
    }
    return parts, {"items": sample.responses.items, "n_cells": sample.responses.scores.size}


def _calibrate(job: _Job) -> Result:
    step, cycle = job.step, str(job.step.cycle)
    fit = fit_cycle(cycle, job.sample(cycle), step.given["options"], step.settings["models"], job.threads)
    return {"fit": fit}, {}


def _link(job: _Job) -> Result:
    settings, given = job.step.settings, job.step.given
    trend = compose(
        job.fits(),
        _Samples(job),
        given["analysis"],
        reference=settings["reference"],
        testlets=settings["testlets"],
        models=settings["models"],
        bank=given["bank"],
        threads=job.threads,
    )
    names = ("mean", "sd", "shift", "stretch", "own_mean", "own_sd")
    facts = {
        cycle: {name: round(float(getattr(trend, name)[g]), DIGITS) for name in names}
        for g, cycle in enumerate(trend.groups)
    }
    parts = {
        "trend": trend.table.with_columns(
            pl.Series(name, [own[name] for own in facts.values()]) for name in ("mean", "sd")
        ),
        "calibrations": trend.calibrations.with_columns(shift=trend.shift, stretch=trend.stretch),
        **{name: getattr(trend, name) for name in ("linking_errors", "item_parameters", "item_drift")},
        "unit_influence": trend.unit_influence,
        "errors": trend.errors,
    }
    return parts | {f"parameters:{cycle}": trend.parameters.of_group(cycle) for cycle in trend.groups}, facts


def _compare(job: _Job) -> Result:
    settings, analysis = job.step.settings, job.step.given["analysis"]
    table = compare_methods(
        job.fits(), analysis, reference=settings["reference"], testlets=settings["testlets"]
    )
    return {"sensitivity": table}, {}


def _draw(job: _Job) -> Result:
    cycle, options = str(job.step.cycle), PopulationOptions.of(**job.step.settings)
    parameters, groups, covariates = map(job.load, ("parameters", "groups", "covariates"))
    values = draw_plausible_values(
        job.sample(cycle), parameters, cycle, groups, covariates, options, job.threads
    )
    return {"values": values}, {}


def _estimate(job: _Job) -> Result:
    settings = job.step.settings
    values, design, groups, schools = map(job.load, ("values", "design", "groups", "schools"))
    options = PopulationOptions.of(**settings["population"])
    estimates = estimate_cycle(
        values,
        design,
        groups,
        schools,
        settings["mean"],
        settings["sd"],
        settings["levels"],
        options,
        job.threads,
    )
    return {"estimates": estimates}, {}


def _tabulate(job: _Job) -> Result:
    settings = job.step.settings
    cycles = {cycle: job.load(f"estimates:{cycle}") for cycle in settings["cycles"]}
    estimates, changes = population_tables(cycles, job.load("errors"), settings["scale_sd"])
    return {"estimates": estimates, "changes": changes}, {}


_KINDS: dict[str, Callable[[_Job], Result]] = {
    "scan": _scan,
    "read": _read,
    "score": _score,
    "calibrate": _calibrate,
    "link": _link,
    "compare": _compare,
    "draw": _draw,
    "estimate": _estimate,
    "tabulate": _tabulate,
}
