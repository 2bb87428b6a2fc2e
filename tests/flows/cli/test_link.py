"""`trendlink link FILE`."""

import json

import polars as pl
import pytest

from irt_core import link_groups, linking_error
from support import ROOT
from support.linking import case_table
from trendlink.flows.cli import main

FOLDER = ROOT / "tests/reference/cases/linking"
NAME = "g4_2pl_random_incomplete"
FILE, VCOV = FOLDER / f"{NAME}.csv", FOLDER / f"{NAME}.vcov.csv"


def run(capsys, *words):
    assert main(["link", *map(str, words), "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_prints_what_the_library_computes(capsys):
    rows = run(
        capsys, FILE, "--vcov", VCOV, "--method", "sl", "--ref", 2, "--errors", "ajk", "--theta", -4, 4, 9
    )
    link = link_groups(
        case_table(NAME), method="sl", ref=2, theta=range(-4, 5), vcov=case_table(f"{NAME}.vcov")
    )
    assert rows == [pytest.approx(row) for row in linking_error(link, "ajk").table.to_dicts()]
    assert all(row["dif_effect_se"] > 0 for row in run(capsys, FILE, "--vcov", VCOV, "--show", "dif"))


def test_a_spreadsheets_file_of_intercepts_gives_the_same_link(capsys, tmp_path):
    a, b = pl.col("a") / 1.7, pl.col("b")
    table = case_table(NAME).select(Item="item", Group="group", A=a, D=-a * b, Note=pl.lit("é")).reverse()
    path = tmp_path / "saved.csv"
    path.write_text(table.write_csv(separator=";", decimal_comma=True) + ";;;;\n", encoding="utf-8-sig")
    expected = run(capsys, FILE, "--method", "haebara")
    assert run(capsys, path, "--method", "haebara", "--D", 1.7) == [pytest.approx(row) for row in expected]


def test_testlets_are_the_units_unless_items_are_asked_for(capsys, tmp_path):
    path = tmp_path / "testlets.csv"
    case_table("g2_2pl_random").with_columns(testlet=pl.col("item").str.slice(1).cast(int) % 3).write_csv(
        path
    )
    assert run(capsys, path)[1]["n_units"] == 3
    assert run(capsys, path, "--units", "item")[1]["n_units"] == 12


def test_says_what_it_left_out_and_what_the_error_holds(capsys):
    assert main(["link", str(FOLDER / "g2_2pl_random.csv"), "--exclude", "I01"]) == 0
    printed = capsys.readouterr()
    assert "standard_error" not in printed.out
    assert "includes sampling noise" in printed.err
    assert "Item I01 of group 2 is not in the link: listed in exclude." in printed.err


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("group,item,a,b\n1,A,1,0\n2,A,one,0\n", [], 'row 3, column "a": found "one"'),
        ("group,item,a,b\n1,A,1,0\n2,B,1,0\n", [], "disconnected"),
        ("group,item,b\n1,A,0\n2,A,0\n", [], "column `a`"),
        ("group,item,a,b\n1,A,1,0\n2,A,1,0\n", ["--type", "symm"], "type has no effect"),
        ("group,item,a,b\n1,A,1,0\n2,A,1,0\n", ["--vcov", str(VCOV)], "match no parameter"),
    ],
)
def test_bad_input_gets_one_message(capsys, tmp_path, text, words, message):
    (tmp_path / "items.csv").write_text(text)
    assert main(["link", str(tmp_path / "items.csv"), *words]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
