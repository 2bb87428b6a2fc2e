import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import Study, load_study

FILES = '[data]\nfiles = "*.csv"\n'


def load(folder, text, files=("a.csv", "b.csv")):
    for name in ("items.csv", *files):
        (folder / name).touch()
    (folder / "study.toml").write_text(text, "utf-8")
    return load_study(folder)


def test_each_match_is_a_cycle_in_natural_order(tmp_path):
    files = ["wave10.csv", "wave2.csv.gz", "~$wave2.csv", "wave2_students.csv", "wave10_students.csv"]
    text = '[data]\nfiles = "*.csv*"\nperson = "id"\nstudents = "{cycle}_students.csv"'
    cycles = load(tmp_path, text, files).cycles
    assert [(cycle.name, list(cycle.paths)) for cycle in cycles] == [
        ("wave2", ["wave2.csv.gz", "wave2_students.csv"]),
        ("wave10", ["wave10.csv", "wave10_students.csv"]),
    ]


def test_a_cycle_replaces_or_drops_the_keys_of_data(tmp_path):
    text = """
        data = { person = "id", weight = "w", groups = { sex = "s" } }
        cycles = [{ name = 2019, file = "b.csv" }, { file = "a.csv", person = ["x", "y"], weight = false }]
    """
    first, second = load(tmp_path, text).cycles
    assert (first.name, first.person, first.weight) == ("2019", ("id",), "w")
    assert (second.name, second.person, second.weight, second.groups) == ("a", ("x", "y"), None, {"sex": "s"})


def test_a_domain_and_a_use_inherit_what_they_do_not_set(tmp_path):
    text = """
        scale = { mean = 500, sd = 100, domains = { reading = { sd = 90 } } }
        missing = { omitted = "ignore", scoring = { not_reached = "wrong" } }
    """
    study = load(tmp_path, text + FILES)
    assert (study.scale("reading").mean, study.scale("reading").sd, study.scale("other").sd) == (500, 90, 100)
    assert {use: (own.omitted, own.not_reached) for use, own in study.missing.items()} == {
        "calibration": ("ignore", "ignore"),
        "scoring": ("ignore", "wrong"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILES + 'wieght = "w"', 'data.wieght is unknown.\nDid you mean "weight"?'),
        (FILES + "[scale.domains.x]\nmeen = 1", 'Did you mean "mean"?'),
        (FILES + 'replicates = { method = "fay", colums = "R*" }', 'Did you mean "columns"?'),
        (FILES + 'replicates = { method = "jk2-half", zone = "z" }', "needs half"),
        (FILES + 'replicates = { method = "jk2-half", zone = "z", half = "h", factor = 1 }', "no factor"),
        (FILES + 'replicates = { method = "supplied", columns = "R*" }', "needs factor"),
        (FILES + 'replicates = { method = "fay", columns = "R*" }', "need the full weight"),
        (FILES + 'long = { item = "i", response = "r" }', "long needs the persons' ids"),
        ("same_persons = true\n" + FILES, "same_persons needs the persons' ids"),
        (FILES + 'groups = { all = "x" }', "whole population"),
        (FILES + 'encoding = "klingon"', "must name an encoding"),
        (FILES + "[scale]\nsd = 0", "scale.sd cannot be 0"),
        (FILES + "[scale]\nmean = nan", "scale.mean cannot be NaN"),
        (FILES + "[scale]\nlevels = [2, 1]", "must rise"),
        (FILES + '[scale]\nreference = "c"', '"c" is no cycle.\nName one of a, b.'),
        (FILES + '[missing]\nomitted = "zero"', "'ignore' or 'fractional'"),
        (FILES + '[analyses.x]\nmodle = "1pl"', "[analyses.x] cannot be used"),
        (FILES + '[analyses.x]\ncalibration = "fixed"\nbank = "gone.csv"', "is no file"),
        (FILES + "[population]\nplausible_values = 1", "[population] cannot be used"),
        (FILES + '[population]\nversus = { sex = "1" }', "no grouping"),
        (FILES + '[[cycles]]\nfile = "a.csv"', "given twice"),
        ('[cycles]\nfile = "a.csv"', "two brackets"),
        ('[[cycles]]\nfile = "c.csv"', 'no file is found at "c.csv"'),
        ('[[cycles]]\nfiles = "*.csv"', "several files and no name"),
        ('cycles = [{ name = "x", file = "a.csv" }, { name = "x", file = "b.csv" }]', "2 cycles are named"),
        ("name = unquoted", "not valid TOML"),
        ("", "no cycles"),
    ],
)
def test_a_faulty_setting_is_named(tmp_path, text, message):
    with pytest.raises(Refusal) as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


NAMES = st.text("abÄ19'\";/.,{}$ 年", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    names=st.lists(NAMES, min_size=1, max_size=3, unique=True),
    groups=st.dictionaries(NAMES, NAMES, max_size=2),
    mean=st.floats(-1e6, 1e6),
    min_slope=st.sampled_from([0.3, float("-inf")]),
)
def test_a_study_keeps_its_names_and_survives_json_without_its_files(names, groups, mean, min_slope):
    keys = {
        "data": {"groups": groups},
        "cycles": [{"name": name, "file": "a.csv"} for name in names],
        "scale": {"mean": mean, "reference": names[-1]},
        "analyses": {name: {"min_slope": min_slope} for name in names},
    }
    with tempfile.TemporaryDirectory() as folder:
        study = load(Path(folder), tomli_w.dumps(keys))
    again = Study.from_json(study.to_json())
    assert again.model_dump() == study.model_dump()
    assert [cycle.name for cycle in again.cycles] == list(again.analyses) == names
    assert (again.cycles[0].groups, again.scale("all").mean) == (groups, mean)
    assert again.analyses[names[0]].strategy.min_slope == min_slope


VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(-3, 3), st.floats(), st.text(max_size=3), st.dates()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
PLACES = [
    *("name", "items", "cycles", "questions", "analyses", "missing", "scale.levels", "scale.domains"),
    *(f"data.{key}" for key in ("person", "groups", "replicates", "long", "students", "encoding", "files")),
    *(f"analyses.x.{key}" for key in ("model", "exclude", "bank", "min_slope", "link", "calibration")),
    *("population.gaps", "population.versus"),
]


@pytest.mark.slow
@given(value=VALUES)
def test_any_value_anywhere_is_taken_or_refused_without_a_crash(value):
    with tempfile.TemporaryDirectory() as folder:
        for place in PLACES:
            keys = table = {"data": {"files": "*.csv"}}
            *tables, key = place.split(".")
            for name in tables:
                table = table.setdefault(name, {})
            table[key] = value
            try:
                outcome = load(Path(folder), tomli_w.dumps(keys)).cycles
            except Refusal as refusal:
                outcome = [problem.file for problem in refusal.problems if problem.fix]
            assert outcome


def test_planning_loads_no_heavy_library(tmp_path):
    load(tmp_path, FILES)
    (tmp_path / "items.csv").write_text("item,max_score\nq,1\n")
    script = f"""
import sys
from trendlink.schemas.study import load_study
study = load_study({str(tmp_path)!r})
study.analyses, study.population
from trendlink.flows.ingest import ingest_settings
from trendlink.flows.ingest.readers import read_item_table
ingest_settings(study.cycles[0], read_item_table(study))
print(sorted({{"numba", "prefect", "pandera", "scipy", "duckdb"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
