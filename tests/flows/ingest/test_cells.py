"""A cell is not administered only if it is empty or declared so."""

import io
import re
import zipfile

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from support.inputs import CLEAN, CSV, ITEMS, KEYS, content, raw_and_scored, refusal, scored, write_study
from trendlink.flows.ingest.readers import cells
from trendlink.flows.ingest.readers.identifiers import rounded
from trendlink.flows.ingest.scoring import NOT_REACHED, OMITTED

ID = 'person = "id"'


def outcomes(folder):
    """Those of the item q."""
    return scored(folder).outcomes[:, 0].tolist()


def study(folder, header, row, codes=None, **more):
    """The item q with these cells, beside an item that everyone answered."""
    data = codes and pl.DataFrame({"q": codes, "z": 1}).with_row_index("id")
    items = f"item,max_score,{header}\nq,1,{row}\nz,1{',' * (header.count(',') + 1)}\n"
    return write_study(folder, data, ID, items, **more)


@pytest.mark.parametrize(
    ("header", "row", "codes", "expected"),
    [
        ("omitted", ".", ["1", ".", None], [1, OMITTED, -1]),
        ("omitted", ".", ["1", "."], [1, OMITTED]),
        ("omitted", "9 NA", ["1", "na", "."], [1, OMITTED, -1]),
        ("omitted", "NA", ["1", "NA", None], [1, OMITTED, -1]),
        ("omitted", '"""NA"""', ["1", "NA"], [1, OMITTED]),
        ("omitted", '""""""', ["1", None, "0"], [1, OMITTED, 0]),
        ("omitted,not_reached", ".,NULL 8", ["1", ".", "NULL"], [1, OMITTED, NOT_REACHED]),
        ("omitted,not_reached", "NA,NA", ["1", "NA"], [1, -1]),
        ("score_map", "Na:1 K:0 .:0", ["Na", "K", ".", "NULL"], [1, 0, 0, -1]),
        (
            "score_map",
            '"""a b"":1, ""1,2;3"":0|""5"""""":0 1:30:0"',
            ["A  b", "1,2;3", '5"', "1:30"],
            [1, 0, 0, 0],
        ),
        ("score_map", '"0,5:1,1:0 -1.50:0"', ["0.50", ",5", "1,000", "-1,5", "5.0E-01"], [1, 1, 0, 0, 1]),
        ("key,omitted", 'TRUE,"""no answer"""', ["true", "False", "No answer", "1"], [1, 0, OMITTED, 1]),
        ("key,options", "B,7", ["B", "G"], [1, 0]),
    ],
)
def test_a_declaration_comes_before_blanks(tmp_path, header, row, codes, expected):
    assert outcomes(study(tmp_path, header, row, codes)) == expected


@pytest.mark.parametrize(
    ("header", "row", "codes", "message"),
    [
        ("omitted", "NA", ["1", "NA"], "it may be a code"),
        ("omitted,testlet", ".,.", ["1", "."], "it may be a code"),
        ("score_map", "0:0 1:1", ["1", "01"], "has no such code"),
        ("key,options", "B,4", ["B", "E"], "has no such code"),
        ("key", "A;C", ["A", "A;C"], 'in double quotes: "A;C"'),
        ("omitted", '"""open"', ["1"], "quotation mark is not closed"),
    ],
)
def test_or_it_is_refused(tmp_path, header, row, codes, message):
    assert message in str(refusal(study(tmp_path, header, row, codes)))


def test_a_declared_point_that_no_cell_has_is_noted(tmp_path):
    [note] = raw_and_scored(study(tmp_path, "omitted", ".", ["1", None]))[0].notes
    assert 'set blank = "omitted"' in note.message


NUMBERS = pl.DataFrame({"id": [1, 2, 3, 4], "q": [1.0, None, 8.0, 7.0], "z": 1.0})


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("writer", ["sav", "por", "dta", "xport"])
def test_system_missing_can_be_declared(tmp_path, writer, long):
    file, rest = (
        f"a.{writer.replace('xport', 'xpt')}",
        'long = { item = "variable", response = "value" }' * long,
    )
    getattr(pyreadstat, f"write_{writer}")(NUMBERS.unpivot(index="id") if long else NUMBERS, tmp_path / file)
    header = "omitted,not_reached,not_administered"
    assert outcomes(study(tmp_path, header, ".,8,7", file=file, rest=rest)) == [1, OMITTED, NOT_REACHED, -1]
    assert outcomes(study(tmp_path, header, "7,8,", file=file, rest=rest)) == [1, -1, NOT_REACHED, OMITTED]


def test_a_nan_is_a_blank_unless_it_is_declared(tmp_path):
    NUMBERS.with_columns(q=pl.Series([1, None, float("nan"), 0], strict=False)).write_parquet(
        tmp_path / "a.pq"
    )
    assert outcomes(study(tmp_path, "omitted", "", file="a.pq", rest="blanks = []")) == [1, -1, -1, 0]
    assert outcomes(study(tmp_path, "omitted", "NaN", file="a.pq")) == [1, -1, OMITTED, 0]


def test_a_transport_file_keeps_its_special_missing_values(tmp_path):
    pyreadstat.write_xport(NUMBERS, tmp_path / "a.xpt")
    data = (tmp_path / "a.xpt").read_bytes()
    # 8 and 7 as IBM's doubles become .R and .O.
    data = data.replace(b"A\x80" + bytes(6), b"R" + bytes(7)).replace(b"Ap" + bytes(6), b"O" + bytes(7))
    (tmp_path / "a.xpt").write_bytes(data)
    assert outcomes(study(tmp_path, "omitted,not_reached", ".o,.r", file="a.xpt")) == [
        1,
        -1,
        NOT_REACHED,
        OMITTED,
    ]
    assert 'found ".O"' in str(refusal(study(tmp_path, "not_reached", ".r", file="a.xpt")))


def test_a_portable_file_keeps_its_user_missing_values(tmp_path):
    pyreadstat.write_por(NUMBERS, tmp_path / "a.por")
    text = "".join((tmp_path / "a.por").read_text().splitlines())
    declared, n = re.subn(r"(1/Q(?:\w+/){6})", r"\g<1>88/87/", text)  # the record 8 names a missing value
    assert n == 1
    declared += "Z" * (-len(declared) % 80)
    (tmp_path / "a.por").write_text("".join(line + "\n" for line in re.findall(".{80}", declared)))
    assert pyreadstat.read_por(tmp_path / "a.por")[0]["Q"].isna().sum() == 3
    assert outcomes(study(tmp_path, "omitted,not_reached", "7,8", file="a.por")) == [
        1,
        -1,
        NOT_REACHED,
        OMITTED,
    ]


def workbook(path, cell, column=2, is_calculated=True):
    """Two persons below an empty row; the second has this XML for one cell."""
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["id", "q", "z", "g"], [1, 1, 1, 1], [2, 1, 1, 1]], 1):
            sheet.write_row(number, 1, row)
        sheet.write(3, column, 4321)
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            text = source.read(name).decode().replace("><v>4321</v>", cell)
            target.writestr(name, text.replace(' fullCalcOnLoad="1"', "") if is_calculated else text)


@pytest.mark.parametrize("column", [2, 4])
@pytest.mark.parametrize(
    ("cell", "is_calculated"),
    [
        (' t="e"><v>#VALUE!</v>', True),
        (' t="e"><f>1/0</f><v>#DIV/0!</v>', True),
        (' t="e"><v>#REF!</v>', True),
        ("><f>A1+1</f><v></v>", True),
        ('><f t="shared" si="0"/><v/>', True),
        ("><f>A1+1</f>", True),
        ("><f>A1+1</f><v>0</v>", False),
    ],
)
def test_a_failed_formula_is_refused(tmp_path, cell, is_calculated, column):
    workbook(tmp_path / "a.xlsx", cell, column, is_calculated)
    [problem] = refusal(study(tmp_path, "key", "", file="a.xlsx", rest='groups = { g = "g" }')).problems
    assert (problem.row, problem.column) == (4, "g" if column == 4 else "q")
    assert "a formula has left no value" in problem.rule


@pytest.mark.parametrize(
    ("cell", "column", "expected"),
    [
        ("><f>A1</f><v>0</v>", 2, 0),
        (' t="str"><f>""</f><v></v>', 2, -1),
        (' t="e"><v>#N/A</v>', 2, -1),
        (' t="e"><v>#REF!</v>', 4, 1),
    ],
)
def test_a_formulas_value_counts_and_an_unused_column_does_not(tmp_path, cell, column, expected):
    workbook(tmp_path / "a.xlsx", cell, column)
    assert outcomes(study(tmp_path, "key", "", file="a.xlsx")) == [1, expected]


def test_an_error_cell_of_an_opendocument_sheet_is_refused(tmp_path):
    error = 'office:value-type="string" office:string-value="" calcext:value-type="error"'
    rows = "".join(
        "<table:table-row>"
        + "".join(
            f"<table:table-cell {error if '#' in text else error.split()[0]}>"
            f"<text:p>{text}</text:p></table:table-cell>"
            for text in row
        )
        + "</table:table-row>"
        for row in (["id", "q", "z"], ["1", "1", "1"], ["2", "#VALUE!", "1"])
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:body><table:table table:name="a">{rows}</table:table></office:body>'
        )
    assert 'row 3, column "q": found "#VALUE!"' in str(refusal(study(tmp_path, "key", "", file="a.ods")))


@pytest.mark.parametrize(
    ("ids", "are_rounded"),
    [
        (["3.601e+06", "3.6e+06"], True),
        (["3,601E+06", "3,602E+06"], True),
        (["3.601E6", "3.602E6"], True),
        (["4e+06", "5e+06"], True),
        (["1.23457E+11", "99999999999"], True),
        (["123457000000", "123458000000"], True),
        (["1.2345678901234568e+17"], True),
        ([f"12345678901234{digit}00" for digit in range(5)], True),
        ([2.0**60, 2.0**61], True),
        (pl.Series([20230001, 20230002], dtype=pl.Float32), True),
        (["99999", "1e+05", "100001"], False),
        (["1.01E+02", "1E+02"], False),
        (["3.601001E+06", "3.6E+06"], False),
        (["4E6", "12E5"], False),
        ([f"1234567890123450{digit}" for digit in range(10)], False),
        ([123456789012.0, 123456000000.0], False),
    ],
)
def test_rounded_ids_are_told_from_whole_ones(ids, are_rounded):
    column = pl.Series(ids)
    assert rounded(column, cells.labels(column, ()), is_id=True).any() == are_rounded


def test_text_that_is_taken_for_no_group_is_counted(tmp_path):
    notes = raw_and_scored(write_study(tmp_path, CSV.replace("Süd", "NA")))[0].notes
    assert [(note.code, note.column, note.n) for note in notes] == [
        ("text_as_blank", "region", 2),
        ("empty_cells", "region", 1),
    ]
    assert '2 of 4 persons have NA in the column "region"' in notes[0].message
    kept = content(write_study(tmp_path, CSV.replace("Süd", "NA"), KEYS + "\nblanks = []"))
    assert kept["groups"]["region"] == [None, "Nord", "NA", "NA"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("testlets", "testlet"),
        ("Domains", "domain"),
        ("doamin", "domain"),
        ("testlet id", "testlet"),
        ("scoremap", "score_map"),
        ("not-administred", "not_administered"),
        ("n_options", "options"),
        ("used", "use"),
    ],
)
def test_a_column_near_one_of_ours_is_refused_unless_ours_is_there(tmp_path, name, meant):
    items = pl.read_csv(io.StringIO(ITEMS)).with_columns(pl.lit("x").alias(name))
    assert f'Did you mean "{meant}"?' in str(refusal(write_study(tmp_path, items=items)))
    assert content(write_study(tmp_path, items=items.with_columns(pl.lit(None).alias(meant)))) == CLEAN


def test_ordinary_notes_are_near_none(tmp_path):
    notes = [
        "label",
        "note",
        "subscale",
        "subdomain",
        "content_domain",
        "format",
        "type",
        "option_a",
        "source",
    ]
    items = pl.read_csv(io.StringIO(ITEMS)).with_columns(pl.lit("x").alias(name) for name in notes)
    assert content(write_study(tmp_path, items=items)) == CLEAN


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_a_stray_byte_stops_a_file_only_in_a_column_that_is_used(tmp_path, suffix):
    frame = pd.read_csv(io.StringIO(CSV), dtype={"id": str}).assign(remark="it~s").fillna({"region": ""})
    path = tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels={"q1": {0: "it~s wrong"}})
    data = path.read_bytes().replace(b"it~s", b"it\x92s")
    assert content(write_study(tmp_path, data, file=path.name)) == CLEAN
    used = KEYS.replace('"region"', '"remark"')
    assert "encoding" in str(refusal(write_study(tmp_path, data, used, file=path.name)))
    named = content(write_study(tmp_path, data, used + '\nencoding = "cp1252"', file=path.name))
    assert named["groups"]["region"][0] == "it’s"


def test_and_so_in_a_text_file(tmp_path):
    data = CSV.replace("\n", ",remark\n").encode().replace(b"A,remark", b"A,it\x81s")
    assert content(write_study(tmp_path, data, KEYS + '\nencoding = "utf-8"')) == CLEAN
