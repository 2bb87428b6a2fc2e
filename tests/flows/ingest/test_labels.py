import gzip
import io
from pathlib import Path

import polars as pl
import pyreadstat
import pytest

from support.inputs import CLEAN, CSV, KEYS, as_frame, booklet_scores, content, refusal, scored, write_study
from support.warehouse import trendlink
from trendlink.flows import open_warehouse, update
from trendlink.flows.ingest.scoring import group_labels

FRAME = pl.read_csv(io.StringIO(CSV), schema_overrides={"id": pl.String})


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_are_kept_beside_the_codes(tmp_path, suffix):
    frame, labels = FRAME.with_columns(region=pl.Series([1, 2, 1, 3])), {1: "Süd", 2: "Nord", 7: "unused"}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(frame, tmp_path / f"a.{suffix}", variable_value_labels={"region": labels})
    cycle = scored(write_study(tmp_path, None, file=f"a.{suffix}"))
    assert cycle.groups["region"].to_list() == ["3", "2", "1", "1"]
    assert cycle.value_labels.select("grouping", "value", "label").rows() == [
        ("region", "1", "Süd"),
        ("region", "2", "Nord"),
    ]


def test_every_column_of_a_programmes_file_may_have_value_labels(tmp_path):
    roles = {name: pl.Series([1, 2, 1, 2]) for name in ("region", "book", "country")}
    labels = {name: {1: f"{name} one", 2: f"{name} two"} for name in roles}
    pyreadstat.write_sav(FRAME.with_columns(**roles), tmp_path / "a.sav", variable_value_labels=labels)
    cycle = scored(write_study(tmp_path, None, f'{KEYS}\nform = "book"\nsenate = "country"', file="a.sav"))
    assert group_labels(cycle, {}).rows() == [("region", "1", "region one"), ("region", "2", "region two")]
    assert set(cycle.value_labels["grouping"]) == {"region", "senate"}


def test_a_sas_data_set_takes_its_labels_from_the_catalog(tmp_path):
    """ReadStat's C library wrote the two files: no Python library writes their formats."""
    folder = Path(__file__).parent / "readers"
    (tmp_path / "formats.sas7bcat").write_bytes(
        gzip.decompress((folder / "formats.sas7bcat.gz").read_bytes())
    )
    keys = 'groups = { sex = "sex" }\ncatalog = "formats.sas7bcat"'
    data = (folder / "labelled.sas7bdat.gz").read_bytes()
    cycle = scored(write_study(tmp_path, data, keys, "item,max_score\nq1,1", "a.sas7bdat.gz"))
    assert cycle.value_labels.select("value", "label").rows() == [("1", "girl"), ("2", "boy")]
    assert "is no file" in str(refusal(write_study(tmp_path, keys='catalog = "lost.sas7bcat"')))


def test_rename_gives_any_column_the_studys_name(tmp_path):
    keys = KEYS + '\nrename = { Land = "region", "item one" = "q1", gone = "q2" }'
    data = CSV.replace("region", "LAND").replace("q1", "item one")
    assert content(write_study(tmp_path, data, keys)) == CLEAN
    clash = KEYS + '\nrename = { q3 = "q1" }'
    assert "`rename` gives a column the name of another" in str(refusal(write_study(tmp_path, CSV, clash)))


@pytest.mark.parametrize(
    "keys", ['groups = { "^a.*$" = "region" }', 'groups = { "*" = "region" }', 'conditioning.numbers = "^w$"']
)
def test_a_name_that_reads_as_a_pattern_is_refused(tmp_path, keys):
    assert "reads as a pattern" in str(refusal(write_study(tmp_path, keys=keys)))


def test_labels_for_no_column_are_refused(tmp_path):
    study = write_study(tmp_path, keys=KEYS + '\nlabels = { regoin = { 1 = "x" } }')
    assert 'Did you mean "region"?' in str(refusal(study))


@pytest.mark.slow
def test_labels_reach_the_views_and_the_report_without_reading_again(tmp_path):
    frame = as_frame(booklet_scores(1, 400)).with_columns(sex=pl.col("id") % 2 + 1)
    labels = {"sex": {1: "girl", 2: "boy"}}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    other = as_frame(booklet_scores(2, 400)).with_columns(frame["sex"])
    other.rename({"sex": "ST04", "i03": "renamed"}).write_csv(tmp_path / "b.csv")
    items = pl.DataFrame({"item": frame.columns[1:-1], "max_score": 1})
    keys = 'person = "id"\ngroups = { sex = "sex" }\nrename = { ST04 = "sex", renamed = "i03" }'
    later = '[[cycles]]\nname = "2024"\nfile = "b.csv"'

    def shown(view, cycle):
        with open_warehouse(tmp_path) as warehouse:
            rows = warehouse.table(view).filter(grouping="sex")
        return set(rows.select(cycle, "group_value", "group_label").rows())

    update(write_study(tmp_path, None, keys, items, "a.sav", rest=later))
    assert shown("estimates", "cycle") == {
        ("2020", "1", "girl"),
        ("2020", "2", "boy"),
        ("2024", "1", None),
        ("2024", "2", None),
    }
    assert shown("changes", "to_cycle") == {("2024", "1", "girl"), ("2024", "2", "boy")}
    with open_warehouse(tmp_path) as warehouse:
        assert len(warehouse.table("item_statistics").filter(item="i03")) == 2

    keys += '\nlabels = { SEX = { 2 = "Jungen" } }'
    result = update(write_study(tmp_path, None, keys, items, "a.sav", rest=later))
    assert not [step for step in result.computed if step.startswith(("scan", "read", "calibrate"))]
    assert shown("changes", "to_cycle") == {("2024", "1", "girl"), ("2024", "2", "Jungen")}
    trendlink("report", tmp_path, "--out", tmp_path / "report.html")
    assert "Jungen" in (tmp_path / "report.html").read_text("utf-8")
