import numpy as np
import polars as pl
import pytest

from support.inputs import as_frame, booklet_scores, raw_and_scored, scored, write_study
from trendlink.flows import checks

SCORES = booklet_scores(1)
ITEMS = pl.DataFrame({"item": as_frame(SCORES).columns[1:], "max_score": 1, "omitted": 9})


def read(folder, codes, items=ITEMS):
    raw, cycle = raw_and_scored(write_study(folder, as_frame(codes), 'person = "id"', items))
    return raw, cycle, checks.item_statistics(cycle)


def test_counts_and_weighted_rates_by_hand(tmp_path):
    row = checks.item_statistics(scored(write_study(tmp_path))).row(0, named=True)
    assert (row["n_presented"], row["n_persons"], row["n_omitted"], row["n_not_reached"]) == (3, 3, 1, 0)
    assert row["facility"] == pytest.approx(1.5 / 1204.25)
    assert row["omitted_rate"] == pytest.approx(1200.5 / 1204.25)


def test_on_complete_data_the_correlation_is_the_usual_item_rest_one(tmp_path):
    scores = np.abs(SCORES) * (np.random.default_rng(0).random(SCORES.shape) < 0.9)
    expected = [np.corrcoef(column, scores.sum(axis=1) - column)[0, 1] for column in scores.T]
    assert read(tmp_path, scores)[2]["item_rest_correlation"].to_list() == pytest.approx(expected)


def test_sound_booklet_data_have_every_statistic_and_no_finding(tmp_path):
    raw, cycle, statistics = read(tmp_path, SCORES)
    assert (statistics["item_rest_correlation"] > 0.25).all()
    assert statistics["n_persons"].to_list() == [1000] * 12
    assert not [*checks.wrong_keys("a", raw, cycle), *checks.zero_heap("a", cycle)]
    assert checks.shared_items({"a": statistics, "b": statistics[:5]}).rows() == [("a", "b", 5)]


def test_a_wrong_key_and_a_reversed_item_are_pointed_out(tmp_path):
    codes = SCORES.copy()
    distractors = np.random.default_rng(2).choice([1, 2, 4], len(codes))
    codes[:, 0] = np.select([SCORES[:, 0] == 1, SCORES[:, 0] == 0], [3, distractors], -1)
    codes[:, 5] = np.where(SCORES[:, 5] < 0, -1, 1 - SCORES[:, 5])
    items = ITEMS.with_columns(key=pl.when(pl.col("item") == "i00").then(2))
    found = {each.item: each.text for each in checks.wrong_keys("a", *read(tmp_path, codes, items)[:2])}
    assert list(found) == ["i00", "i05"]
    assert "those who chose 3 do better" in found["i00"]


def test_a_jump_in_omissions_is_pointed_out(tmp_path):
    def omitting(seed, rates):
        omits = (np.random.default_rng(seed).random(SCORES.shape) < rates) & (SCORES >= 0)
        return read(tmp_path, np.where(omits, 9, SCORES))[2]

    cycles = {"a": omitting(1, 0.05), "b": omitting(2, np.where(np.arange(12) == 4, 0.25, 0.05))}
    assert [(each.cycle, each.item) for each in checks.omission_jumps(cycles)] == [("b", "i04")]


def test_absent_persons_scored_as_zero_are_pointed_out(tmp_path):
    codes = SCORES.copy()
    codes[:120] = np.minimum(codes[:120], 0)
    assert [each.kind for each in checks.zero_heap("a", read(tmp_path, codes)[1])] == ["zero scores"]


def test_a_panel_whose_ids_do_not_recur_is_pointed_out():
    ids = {"a": pl.Series(["01", "02"]), "b": pl.Series(["2", "3"]), "c": pl.Series(["7"])}
    assert [each.cycle for each in checks.unrepeated_persons(ids)] == ["c"]
