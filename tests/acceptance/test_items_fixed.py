"""The third-party studies' population results, against distributions refitted under each replicate."""

import json
from dataclasses import replace

import numpy as np
import pytest

import irt_core
from irt_core.reporting.estimates import estimate_cycle
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import draw_plausible_values, fit_population_model
from support import SHARED_DATA, needs_shared_data
from support.population import figure, table_of
from trendlink.flows.ingest import ingest_cycle
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import score
from trendlink.flows.ingest.stored import read_stored
from trendlink.schemas.study import load_study

LABELS = {"girls": "1", "boys": "2"}
OFFICIAL_READING_ERRORS = {"2009": 3.5, "2012": 4.2, "2015": 4.0}


def figures(name, folder):
    """For each analysis and cycle: our tables without and with schools, and the expected results."""
    study = load_study(SHARED_DATA / name)
    items, options = read_item_table(study), replace(study.population, plausible_values=40)
    analyses = json.loads((SHARED_DATA / name / "expected.json").read_text())["analyses"]
    for cycle in study.cycles:
        ingest_cycle(cycle, items, file := folder / f"{cycle.name}.duckdb")
        for key, analysis in analyses.items():
            expected = analysis.get("population_items_fixed") or analysis.get("countries_items_fixed")
            if expected is None:
                continue
            scored = score(read_stored(file), items.rules(cycle.name, analysis.get("domain", "all")))
            sample, link = scored.sample, analysis["links"][expected["method"]]
            parameters = irt_core.calibrate([sample], analysis["model"]).parameters
            dimension = Dimension(key, sample.scoring or sample.responses, parameters)
            moments, tables = (link["mu"][cycle.name], link["sigma"][cycle.name]), []
            for design in (irt_core.sampling.independent(sample.design.weights), sample.design):
                model = fit_population_model([dimension], design, scored.groups, scored.covariates)
                values = draw_plausible_values(model, options)[key]
                part = estimate_cycle(
                    values, sample.design, scored.groups, scored.schools, *moments, [], options
                )
                tables.append(table_of(part))
            yield key, cycle.name, *tables, expected[cycle.name]


def pairs(table, expected, group="all"):
    """Our row, the expected estimate, and the expected error if there is one."""
    for statistic, key in (("mean", "mu"), ("sd", "sigma")):
        if key in expected:
            yield figure(table, statistic, group), expected[key], expected.get(f"se_{key}")
    for key, entry in expected.items():
        if key == "girls_minus_boys":
            yield figure(table, "mean", "1", "2"), entry["estimate"], entry["se"]
        elif isinstance(entry, dict):
            yield from pairs(table, entry, LABELS.get(key, key))


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize("name", ["pisa-tur", "eat-trends", "timss-tur-mode"])
def test_results_with_the_items_fixed_match(name, tmp_path):
    ratios = []
    for analysis, cycle, plain, table, expected in figures(name, tmp_path):
        # The expected figures come from a model without schools. Forty draws leave about 0.004 of noise.
        for row, estimate, _ in pairs(plain, expected):
            assert row["estimate"] == pytest.approx(estimate, abs=0.02)
        # Schoolmates add information, which moves a mean by up to 0.021 here, under any number of draws.
        for row, estimate, error in pairs(table, expected):
            assert row["estimate"] == pytest.approx(estimate, abs=0.04)
            if error:
                ratios.append(row["standard_error"] / error)
        if (name, analysis) == ("pisa-tur", "reading_gpcm"):
            in_points = 81.937487 * figure(table)["standard_error"]
            assert in_points == pytest.approx(OFFICIAL_READING_ERRORS[cycle], rel=0.15)
    assert ratios == pytest.approx([1] * len(ratios), abs=0.2)
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)
