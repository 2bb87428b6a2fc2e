"""Plausible values from the raw responses of NAEP and PISA, against the official ones."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from support import SHARED_DATA, needs_shared_data
from support.population import figure
from support.warehouse import trendlink, update
from trendlink.flows import open_warehouse

pytestmark = [needs_shared_data, pytest.mark.long]

CYCLES = ("2009", "2012", "2015")


def test_naep_s_subscales_and_composite(tmp_path):
    study = SHARED_DATA / "naep-primer" / "official.toml"
    update(study, "--warehouse", tmp_path / "warehouse")
    with open_warehouse(study, warehouse=tmp_path / "warehouse") as warehouse:
        estimates = warehouse.table("estimates")
    official = json.loads((study.parent / "official.json").read_text())["results"]
    assert len(official) == 6
    for scale, results in official.items():
        ours = estimates.filter(domain=scale)
        assert figure(ours)["estimate"] == pytest.approx(
            results["all"]["mean"], abs=1 if scale == "composite" else 1.5
        )
        assert figure(ours, "sd")["estimate"] == pytest.approx(results["all"]["sd"], abs=1.5)
    ours, results = estimates.filter(domain="composite"), official["composite"]
    assert figure(ours)["standard_error"] == pytest.approx(results["all"]["se"], rel=0.1)
    for grouping, column, groups in (("sex", "DSEX", "12"), ("race", "SDRACEM", "123")):
        for group in groups:
            mean = figure(ours, "mean", group, grouping=grouping)["estimate"]
            assert mean == pytest.approx(results[f"{column}={group}"]["mean"], abs=2)


def covariance(first, second, weights):
    return np.mean([np.cov(*pair, aweights=weights) for pair in zip(first.T, second.T, strict=True)], axis=0)


@pytest.fixture(scope="module")
def pisa(request, tmp_path_factory):
    """By cycle, ours and the official: the correlation of mathematics and reading, and the slope on ESCS."""
    folder = tmp_path_factory.mktemp("pisa")
    study = shutil.copytree(SHARED_DATA / "pisa-tur", folder / "study", copy_function=shutil.copyfile)
    study.chmod(0o700)
    text = (study / "study.toml").read_text("utf-8").partition("[analyses.")[0]
    text += f'[analyses.main]\nmodel = "{request.param}"\n'
    (study / "study.toml").write_text(text.replace("[data]", '[data]\nbackground = ["ESCS"]'), "utf-8")
    update(study)
    trendlink("export", study, "--out", folder / "out", "--plausible-values", "--format", "parquet")
    exported = pl.read_parquet(folder / "out" / "plausible_values.parquet").drop_nulls(["pv1", "ESCS"])
    correlations, slopes = {cycle: [] for cycle in CYCLES}, {cycle: [] for cycle in CYCLES}
    for cycle in CYCLES:
        math, reading = (exported.filter(cycle=cycle, domain=domain) for domain in ("math", "reading"))
        ids = ["CNTSTUID"] if cycle == "2015" else ["SCHOOLID", "StIDStd"]
        file = pl.read_csv(study / f"pisa{cycle}.csv.gz", infer_schema=False)
        file = math.select("person").join(
            file.with_columns(person=pl.concat_str(ids, separator="/")), "person", maintain_order="left"
        )
        ours = [rows.select(r"^pv\d+$").to_numpy() for rows in (math, reading)]
        official = [file.select(rf"^PV\d+{name}$").cast(pl.Float64).to_numpy() for name in ("MATH", "READ")]
        for first, second in (ours, official):
            matrix = covariance(first, second, math["weight"])
            correlations[cycle].append(matrix[0, 1] / np.sqrt(matrix.diagonal().prod()))
            slopes[cycle].append(
                np.polyfit(math["ESCS"], first.mean(axis=1), 1, w=np.sqrt(math["weight"]))[0]
            )
    return correlations, slopes


@pytest.mark.parametrize("pisa", ["auto", "2pl"], indirect=True)
def test_pisa_s_correlation_of_subjects(pisa):
    for ours, official in pisa[0].values():
        assert ours == pytest.approx(official, abs=0.07)


@pytest.mark.parametrize("pisa", ["auto", "2pl"], indirect=True)
@pytest.mark.parametrize("cycle", CYCLES)
def test_pisa_s_slope_on_status(pisa, cycle, request):
    if request.node.callspec.params == {"pisa": "auto", "cycle": "2015"}:
        reason = "9% steeper: PISA models no guessing, which narrows the SD of a cycle that scores lower"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    ours, official = pisa[1][cycle]
    assert ours == pytest.approx(official, rel=0.07)
