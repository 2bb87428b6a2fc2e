import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SHARED_DATA, needs_shared_data
from support.inputs import content, refusal, scored, write_study
from trendlink.flows.ingest.assemble import read_cycle
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import score
from trendlink.schemas.study import load_study

CODES = st.sampled_from(["0", "1", "01", "2", "7", "10", "21", "79", "96", "99", "-94", "A", "X"])
KINDS = ("omitted", "not_reached", "not_administered")
TREATMENTS = st.fixed_dictionaries({kind: st.sampled_from(["wrong", "ignore"]) for kind in KINDS[:2]})


@given(
    meanings=st.dictionaries(CODES, st.sampled_from([0, 1, 2, *KINDS]), max_size=8),
    rules=st.fixed_dictionaries({"calibration": TREATMENTS, "scoring": TREATMENTS}),
    data=st.data(),
)
def test_each_code_gets_the_score_that_its_rule_gives(meanings, rules, data):
    meanings |= {"55": 2}
    cells = ["55", *data.draw(st.lists(st.sampled_from([None, *meanings]), max_size=12))]
    item = {kind: " ".join(code for code in meanings if meanings[code] == kind) for kind in KINDS}
    score_map = " ".join(f"{code}:{meaning}" for code, meaning in meanings.items() if meaning not in KINDS)
    items = pl.DataFrame(
        [item | {"item": "q", "max_score": 2, "score_map": score_map}, {"item": "r", "max_score": 1}]
    )
    rest = "".join(f'missing.{use}.{kind} = "{how}"\n' for use in rules for kind, how in rules[use].items())
    with tempfile.TemporaryDirectory() as folder:
        frame = pl.DataFrame({"q": cells, "r": 1}).with_row_index("id")
        sample = scored(write_study(Path(folder), frame, 'person = "id"', items, top=rest)).sample

    def expected(cell, treatments):
        meaning = meanings.get(cell, "not_administered")
        return meaning if meaning not in KINDS else 0 if treatments.get(meaning) == "wrong" else -1

    for responses, use in (
        (sample.responses, "calibration"),
        (sample.scoring or sample.responses, "scoring"),
    ):
        assert responses.scores[:, 0].tolist() == [expected(cell, rules[use]) for cell in cells]


def one_item(folder, rule, cells):
    data = "id,q\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    return write_study(folder, data, 'person = "id"', f"item,max_score,key,score_map\nq,{rule}")


@pytest.mark.parametrize(
    ("rule", "cells", "scores"),
    [
        ("1,2 3,", "12345", [0, 1, 1, 0, 0]),
        ("1,g,", "AfG", [0, 0, 1]),
        ("2,,01:0 11:1 21:2", ["1", "01", "11", "21"], [0, 0, 1, 2]),
        ("1,,01:0 1:1", ["1", "01"], [1, 0]),
    ],
)
def test_keys_and_two_digit_codes(tmp_path, rule, cells, scores):
    assert content(one_item(tmp_path, rule, cells))["scores"] == [[each] for each in scores]


@pytest.mark.parametrize(
    ("rule", "cell"),
    [("1,,", "2"), ("2,,", "01"), ("1,,", "0.5"), ("1,,", "-1"), ("1,2,", "9"), ("1,2,", "6"), ("1,B,", "X")],
)
def test_an_undeclared_code_is_never_scored(tmp_path, rule, cell):
    [problem] = refusal(one_item(tmp_path, rule, ["", cell, cell])).problems
    assert (problem.file, problem.row, problem.column, problem.value) == ("2020.csv", 3, "q", cell)
    assert problem.others == 1


def test_an_item_that_nobody_was_given_is_no_column(tmp_path):
    items = "item,max_score,not_administered\na,1,7\nb,1,7\nc,1,7"
    found = content(write_study(tmp_path, "id,a,b,c\n1,7,1,\n2,7,7,\n", 'person = "id"', items))
    assert (found["items"], found["scores"]) == (("b",), [[1], [-1]])


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "domain", "n_persons", "n_items", "n_replicates"),
    [
        ("pisa-tur", "science", 5895, 184, 80),
        ("eat-trends", "listening", 4532, 119, 63),
        ("timss-tur-mode", "all", 4077, 206, 150),
        ("timss-nzl", "all", 3930, 201, 0),
        ("kb36", "all", 1655, 36, 0),
    ],
)
def test_the_last_cycle_of_a_real_study_has_its_documented_size(
    name, domain, n_persons, n_items, n_replicates
):
    study = load_study(SHARED_DATA / name)
    table, cycle = read_item_table(study), study.cycles[-1]
    sample = score(read_cycle(cycle, table), table.rules(cycle.name, domain)).sample
    assert (*sample.responses.scores.shape, sample.design.n_replicates) == (n_persons, n_items, n_replicates)
