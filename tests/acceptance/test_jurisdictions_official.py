"""Countries' official means, from their raw responses."""

import json
import shutil

import pytest

from support import SHARED_DATA, needs_shared_data
from support.warehouse import edit, update, view
from trendlink.flows import open_warehouse

pytestmark = [needs_shared_data, pytest.mark.long]


@pytest.mark.parametrize(
    ("study", "names", "tolerance"), [("timss-g4", None, 4), ("timss-g8", ["AUT", "NZL"], 8)]
)
def test_timss_2023_gives_the_official_means(study, names, tolerance, tmp_path):
    folder = SHARED_DATA / study
    update(folder / "official.toml", "--warehouse", tmp_path / "warehouse")
    official = json.loads((folder / "official.json").read_text())["results"]["2023"]
    found = dict(view(tmp_path, "trend").filter(cycle="2023", domain="math")["jurisdiction", "mean"].rows())
    for name in names or official:
        assert found[name] == pytest.approx(official[name]["mathematics"]["mean"], abs=tolerance)


def test_germany_has_no_change_and_is_no_part_of_turkiyes(tmp_path):
    study = SHARED_DATA / "pisa-official" / "study.toml"
    update(study, "--warehouse", tmp_path)
    with open_warehouse(study, warehouse=tmp_path) as warehouse:
        changes, trend = warehouse.table("changes"), warehouse.table("trend")
    assert set(changes["jurisdiction"]) == {"TUR"}
    row = trend.filter(jurisdiction="TUR", domain="math", cycle="2012").row(0, named=True)
    assert row["change"] == pytest.approx(448.0 - 445.5, abs=2 * row["total_error"])


def test_a_new_translation_in_one_country_is_no_change_of_its_mean(tmp_path):
    study = shutil.copytree(SHARED_DATA.parent / "cases" / "one-country-drifts", tmp_path / "study")
    edit(study / "study.toml", 'senate = "CNT"\ngroups = { country = "CNT" }', 'jurisdiction = "CNT"')
    update(study)
    assert abs(view(study, "trend").filter(jurisdiction="D", cycle="2022")["change"].item()) < 6
    assert len(view(study, "unique_parameters").filter(jurisdiction="D", cycle="2022")) == 8
