"""Concurrent calibration of the third-party studies, against TAM's results."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import irt_core
from irt_core import sampling
from support import SHARED_DATA, needs_shared_data
from support.inputs import with_omissions_as_zeros
from trendlink.flows.ingest import ingest_cycle
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import score
from trendlink.flows.ingest.stored import read_stored
from trendlink.schemas.study import load_study


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize("name", ["datadif", "kb36", "timss-nzl", "timss-tur-mode", "eat-trends", "pisa-tur"])
def test_concurrent_results_match(name, tmp_path):
    study = load_study(with_omissions_as_zeros(SHARED_DATA / name, tmp_path / "study"))
    table = read_item_table(study)
    for cycle in study.cycles:
        ingest_cycle(cycle, table, tmp_path / f"{cycle.name}.duckdb")
    for analysis in json.loads((SHARED_DATA / name / "expected.json").read_text())["analyses"].values():
        samples, expected = {}, analysis["concurrent"]
        for cycle in study.cycles:
            rules = table.rules(cycle.name, analysis.get("domain", "all"))
            sample = score(read_stored(tmp_path / f"{cycle.name}.duckdb"), rules).sample
            samples[cycle.name] = replace(sample, design=sampling.independent(sample.design.weights))
        # The expected results keep weak items invariant.
        fit = irt_core.calibrate(samples, analysis["model"], "concurrent", min_slope=-np.inf)
        mu, sigma = (np.array(list(expected[key].values())) for key in ("mu", "sigma"))
        np.testing.assert_allclose(fit.mean / fit.sd[0], mu / sigma[0], atol=1e-3)
        np.testing.assert_allclose(fit.sd / fit.sd[0], sigma / sigma[0], atol=1e-3)
        assert -2 * fit.log_likelihood == pytest.approx(expected["deviance"], abs=0.5)
        both = pl.DataFrame(expected["items"]).join(fit.item_parameters, on="item", suffix="_found")
        np.testing.assert_allclose(both["a_found"], both["a"], atol=5e-3)
        np.testing.assert_allclose(
            both["a_found"] * both["b_found"], both["a"] * both["b"], atol=5e-3, rtol=5e-3
        )
