import polars as pl
import pytest

from support.warehouse import add_lines, change_key, edit, hold_back, newest_version, trendlink, update, view
from trendlink.flows.audit.figures import moved, published_figures
from trendlink.flows.warehouse.results import open_results


@pytest.fixture
def released(published):
    trendlink("release", "first", published)
    return published


@pytest.mark.slow
def test_released_figures_move_only_in_a_revision(released):
    printed = view(released, "trend")
    change_key(released)
    error = update(released, status=1).err
    assert f"trend: main, all, 2023, mean: {printed['mean'][2]:.4f} -> " in error
    assert newest_version(released) == 1
    assert update(released, "--revise", "a wrong key").steps == set()
    assert view(released, "versions")["revision_reason"][0] == "a wrong key"
    assert view(released, "trend", "first").equals(printed)

    add_lines(released / "study.toml", '[analyses.other]\nlink = "mm"')
    update(released)
    edit(released / "study.toml", 'link = "mm"', 'link = "haberman"')
    update(released)
    change_key(released, "A B C D")
    update(released, status=1)


@pytest.mark.slow
def test_small_moves_pass_but_do_not_add_up(published):
    edit(study := published / "study.toml", "levels = [400, 475, 550, 625]", "")
    update(published)
    trendlink("release", "first", published)
    edit(study, "mean = 500", "mean = 500.06")
    update(published)
    edit(study, "mean = 500.06", "mean = 500.12")
    assert "500.0000 -> 500.1200" in update(published, status=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        (', region = "region"', "", "-> NULL"),
        ("[analyses.main]", "[analyses.new]\n[analyses.main]", "headline"),
    ],
)
def test_a_figure_may_not_vanish_nor_the_headline_change(released, old, new, word):
    edit(released / "study.toml", old, new)
    assert word in update(released, status=1).err


def test_a_share_is_held_to_its_own_tolerance(example):
    with open_results(example / "warehouse") as results:
        before = published_figures(results)
    changed = moved(before, before.with_columns(pl.col("value") + 0.002), 0.001)
    assert changed["statistic"].str.starts_with("share").all(ignore_nulls=False)
    assert len(changed) == before.filter(pl.col("statistic").str.starts_with("share"))["value"].count()


@pytest.mark.slow
def test_a_new_cycle_changes_no_earlier_figure_or_error_unless_the_link_is_joint(unpublished):
    analyses = {
        "restricted": 'approach = "joint_restricted"',
        "curves": 'link = "haebara"',
        "robust": 'link = "haberman"\npow = 1',
        "purified": 'dif = "purify"',
        "concurrent": 'calibration = "concurrent"',
        "joint": 'approach = "joint"',
    }
    add_lines(
        unpublished / "study.toml", "\n".join(f"[analyses.{name}]\n{keys}" for name, keys in analyses.items())
    )
    deliver = hold_back(unpublished, "2023")
    update(unpublished)
    deliver()
    update(unpublished)
    with open_results(unpublished / "warehouse") as results:
        changed = moved(published_figures(results.at(1)), published_figures(results), 1e-7)
    assert set(changed["analysis"]) == {"joint"}


def test_a_name_is_used_once_and_is_no_number(released):
    assert "already" in trendlink("release", "first", released, status=1).err
    assert "number" in trendlink("release", "2", released, status=1).err
    trendlink("release", released, "it's; second")
    assert view(released, "releases")["name"].to_list() == ["first", "it's; second"]
    assert "or a release: first" in trendlink("trend", released, "--version", "third", status=1).err
