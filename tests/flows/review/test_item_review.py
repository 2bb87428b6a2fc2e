import re
import stat
import tarfile

import numpy as np
import polars as pl
import pytest

from irt_core.review.checks.agreement import Agreement
from support import ROOT
from support.inputs import as_frame
from support.review import ITEMS, draw_scores, write_cycles
from support.warehouse import edit, trendlink, update, view

SECRET = "<I>ZEBRA"


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """Two forms in opposite orders, with fatigue. i00 has a wrong key, and i15 was given to ten persons."""
    forms = np.arange(2000) % 2
    positions = np.array([np.arange(16), np.arange(16)[::-1]]) + 1
    harder = np.pad(0.8 * positions[forms] / 16, ((0, 0), (0, 20)))
    frame = as_frame(draw_scores(1, 2000, harder=harder)[:, :16]).with_columns(
        form=forms,
        sex=pl.int_range(2000) // 2 % 2,
        i00=pl.when(i00=1).then(pl.lit(SECRET)).otherwise(pl.Series(np.resize(list("ABC"), 2000))),
        i15=pl.when(pl.col("id") < 10).then("i15"),
    )
    rows = [
        {
            "item": item,
            "form": form,
            "position": place,
            "max_score": 1,
            "score_map": f"A:1 B:0 C:0 {SECRET}:0" if item == "i00" else None,
        }
        for form in (0, 1)
        for item, place in zip(ITEMS, positions[form], strict=False)
    ]
    keys = 'form = "form"\ngroups = { sex = "sex" }'
    study = write_cycles(tmp_path_factory.mktemp("reviewed"), {2023: frame}, keys, items=pl.DataFrame(rows))
    edit(study / "study.toml", "[data]", '[analyses.main]\nmodel = "2pl"\n[data]')
    return study, update(study).err


def test_a_wrong_key_is_told_to_the_owner_and_its_option_to_nobody_else(reviewed):
    study, printed = reviewed
    assert re.search(rf"Warning: 2023, item i00: .*\[wrong_key\].* That option is {SECRET}", printed)
    assert ("wrong_key", "i00") in view(study, "findings")["code", "item"].rows()
    trendlink("report", study, "--out", study / "report.html")
    trendlink("export", study, "--internal", "--out", study / "export")
    assert "Those who chose a wrong option do better" in (study / "report.html").read_text()
    assert not [
        file for file in (study / "report.html", *study.glob("export/*")) if b"ZEBRA" in file.read_bytes()
    ]


def test_the_views_have_the_item_review_and_no_figure_on_few_persons(reviewed):
    study = reviewed[0]
    fit = view(study, "item_fit")
    assert fit.filter(pl.col("item").is_in(["i01", "i14"]))["position_effect"].to_list() == pytest.approx(
        [0.65] * 2, abs=0.3
    )
    assert fit["rmsd"][1:15].max() < 0.05
    assert "position_effect" in view(study, "findings")["code"]
    assert view(study, "reliability")["form", "n_persons", "n_items"].rows() == [
        ("0", 1000, 15),
        ("1", 1000, 15),
    ]
    assert view(study, "item_dif")["dif"].abs().max() < 0.5
    for name in ("item_statistics", "item_categories", "item_fit", "item_curves", "item_dif"):
        figures = view(study, name).select("item", pl.col(pl.Float64))
        assert figures.filter(item="i15").drop("item").count().sum_horizontal().item() == 0
        assert figures.filter(item="i01").drop("item").count().sum_horizontal().item() > 0


def test_the_page_is_the_owners_and_has_flagged_items_first(reviewed):
    study = reviewed[0]
    trendlink("review", study, "--out", study / "review.html")
    page = (study / "review.html").read_text()
    assert stat.S_IMODE((study / "review.html").stat().st_mode) == 0o600
    assert "&lt;I&gt;ZEBRA" in page
    assert not re.search("<script|<I>|https?:", page)
    assert re.findall(r"<summary><b>(\w+)", page)[0] == "i00"
    assert page.count("Observed and modelled curves") == 15
    (study / "other.html").write_text("mine")
    assert "not a trendlink review" in trendlink("review", study, "--out", study / "other.html", status=1).err


def test_the_page_is_written_when_nothing_can_be_fitted(tmp_path):
    study = ROOT / "tests/flows/review/cases/degenerate-items-unnamed"
    trendlink("review", study, "--warehouse", tmp_path / "none", "--out", tmp_path / "review.html")
    assert "2 findings stop the update" in (tmp_path / "review.html").read_text()
    assert [file.name for file in tmp_path.iterdir()] == ["review.html"]


@pytest.mark.slow
def test_cycles_that_format_2_published_are_not_stopped_until_they_change(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/flows/warehouse/format002.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setattr(Agreement, "is_broken", True)
    update(tmp_path)
    [decision] = view(tmp_path, "findings").filter(code="uncorrelated_link")["decision"]
    assert "published before" in decision
    assert "Nothing new" in update(tmp_path).out
    edit(tmp_path / "incoming/2023.csv", "S2023-0001", "S2023-9001")
    assert "[uncorrelated_link]" in update(tmp_path, status=1).err
