"""Programmes' published scales, continued from their raw responses."""

import json
import shutil

import pytest

from support import SHARED_DATA, needs_shared_data
from support.warehouse import edit, update
from trendlink.flows import open_warehouse

pytestmark = [needs_shared_data, pytest.mark.long]
WHOLE = {"grouping": "all"}


def views(study, warehouse, *names):
    update(study, "--warehouse", warehouse)
    with open_warehouse(study, warehouse=warehouse) as opened:
        return [opened.table(name) for name in names]


def test_timss_item_parameters_and_constants_give_austrias_official_figures(tmp_path):
    (trend,) = views(SHARED_DATA / "timss2011-aut" / "official.toml", tmp_path, "trend")
    assert trend["mean", "sd"].row(0) == pytest.approx((508.3, 62.7), abs=1.5)


def test_pisa_2015_continues_the_scale_that_was_published_for_2009_and_2012(tmp_path):
    folder = SHARED_DATA / "pisa-official"
    estimates, changes = views(folder / "official.toml", tmp_path, "estimates", "changes")
    official = json.loads((folder / "official.json").read_text())["results"]
    for cycle, domain in [(cycle, domain) for cycle in ("2009", "2012") for domain in ("math", "reading")]:
        row = estimates.filter(cycle=cycle, domain=domain, statistic="mean", **WHOLE).row(0, named=True)
        expected = official[cycle]["TUR"][domain]
        assert (row["estimate"], row["standard_error"]) == pytest.approx(
            (expected["mean"], expected["se"]), abs=0.01
        )
        assert (row["source"], row["n_persons"]) == ("published", expected["n"] if cycle == "2012" else None)
    reading = {"domain": "reading", "statistic": "mean", **WHOLE}
    since = changes.filter(to_cycle="2015", **reading).rows_by_key("from_cycle", named=True, unique=True)
    mean = estimates.filter(cycle="2015", **reading)["estimate"].item()
    assert mean == pytest.approx(428.3, abs=2 * since["2012"]["total_error"])
    assert since["2009"]["linking_error"] ** 2 == pytest.approx(
        2.602**2 + since["2012"]["linking_error"] ** 2
    )


def test_a_digital_sample_that_is_equivalent_to_the_paper_one_shows_a_mode_effect_and_no_change(tmp_path):
    study = shutil.copytree(SHARED_DATA / "timss-tur-mode", tmp_path / "study")
    edit(study / "study.toml", 'file = "digital.csv.gz"', 'file = "digital.csv.gz"\nequivalent_to = "paper"')
    trend, links, effects = views(study, tmp_path / "warehouse", "trend", "scale_links", "mode_effects")
    assert trend["mean", "sd"].rows() == [(0, 1), (0, 1)]
    # TAM's calibrations, linked by the common items.
    gpcm = json.loads((study / "expected.json").read_text())["analyses"]["gpcm"]
    linked = gpcm["links"]["mean_geometric_mean_chain"]["mu"]
    assert links["mode_effect"][1] == pytest.approx(-linked["digital"], abs=0.002)
    assert effects["mode_effect"].count() > 100
