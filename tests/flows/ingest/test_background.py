import numpy as np
import polars as pl
import pyreadstat
import pytest

from support.inputs import raw_and_scored, write_study
from trendlink.flows.ingest.background import read_background
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

N = 40
ITEMS = "item,max_score\nq1,1\nq2,1\n"
INDEX = np.random.default_rng(0).normal(size=N).round(2)


def persons(**columns):
    number = np.arange(N)
    return pl.DataFrame({"id": number, "q1": number % 2, "q2": number // 2 % 2} | columns, strict=False)


def background(folder, data, names, keys='person = "id"', **files):
    """The background, and the stored persons' ids."""
    write_study(folder, data, f"{keys}\nbackground = {names}", ITEMS, **files)
    raw, scored = raw_and_scored(folder)
    return read_background(load_study(folder).cycles[0], raw), scored.ids.to_list()


def test_columns_get_their_kinds_and_follow_the_persons_in_any_order(tmp_path):
    data = persons(
        s_index=INDEX,
        s_age=100 + np.arange(N),
        s_books=np.arange(N) % 12,
        s_town=["north", None, "NA", "south"] * 10,
        s_code=[f"{k:03d}" for k in range(N)],
        s_direct=INDEX,
        other=INDEX,
    )
    keys = 'person = "id"\nconditioning = { numbers = ["s_direct"] }'
    read, ids = background(tmp_path, data.reverse(), '["S_*"]', keys)
    assert ids == [str(k) for k in range(N)]
    kinds = {name: kind == pl.Enum for name, kind in read.columns.schema.items()}
    assert kinds == {"s_age": False, "s_books": True, "s_code": True, "s_index": False, "s_town": True}
    assert read.columns["s_index"].to_list() == INDEX.tolist()
    assert read.columns["s_town"].to_list() == ["north", None, None, "south"] * 10
    assert [(note.code, note.column, note.n) for note in read.notes] == [("text_as_blank", "s_town", 10)]


def test_a_pattern_passes_over_items_and_ids_and_persons_need_no_id(tmp_path):
    data = persons(index=INDEX).drop("id").write_csv().replace("\n", "\n,,\n", 3)
    read, ids = background(tmp_path, data, '["*"]', keys="")
    assert read.columns.to_dict(as_series=False) == {"index": [INDEX[int(place) - 1] for place in ids]}


def test_a_student_file_and_a_long_file_each_give_their_columns(tmp_path):
    rows = persons(index=INDEX).unpivot(
        ["q1", "q2"], index=["id", "index"], variable_name="q", value_name="x"
    )
    persons(age=100 + np.arange(N)).select("id", "age").reverse().write_csv(tmp_path / "students.csv")
    keys = 'person = "id"\nlong = { item = "q", response = "x" }\nstudents = "students.csv"'
    read, _ = background(tmp_path, rows, '["*"]', keys)
    assert read.columns.to_dict(as_series=False) == {"age": list(range(100, 140)), "index": INDEX.tolist()}
    rows[N + 3, "index"] = 7.5
    with pytest.raises(Refusal, match=r'row 45, column "index".*another value'):
        background(tmp_path, rows, '["*"]', keys)


def test_an_index_stays_a_number_beside_labels_and_codes_for_missing_values(tmp_path):
    data = persons(index=np.r_[9997, 9999, INDEX[2:]], job=np.arange(N) % 20).cast(pl.Float64)
    labels = {
        "index": {9997: "Not applicable", 9999: "No response"},
        "job": {k: f"job {k}" for k in range(20)},
    }
    pyreadstat.write_sav(
        data,
        tmp_path / "2020.sav",
        column_labels={"index": "Home possessions"},
        variable_value_labels=labels,
        missing_ranges={"index": [9997]},
    )
    keys = 'person = "id"\nlabels = { job = { 3 = "nurse" } }'
    read, _ = background(tmp_path, None, '["index", "job"]', keys, file="2020.sav")
    assert read.columns["index"].to_list() == [None, None, *INDEX[2:]]
    assert [(note.code, note.n) for note in read.notes] == [("code_as_blank", 1)]
    assert [read.value_labels["job"][value] for value in "23"] == ["job 2", "nurse"]
    assert read.variable_labels == {"index": "Home possessions"}


@pytest.mark.parametrize(
    ("cell", "names", "message"),
    [
        ("0.5", '["indx"]', 'the column "indx" is missing.*Did you mean "index"'),
        ("0.5", '["ST*"]', r'"ST\*" is missing'),
        ("0.5", '["q1"]', "an item's responses"),
        ("unknown", '["index"]', 'row 7, column "index": found "unknown".*other cells hold numbers'),
        ("#REF!", '["index"]', "row 7.*a formula has left no value"),
    ],
)
def test_faults_are_refused(tmp_path, cell, names, message):
    cells = [cell if k == 5 else str(value) for k, value in enumerate(INDEX)]
    with pytest.raises(Refusal, match=f"(?s){message}"):
        background(tmp_path, persons(index=cells), names)


@pytest.mark.parametrize("zeros", [["-0.0", "0.0"], ["0.0", "-0.0"]])
def test_a_zero_does_not_take_its_sign_from_another_row(tmp_path, zeros):
    """Or a further delivery would change what is stored of the others, and have their values drawn again."""
    found, _ = background(tmp_path, persons(index=[*zeros, *map(str, INDEX[2:])]), ["index"])
    assert [str(value) for value in found.columns["index"][:2]] == ["0.0", "0.0"]
