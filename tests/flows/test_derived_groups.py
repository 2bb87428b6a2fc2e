"""Crosses, cuts and quantile groups in the study file."""

import numpy as np
import polars as pl
import pytest

from irt_core import analyze, sampling
from support.inputs import as_frame, booklet_scores, raw_and_scored, refusal, scored, write_study
from support.warehouse import edit, view
from trendlink.flows import release, update
from trendlink.flows.ingest.scoring import group_labels
from trendlink.schemas.study import Study, load_study

CSV = """id,sex,region,escs,w,q1,q2,q3
1,1,north,-1.5,1,1,2,B
2,2,north,0,1,0,1,A
3,1,south,0.25,2,1,1,B
4,,south,1.75,4,0,0,C
5,2,south,9997,1,0,0,C
6,2,south,,1,1,0,C
"""


def study(folder, groups, data=CSV, more=""):
    return write_study(folder, data, f'person = "id"\nweight = "w"\ngroups = {{ {groups} }}\n{more}')


def test_a_cross_a_cut_and_quantile_groups(tmp_path):
    groups = 'both = ["sex", "region"], sign = { column = "escs", cuts = [0, 1] }, '
    groups += 'half = { column = "escs", quantiles = 2 }'
    raw, cycle = raw_and_scored(study(tmp_path, groups))
    assert cycle.groups.to_dict(as_series=False) == {
        "both": ["1/north", "2/north", "1/south", None, "2/south", "2/south"],
        "sign": ["below_0", "from_0_to_1", "from_0_to_1", "from_1", None, None],
        "half": ["q1", "q1", "q1", "q2", None, None],
    }
    assert "code_as_blank" in [note.code for note in raw.notes]
    loaded = load_study(tmp_path)
    assert Study.from_json(loaded.to_json()).cycles == loaded.cycles


def test_a_cross_is_labelled_by_its_parts(tmp_path):
    folder = study(tmp_path, 'both = ["sex", "region"]', more='labels = { sex = { 1 = "girl" } }')
    labels = group_labels(scored(folder), {"crossed:0:both": {"1": "girl"}})
    assert labels.rows() == [("both", "1/north", "girl, north"), ("both", "1/south", "girl, south")]


@pytest.mark.parametrize(
    ("groups", "data", "message"),
    [
        ('g = { column = "escs" }', CSV, "quantiles = 4"),
        ('g = { column = "escs", cuts = [1, 0] }', CSV, "rising cuts"),
        ('g = ["sex"]', CSV, "two to five columns"),
        ('g = ["sex", "regoin"]', CSV, "regoin"),
        ('g = { column = "region", quantiles = 2 }', CSV, "must hold numbers"),
        ('g = ["sex", "region"]', CSV.replace("1,north", "1/a,b").replace("2,north", "1,a/b"), "read alike"),
    ],
)
def test_a_bad_grouping_is_refused(tmp_path, groups, data, message):
    assert message in str(refusal(study(tmp_path, groups, data)))


@pytest.mark.slow
def test_a_grouping_that_is_added_after_a_release_adds_rows_and_moves_none(published):
    release(published, "report")
    edit(published / "study.toml", 'region = "region" }', 'region = "region", both = ["sex", "region"] }')
    update(published)
    for name in ("estimates", "changes"):
        before, after = view(published, name, 1), view(published, name, 2)
        kept = after.filter(pl.col("grouping") != "both")
        assert kept.drop("version", "source").equals(before.drop("version", "source"))
        assert after.filter(grouping="both", group_value="girl/north")["standard_error"].min() > 0


@pytest.mark.slow
def test_quantile_groups_of_published_values_are_cut_among_their_persons_and_under_each_replicate(tmp_path):
    rng, person = np.random.default_rng(1), np.arange(600)
    escs = rng.normal(size=600).round(3)
    # The persons of the lowest status have no published values.
    values = np.where(escs > -1, 500 + 60 * escs + rng.normal(0, 60, (2, 600)), np.nan)
    columns = {"escs": escs, "zone": person // 30, "half": person % 2, "PV1": values[0], "PV2": values[1]}
    frame = as_frame(booklet_scores(1, 600)).with_columns(**columns).fill_nan(None)
    frame.write_csv(tmp_path / "2019.csv")
    pl.DataFrame({"item": frame.columns[1:-5], "max_score": 1}).write_csv(tmp_path / "items.csv")
    (tmp_path / "study.toml").write_text("""
        [[cycles]]
        file = "2019.csv"
        person = "id"
        replicates = { method = "jk2-full", zone = "zone", half = "half" }
        groups = { third = { column = "escs", quantiles = 3 } }
        published_values = "PV*"
    """)
    update(tmp_path)
    rows = view(tmp_path, "estimates").filter(pl.col("versus").is_null(), grouping="third", statistic="mean")
    design = sampling.jackknife(np.ones(600), frame["zone"], frame["half"], full=True)
    expected = analyze(frame, "x", values={"x": ["PV1", "PV2"]}, design=design, by=["quantiles(escs, 3)"])
    for column in ("n_persons", "estimate", "standard_error"):
        assert rows[column].to_list() == pytest.approx(expected.table[column].to_list())
