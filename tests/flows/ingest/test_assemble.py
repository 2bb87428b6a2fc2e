import io
import pickle
from zipfile import ZipFile

import duckdb
import numpy as np
import polars as pl
import pytest

from support.inputs import (
    CLEAN,
    CSV,
    ITEMS,
    KEYS,
    as_frame,
    booklet_scores,
    content,
    raw_and_scored,
    refusal,
    scored,
    write_study,
)
from trendlink.flows.ingest import ingest_cycle
from trendlink.flows.ingest.coverage import require_items_found
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import score
from trendlink.flows.ingest.stored import read_stored
from trendlink.flows.warehouse import codec
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

FRAME = pl.read_csv(io.StringIO(CSV), infer_schema=False)
LONG = FRAME.unpivot(index=["id", "region", "w"], variable_name="item").drop_nulls("value")
LONG_KEYS = KEYS + '\nlong = { item = "item", response = "value" }'


def ingested(folder):
    study = load_study(folder)
    table = read_item_table(study)
    ingest_cycle(study.cycles[0], table, folder / "cycle.duckdb")
    return folder / "cycle.duckdb", table


def test_a_stored_cycle_is_rescored_and_faulted_without_its_input(tmp_path):
    file, table = ingested(write_study(tmp_path))
    rekeyed = read_item_table(load_study(write_study(tmp_path, items=ITEMS.replace("B", "A"))))
    narrowed = read_item_table(load_study(write_study(tmp_path, items=ITEMS.replace("q1,1,,9", "q1,1,,"))))
    (tmp_path / "2020.csv").unlink()
    cycle = score(read_stored(file), table.rules("2020", "all"))
    assert cycle.sample.responses.scores.tolist() == CLEAN["scores"]
    assert cycle.persons().rows() == list(zip(CLEAN["ids"], CLEAN["weights"], strict=True))
    assert score(read_stored(file), rekeyed.rules("2020", "all")).sample.responses.scores[:, 2].tolist() == [
        0,
        1,
        -1,
        0,
    ]
    with pytest.raises(
        Refusal, match=r'2020\.csv, row 4, column "q1": found "9", but item q1 is scored 0 to 1'
    ):
        score(read_stored(file), narrowed.rules("2020", "all"))
    assert file.stat().st_mode & 0o077 == 0


def test_a_cycle_from_a_later_release_is_refused(tmp_path):
    file, table = ingested(write_study(tmp_path))
    with duckdb.connect(file) as connection:
        connection.execute("UPDATE cycle SET format = format + 1").fetchall()
    with pytest.raises(Refusal, match="later release"):
        score(read_stored(file), table.rules("2020", "all"))


def test_a_refusal_names_every_fault_writes_nothing_and_keeps_ids_out_of_logs(tmp_path):
    data = "id,region,w,q1\nS777,a,1,1\nS778,a,-3.25,1\nS777,a,,0\n"
    with pytest.raises(Refusal) as caught:
        ingested(write_study(tmp_path, data))
    text = str(pickle.loads(pickle.dumps(caught.value)))
    assert 'row 3, column "w": found "-3.25", but a weight must be a number of 0 or more (and 1 more' in text
    assert 'row 4, column "id": found "S777", but this person is already in row 2' in text
    assert "already in row 2" in caught.value.without_values()
    assert not any(value in caught.value.without_values() for value in ("S777", "3.25"))
    assert not (tmp_path / "cycle.duckdb").exists()


@pytest.mark.parametrize("keys", ['person = "id"', ""])
def test_the_order_of_rows_and_columns_does_not_reach_the_sample(tmp_path, keys):
    frame = as_frame(booklet_scores(1, 300)).with_columns(g=pl.col("id") % 2)
    items = pl.DataFrame({"item": frame.columns[1:-1], "max_score": 1})
    keys += '\ngroups = { g = "g" }'
    first = scored(write_study(tmp_path, frame, keys, items))
    mixed = frame.sample(fraction=1, shuffle=True, seed=2).select(frame.columns[::-1])
    second = scored(write_study(tmp_path, mixed, keys, items.reverse()))
    assert np.array_equal(first.sample.responses.scores, second.sample.responses.scores)
    with ZipFile(io.BytesIO(), "w") as archive:
        parts = [[cycle.sample.responses, cycle.sample.design] for cycle in (first, second)]
        assert codec.encode(parts[0], archive) == codec.encode(parts[1], archive)
    assert first.groups.equals(second.groups)


def test_without_ids_a_person_is_named_by_row(tmp_path):
    found = content(write_study(tmp_path, keys='weight = "w"'))
    assert dict(zip(found["ids"], found["weights"], strict=True)) == {
        "1": 1.5,
        "2": 2.25,
        "3": 1200.5,
        "4": 4,
    }


def test_a_long_file_counts_each_person_once(tmp_path):
    extra = pl.DataFrame([("001", None, "4.0", "q7", "1")], LONG.schema, orient="row")
    write_study(tmp_path, pl.concat([LONG, extra]), LONG_KEYS)
    assert content(tmp_path) == CLEAN
    assert "rows for q7" in raw_and_scored(tmp_path)[0].notes[0].message


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("010", "Süd", "1.5", "q1", "0"), "row 12: this person answers item q1 already in row 2"),
        (("002", "Nord", "7", "q2", "0"), 'row 12, column "w": found "7.0", but the same person has another'),
        (("002", "Nord", "2.25", None, "0"), 'row 12, column "item": the response has no item'),
    ],
)
def test_a_long_file_must_agree_with_itself(tmp_path, row, message):
    data = pl.concat([LONG, pl.DataFrame([row], LONG.schema, orient="row")])
    assert message in str(refusal(write_study(tmp_path, data, LONG_KEYS)))


def test_a_cycle_of_booklets_with_a_student_file(tmp_path):
    FRAME[:3].drop("region", "w").write_csv(tmp_path / "book1.csv")
    FRAME[3:].select("q3", "q2", "id").write_parquet(tmp_path / "book2.parquet")
    students = FRAME.select("w", "id", "region").reverse()
    students.write_csv(tmp_path / "students.csv", separator=";")
    write_study(tmp_path, None, KEYS + '\nstudents = "students.csv"', file="book*")
    assert content(tmp_path) == CLEAN

    pl.concat([students, students[:1].with_columns(id=pl.lit("099"))]).write_csv(tmp_path / "students.csv")
    raw, cycle = raw_and_scored(tmp_path)
    assert cycle.sample.responses.answered.tolist() == [True] * 4 + [False]
    assert "no row of responses" in raw.notes[0].message

    pl.concat([students[1:], students[1:2]]).write_csv(tmp_path / "students.csv")
    text = str(refusal(tmp_path))
    assert 'students.csv, row 5, column "id": found "003", but this person is already in row 2' in text
    assert 'book2.parquet, row 1, column "id": found "001", but no student file has this person' in text

    students.with_columns(w=pl.lit("1")).write_csv(tmp_path / "students.csv")
    FRAME[:3].write_csv(tmp_path / "book1.csv")
    [problem] = refusal(tmp_path).problems
    assert (problem.file, problem.column, problem.others) == ("book1.csv", "w", 2)


def test_a_person_may_not_be_in_two_files_unless_a_second_id_tells_them_apart(tmp_path):
    for country in "ab":
        FRAME.with_columns(country=pl.lit(country)).write_csv(tmp_path / f"c{country}.csv")
    assert "already in row 2 of ca.csv" in str(refusal(write_study(tmp_path, None, file="c?.csv")))
    write_study(tmp_path, None, 'person = ["country", "id"]', file="c?.csv")
    assert content(tmp_path)["ids"][3:5] == ["a/010", "b/001"]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"data": CSV.replace("region", "regoin")},
            'the column "region" is missing.\nDid you mean "regoin"?',
        ),
        ({"data": CSV.replace("id,", "nr,")}, 'the column "id" is missing'),
        ({"data": CSV.replace("002", "")}, 'row 3, column "id": the cell is empty'),
        ({"data": CSV.replace("2.25", "inf")}, 'row 3, column "w": found "inf"'),
        ({"data": CSV.replace("Nord", "süd")}, "only in letter case"),
        ({"data": CSV.replace("Nord", "Süd.")}, "a final mark"),
        ({"data": "id,region,w,q1\n1,a,1,\n"}, "no person has a response"),
        (
            {"data": "id,region,w,q1\n" + "".join(f"{n},a,1,{n}\n" for n in range(1001))},
            "1,000 different codes",
        ),
        (
            {"data": "id,region,w,q1\n" + "".join(f"{n},{n},1,1\n" for n in range(1001))},
            "1,001 different values",
        ),
        ({"items": "cycle,item,max_score\n2020,q1,1\n2020,q4,1"}, "there is no column q4"),
        ({"keys": 'conditioning = { numbers = ["region"] }'}, "must hold numbers"),
    ],
)
def test_a_fault_is_named(tmp_path, study, message):
    assert message in str(refusal(write_study(tmp_path, **study)))


def test_an_item_without_a_cycle_must_be_in_some_file(tmp_path):
    file, table = ingested(write_study(tmp_path, items=ITEMS + "q4,1,,,\n"))
    require_items_found(table, [read_stored(file).items, ["q4"]])
    with pytest.raises(Refusal, match=r"items\.csv, row 5: no cycle's file has the item q4"):
        require_items_found(table, [read_stored(file).items])
