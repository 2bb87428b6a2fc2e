import bz2
import gzip
import lzma
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from support.inputs import CLEAN, CSV, KEYS, content, raw_and_scored, refusal, scored, write_study
from trendlink.flows.ingest.readers import cells, delimited

HEADER, *ROWS = CSV.splitlines()


def quoted(line):
    return ",".join(f'"{cell}"' for cell in line.split(","))


SAVED = {
    "clean": CSV,
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "thousands": CSV.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted thousands": CSV.replace("1200.5", '"1,200.5"'),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "spaces": CSV.replace(",,", ",NA,").replace(",", " "),
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "Windows": CSV.replace("\n", "\r\n"),
    "old Mac": CSV.replace("\n", "\r"),
    "decomposed accents": CSV.replace("ü", "u\u0308", 1),
    "title": "Scores by id and region, w for weight,,,,\n\n" + CSV,
    "title with a quotation mark": 'The 12" test\n' + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n,,,,,\n  \n"),
    "row names": "\n".join([f'"",{quoted(HEADER)}', *(f'"{n}",{row}' for n, row in enumerate(ROWS, 1))]),
    "row names without a name": "\n".join(
        [quoted(HEADER), *(f'"{n * 7}",{row}' for n, row in enumerate(ROWS))]
    ),
    "separators at the end": CSV.replace("\n", ",\n"),
    "separators at the end of the rows": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "separator at the end of the header": "\n".join([HEADER + ",", *ROWS]),
    "all quoted": "\n".join(map(quoted, CSV.splitlines())),
    "1.0 for 1": CSV.replace(",1,", ",1.0,").replace(",9,", ",9.00,").replace(",2,", ",2.0E+00,"),
    "NA": CSV.replace(",,", ",NA,"),
    "points": CSV.replace(",,", ",.,"),
    "case and padding": "\n".join([HEADER.upper(), *(row.replace("B", "b") for row in ROWS)]).replace(
        ",", " , "
    ),
    "other order": "\n".join(",".join(line.split(",")[::-1]) for line in [HEADER, *ROWS[::-1]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert content(write_study(tmp_path, SAVED[form])) == CLEAN


@pytest.mark.parametrize("form", ["clean", "all quoted", "empty rows", "title"])
def test_rows_keep_their_numbers_across_blocks(tmp_path, monkeypatch, form):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 10)
    assert content(write_study(tmp_path, SAVED[form])) == CLEAN
    faulty = SAVED[form].replace("C", "Z")
    [problem] = refusal(write_study(tmp_path, faulty)).problems
    assert "Z" in faulty.splitlines()[problem.row - 1]


def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path):
    for name in ("Tië Lölî-Duçdävî", "降蝉草咖", "Île", "Моно"):
        assert content(write_study(tmp_path, CSV.replace("Süd", name)))["groups"]["region"][-1] == name


@pytest.mark.parametrize(
    ("name", "encoding"), [("Baden-Württemberg", "cp1252"), ("Татарстан", "cp1251"), ("東京都", "cp932")]
)
def test_another_encoding_need_not_be_named_and_is_reported(tmp_path, name, encoding):
    raw, cycle = raw_and_scored(write_study(tmp_path, CSV.replace("Süd", name).encode(encoding)))
    assert cycle.groups["region"][-1] == name
    assert "was read as" in raw.notes[0].message


def test_a_named_encoding_is_used(tmp_path):
    data = CSV.replace("Süd", "Śląsk").encode("cp1250")
    assert (
        content(write_study(tmp_path, data, KEYS + '\nencoding = "cp1250"'))["groups"]["region"][-1]
        == "Śląsk"
    )
    assert "cannot be decoded" in str(refusal(write_study(tmp_path, data, KEYS + '\nencoding = "utf-8"')))


def test_quotes_and_semicolons_in_names_stay_text(tmp_path):
    data = 'id,"a;""b""",it\'s,^.*$\n1,1,0,x\'); DROP TABLE persons;--\n2,0,1,"../""y"""\n'
    items = 'item,max_score\n"a;""b""",1\nit\'s,1\n'
    keys = """person = "id"\ngroups = { '^g";.*' = "^.*$" }"""
    found = content(write_study(tmp_path, data, keys, items))
    assert found["items"] == ('a;"b"', "it's")
    assert found["groups"] == {'^g";.*': ["x'); DROP TABLE persons;--", '../"y"']}


@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)]
)
def test_a_packed_file_is_read_whole_or_not_at_all(tmp_path, suffix, pack):
    packed, file = pack(CSV.encode()), f"2020.csv.{suffix}"
    assert content(write_study(tmp_path, packed, file=file)) == CLEAN
    assert "cut short" in str(refusal(write_study(tmp_path, packed[:-5], file=file)))


def test_a_zip_archive_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../elsewhere/2020.csv", CSV)
    assert content(write_study(tmp_path, None, file="a.zip")) == CLEAN
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("2021.csv", CSV)
    assert "holds 2 files" in str(refusal(tmp_path))


BAD = {
    "short row": (CSV.replace("0,,A", "0,A"), "2020.csv, row 3: the row has 5 cells where the table has 6"),
    "long row": (CSV.replace("0,,A", "0,,,A"), "2020.csv, row 3: the row has 7 cells where the table has 6"),
    "cut short": (CSV[:-6], "row 5: the row has 3 cells"),
    "a name left out": (CSV.replace("q2,", ""), "row 2: the row has 6 cells where the table has 5"),
    "repeated name": (CSV.replace("q2", "q1"), "in columns 4 and 5"),
    "repeated name in another case": (CSV.replace("q2", "Q1"), "in columns 4 and 5"),
    "repeated header": (CSV + CSV, "row 6: the header is repeated"),
    "open quote": (CSV.replace("Nord", '"Nord'), "row 3: a quotation mark is not closed"),
    "empty": ("", "the file is empty"),
    "blank": ("\n\n,,\n", "the file is empty"),
    "header only": (HEADER, "a header and no persons"),
    "no header": ("\n".join(ROWS), "none of the study's columns"),
    "gzip": (gzip.compress(CSV.encode()), "not text but gzip"),
    "picture": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "it is not text"),
    "long cell": (CSV.replace("Nord", "x" * 40_000), "row 3: a cell is longer than 32,767"),
    "long quoted cell": (CSV.replace("Nord", f'"{"x" * 400_000}"'), "row 3: a cell is longer than 32,767"),
    "many columns": (HEADER + ",x" * 20_000 + "\n", "20,000 columns"),
    "ambiguous mark": ("id;region;w;q1\n1;a;1.234;1\n2;a;987;0", 'row 2, column "w": found "1.234"'),
    "rounded id": (CSV.replace("010", "1.23457E+11"), "lost digits"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_faulty_file_is_refused_with_its_place(tmp_path, fault):
    data, message = BAD[fault]
    assert message in str(refusal(write_study(tmp_path, data)))


@pytest.mark.parametrize(("mark", "weight"), [(".", 1.234), (",", 1234)])
def test_decimal_settles_an_ambiguous_mark(tmp_path, mark, weight):
    write_study(tmp_path, BAD["ambiguous mark"][0], KEYS + f'\ndecimal = "{mark}"')
    assert scored(tmp_path).sample.design.weights.tolist() == [weight, 987]


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234", "5,678"], [1.234, 5.678]),
        (["1,234", "0,5", "7"], [1.234, 0.5, 7]),
        (["1 234,5", "−2", "1,5e2"], [1234.5, -2, 150]),
        (["1,234,567", "12.5"], [1234567, 12.5]),
        (["1.5", "2.5", "3,5"], [1.5, 2.5, None]),
    ],
)
def test_numbers_follow_their_columns_decimal_mark(texts, numbers):
    values, ambiguous = cells.numbers(pl.Series(texts), (), None)
    assert values.to_list() == numbers
    assert not ambiguous.any()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on a process's data")
def test_files_past_the_limits_are_refused_under_caps_on_memory_and_time(tmp_path):
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"0" * 2**24) * 1000)  # 16 GB
    (tmp_path / "wide.csv").write_bytes(b"a," * 5_000_000)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(9 * 2**30)
    script = """
import pathlib, resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from trendlink.flows.ingest.readers.formats import open_table
from trendlink.flows.ingest.readers.table import Source
from trendlink.schemas.problems import Refusal
for name in ("bomb.csv.gz", "wide.csv", "huge.csv"):
    try:
        open_table(pathlib.Path(name), Source(name))
    except Refusal as refusal:
        print(refusal.problems[0].rule)
"""
    bomb, wide, huge = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).splitlines()
    assert "300 times its size" in bomb
    assert "20,000 columns" in wide
    assert "8,192 MB" in huge
