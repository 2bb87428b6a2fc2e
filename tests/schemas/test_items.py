import json

import pytest

from support.inputs import CLEAN, ITEMS, KEYS, content, refusal, write_study
from trendlink.flows.ingest import ingest_settings
from trendlink.flows.ingest.readers import read_bank, read_item_table
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study


def table(folder, items, **keys):
    return read_item_table(load_study(write_study(folder, items=items, **keys)))


@pytest.mark.parametrize(
    "items",
    [
        "Items of 2020;;;;\n\n Item ;Max score;KEY;Omitted;Not reached\nq3;1,0;b;9,0;8\nq2;2;;9;8\nq1;1;;9;8",
        '"","item","max_score","key","omitted","not_reached"\n"1","q1",1,NA,9,8\n"2","q2",2,NA,9,8\n'
        '"3","q3",1,"B",9,8\n',
        ITEMS.replace(",,", ",.,").encode("utf-16"),
        "item,max_score,score_map,omitted,not_reached,use\nq1,1,,9 99,8,yes\nq2,2,,9,8,\n"
        "q3,1,A:0; B : 1; C:0,9,8,1\nw,,,,,0\n",
    ],
)
def test_an_item_table_as_people_save_it(tmp_path, items):
    assert content(write_study(tmp_path, items=items)) == CLEAN


def test_a_row_for_a_cycle_wins_over_one_for_all(tmp_path):
    items = table(
        tmp_path,
        "cycle,item,column,max_score,domain,testlet,model,source\n"
        ",a,,1,reading,T,3PL,old\n2020.0,a,q1,1,reading,,,\n"
        + "".join(f"2024,{item},,1,maths,,,\n" for item in "bcd"),
    )
    assert {name: item.column for name, item in items.of_cycle("2020").items()} == {"a": "q1"}
    assert {name: item.column for name, item in items.of_cycle("2024").items()} == {
        name: name for name in "abcd"
    }
    assert items.domains == ("maths", "reading")
    assert (items.testlets("reading"), items.models("reading")) == ({"a": "T"}, {"a": "3pl"})
    assert items.rows[0].notes == {"source": "old"}


def test_a_cycle_without_rows_of_its_own_takes_those_under_its_files_name(tmp_path):
    items = table(tmp_path, "cycle,item,max_score\nbridge,q1,1", file="bridge.csv")
    assert list(items.of_cycle("2020")) == ["q1"]


def test_a_changed_key_changes_the_rules_and_not_the_ingest(tmp_path):
    old, new = table(tmp_path, ITEMS), table(tmp_path, ITEMS.replace("B", "C"))
    cycle = load_study(tmp_path).cycles[0]
    assert ingest_settings(cycle, old) == ingest_settings(cycle, new)
    assert old.rules("2020", "all") != new.rules("2020", "all")
    assert str(tmp_path) not in json.dumps(ingest_settings(cycle, old))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("item,maxscore\nq1,1", 'the column "max_score" is missing.\nDid you mean "maxscore"?'),
        ("item,max_score\nq1,1\nq2,101", 'row 3, column "max_score": found "101"'),
        ("item,max_score\nq1,1\nq1,1", "row 2 has the same item"),
        ("item,max_score,column\na,1,q1\nb,1,q1", "row 2 has the same column"),
        ("item,max_score,cycle\nq1,1,2020\nq1,2,2024", "row 2 gives item q1 the max_score 1"),
        ("item,max_score,cycle\nq1,1,2020\nQ1,1,2024", 'row 2 spells it "q1"'),
        ("item,max_score,domain\nq1,1,reading\nq2,2,", "has no domain"),
        ("item,max_score,cycle\nq1,1,2002", 'no item is listed for the cycle "2020"'),
        ("item,max_score,cycle\nq1,1,2020\nq2,2,2002", 'found "2002", but the cycles are 2020'),
        ("item,max_score,omitted\nq1,1,0", "also has a score"),
        ("item,max_score,omitted,not_reached\nq1,1,9,9", "omitted has the same code"),
        ("item,max_score,score_map\nq1,1,1=0", "code:score pairs"),
        ("item,max_score,score_map\nq1,1,1:0 2:2", "max_score is 1"),
        ("item,max_score,score_map\nq1,1,1:0 1:1", "two scores"),
        ("item,max_score,key,score_map\nq1,1,2,1:1 2:0", "full credit to other codes"),
        ("item,max_score,key\nq1,2,A", "a key scores 0 or 1"),
        ("item,max_score,model\nq1,2,3pl", "scored 0 or 1"),
        ("item,max_score,model\nq1,1,grm", "the models are"),
        ("item,max_score,testlet\nq1,1,#REF!", "a formula has left no value"),
        ("item,max_score,options\nq1,1,A-D", "a whole number from 2 to 100"),
        ("item,max_score,use\nq1,1,maybe", "Write 1 or 0"),
        ("item,max_score,question\nq1,1,Sure?\nq2,2,Sure?", "open on rows 2, 3.\nSure?"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, items, message):
    assert message in str(refusal(write_study(tmp_path, items=items)))


@pytest.mark.parametrize(
    "rest",
    [
        '[analyses.x]\nexclude = ["q11"]',
        '[analyses.x]\nanchor = ["q1", "q11"]',
        '[analyses.x]\ncalibration = "concurrent"\nfree_items = ["q11"]',
    ],
)
def test_an_analysis_must_name_real_items(tmp_path, rest):
    assert '"q11", which is no item.\nDid you mean "q1"?' in str(refusal(write_study(tmp_path, rest=rest)))


def test_a_scale_must_name_a_real_domain(tmp_path):
    assert "names no domain" in str(refusal(write_study(tmp_path, rest="[scale.domains.math]\nmean = 1")))


def test_an_item_bank_is_read_like_any_table(tmp_path):
    (tmp_path / "bank.csv").write_text("Item;A;B\n007;1,25;-0,5\nq1;0,8;1\n")
    rest = '[analyses.own]\n[analyses.banked]\ncalibration = "fixed"\nbank = "bank.csv"'
    study = load_study(write_study(tmp_path, keys=KEYS, items=ITEMS + "007,1,,,\n", rest=rest))
    assert read_bank(study, "own") is None
    assert read_bank(study, "banked").select("item", "a", "b").rows() == [
        ("007", 1.25, -0.5),
        ("q1", 0.8, 1.0),
    ]
    (tmp_path / "bank.csv").write_text("item,a,b\nq1,steep,1\n")
    with pytest.raises(Refusal, match='row 2, column "a": found "steep"'):
        read_bank(study, "banked")


def test_a_prior_that_no_item_has_a_use_for_is_refused(tmp_path):
    study = write_study(tmp_path)
    file = study / "study.toml" if study.is_dir() else study
    file.write_text(file.read_text() + "\n[analyses.x]\nmodel = '2pl'\nprior_c = [2, 8]\n")
    with pytest.raises(Refusal, match="belong to the 3PL"):
        read_item_table(load_study(study))
