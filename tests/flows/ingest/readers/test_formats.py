import io
import tempfile
from pathlib import Path

import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inputs import CLEAN, CSV, ITEMS, KEYS, content, refusal, write_study
from trendlink.flows.ingest.readers import batches

FRAME = pl.read_csv(io.StringIO(CSV), schema_overrides={"id": pl.String})


def write_workbook(sheets, path, top=0):
    with xlsxwriter.Workbook(path) as book:
        for name, frame in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.write(0, 0, "A title")
            for number, row in enumerate([frame.columns, *frame.rows()], top):
                sheet.write_row(number, 0, row)


WRITERS = {
    "csv": lambda frame, path: frame.write_csv(path),
    "tsv": lambda frame, path: frame.write_csv(path, separator="\t"),
    "parquet": lambda frame, path: frame.write_parquet(path),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda frame, path: write_workbook({"data": frame}, path),
}
PERSON = st.tuples(
    st.sampled_from(["a", "b c", None]),
    st.floats(0.001, 1e6),
    st.sampled_from([0, 1, 8, 9]),
    st.sampled_from([0, 1, 2, 8, 9, None]),
    st.sampled_from(["A", "B", "9", None]),
)
SCORES = {0: 0, 1: 1, 2: 2, 8: -1, 9: 0, None: -1, "A": 0, "B": 1, "9": 0}


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=6)
@given(persons=st.lists(PERSON, max_size=6), long=st.booleans())
def test_a_round_trip_through_every_format(suffix, persons, long):
    persons = [("a", 1 / 3, 1, 2, "B"), *persons]
    ids = [f"{number:04d}" for number in range(len(persons))]
    frame = pl.DataFrame(
        [(id_, *person) for id_, person in zip(ids, persons, strict=True)], FRAME.schema, orient="row"
    )
    keys = KEYS
    if long:
        frame = frame.unpivot(index=["id", "region", "w"], variable_name="item")
        keys += '\nlong = { item = "item", response = "value" }'
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[suffix](frame.reverse(), str(Path(folder) / f"2020.{suffix}"))
        found = content(write_study(Path(folder), None, keys, file=f"2020.{suffix}"))
    assert found["ids"] == ids
    assert found["groups"]["region"] == [person[0] for person in persons]
    # Workbooks and portable files hold about 15 digits.
    assert found["weights"] == pytest.approx([person[1] for person in persons], rel=1e-14)
    assert found["scores"] == [
        [-1] * 3 if {*person[2:]} <= {8, 9, "9", None} else [SCORES[code] for code in person[2:]]
        for person in persons
    ]


@pytest.mark.parametrize("suffix", ["parquet", "sav", "dta", "xpt"])
def test_a_file_read_in_batches_loses_no_row(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(batches, "BATCH_CELLS", 18)
    WRITERS[suffix](FRAME, str(tmp_path / f"2020.{suffix}"))
    assert content(write_study(tmp_path, None, file=f"2020.{suffix}")) == CLEAN


def test_spss_missing_codes_are_codes_for_items_and_blanks_for_the_rest(tmp_path):
    frame = FRAME.with_columns(region=pl.Series([1, 2, 9, 1]))
    missing = {"q1": [8, 9], "region": [9], "w": [{"lo": 9999, "hi": 99999}]}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges=missing)
    found = content(write_study(tmp_path, None, file="a.sav"))
    assert (found["scores"], found["groups"]) == (CLEAN["scores"], {"region": ["1", "2", None, "1"]})
    pyreadstat.write_sav(frame.with_columns(w=99999), tmp_path / "a.sav", missing_ranges=missing)
    assert 'row 1, column "w"' in str(refusal(tmp_path))


def test_statas_missing_codes_must_be_declared(tmp_path):
    frame = FRAME.to_pandas().astype({"q1": object})
    frame.loc[2, "q1"] = "a"
    pyreadstat.write_dta(frame, tmp_path / "a.dta", missing_user_values={"q1": ["a"]})
    assert 'row 3, column "q1": found ".A"' in str(refusal(write_study(tmp_path, None, file="a.dta")))
    items = (tmp_path / "items.csv").read_text().replace("q1,1,,9", "q1,1,,.a")
    assert content(write_study(tmp_path, None, items=items, file="a.dta")) == CLEAN


def test_a_sas_data_set(tmp_path):
    """R's haven wrote the file, with .a for the omitted answer: no Python library writes the format."""
    data = Path(__file__).with_name("clean.sas7bdat").read_bytes()
    items = ITEMS.replace("q1,1,,9", "q1,1,,.a")
    assert content(write_study(tmp_path, data, items=items, file="a.sas7bdat")) == CLEAN


def test_a_stray_cell_far_out_in_a_sheet_is_refused_before_it_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD1048576", "x")
    assert "reaches to XFD1048576" in str(refusal(write_study(tmp_path, None, file="a.xlsx")))


def test_the_sheet_is_found_by_its_columns(tmp_path):
    notes = pl.DataFrame({"note": ["read me"], "author": ["x"]})
    write_workbook({"notes": notes, "data": FRAME}, tmp_path / "a.xlsx", top=2)
    assert content(write_study(tmp_path, None, file="a.xlsx")) == CLEAN
    write_workbook({"old": FRAME.with_columns(q1=7), "new": FRAME}, tmp_path / "a.xlsx", top=2)
    assert "all have the expected columns" in str(refusal(tmp_path))
    assert content(write_study(tmp_path, None, KEYS + '\nsheet = "new"', file="a.xlsx")) == CLEAN
    assert 'row 4, column "q1"' in str(
        refusal(write_study(tmp_path, None, KEYS + '\nsheet = "old"', file="a.xlsx"))
    )


@pytest.mark.parametrize("suffix", ["parquet", "sav", "zsav", "por", "dta", "xpt", "xlsx"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"2020.{suffix}"
    WRITERS[suffix](
        FRAME.sample(400, with_replacement=True).with_columns(id=pl.int_range(400), region=1), str(path)
    )
    whole = path.read_bytes()
    for kept in (0.5, 0.9):
        path.write_bytes(whole[: int(len(whole) * kept) | 1])
        assert "cut short" in str(refusal(write_study(tmp_path, None, file=path.name)))


@pytest.mark.parametrize("suffix", ["parquet", "sav", "dta", "sas7bdat", "xlsx", "csv.gz", "zip"])
def test_a_file_of_another_format_is_refused(tmp_path, suffix):
    assert "extension" in str(refusal(write_study(tmp_path, CSV, file=f"2020.{suffix}")))
