import re
import tomllib

import numpy as np
import polars as pl
import pyreadstat
import pytest

from support import SHARED_DATA, needs_shared_data
from support.inputs import CASES, as_frame, booklet_scores, refusal, scored
from support.warehouse import trendlink
from trendlink.flows.draft.study import write_draft
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

PLAIN = as_frame(booklet_scores(1, 60))


def drafted(folder, files):
    for name, frame in files.items():
        if frame is not None:
            frame.write_csv(folder / name)
    return write_draft([folder / name for name in files], folder)


def rows(folder):
    return pl.read_csv(folder / "items.csv", infer_schema=False).fill_null("")


def accept(folder):
    """The review of a user who agrees with every guess."""
    text = (folder / "study.toml").read_text("utf-8")
    (folder / "study.toml").write_text(re.sub(r"questions = \[.*?\n\]", "", text, flags=re.S), "utf-8")
    rows(folder).drop("question", strict=False).write_csv(folder / "items.csv")


def test_plain_files_of_scores_run_as_drafted(tmp_path):
    frame = PLAIN.with_columns(Weight=1.5, school=pl.col("id") % 6, sex=pl.col("id") % 2, grade=8, age=15.5)
    draft = drafted(tmp_path, {"t2023.csv": frame.drop("i00", "i01"), "t2019.csv": frame})
    assert draft.questions == ()
    assert [cycle.name for cycle in load_study(tmp_path).cycles] == ["2019", "2023"]
    cycle = scored(tmp_path)
    assert cycle.sample.responses.scores.tolist() == booklet_scores(1, 60).tolist()
    assert (cycle.sample.design.method, cycle.groups.columns) == ("cluster sandwich", ["sex"])
    assert set(cycle.sample.design.weights) == {1.5}


def test_jurisdictions_are_named_by_one_column_in_all_cycles_and_ids_count_within_them(tmp_path):
    def countries(*names):
        return pl.concat(PLAIN.with_columns(IDCNTRY=ord(name[0]), country=pl.lit(name)) for name in names)

    earlier = countries("ALB").with_columns(school=pl.col("id") % 6)
    later = countries("ALB", "TUR").with_columns(school=pl.col("id") % 6, CTY=pl.lit("x") + pl.col("country"))
    drafted(tmp_path, {"2019.csv": earlier, "2023.csv": later})
    written = tomllib.loads((tmp_path / "study.toml").read_text("utf-8"))
    assert written["data"] == {"jurisdiction": "country", "person": "id", "cluster": "school"}


def test_a_long_files_domains_and_testlets_are_drafted(tmp_path):
    rows = PLAIN.unpivot(index="id", variable_name="item").drop_nulls()
    number = pl.col("item").str.slice(1).cast(pl.Int64)
    domain = pl.when(number < 6).then(pl.lit("reading")).otherwise(pl.lit("listening"))
    draft = drafted(tmp_path, {"2019.csv": rows.with_columns(Domain=domain, task=number // 3)})
    assert any("Is each of listening, reading a domain" in question for question in draft.questions)
    table = pl.read_csv(tmp_path / "items.csv")
    assert table.select(pl.col("domain") == domain, pl.col("testlet") == number // 3).to_numpy().all()

    # The same names can describe persons.
    (tmp_path / "other").mkdir()
    drafted(tmp_path / "other", {"2019.csv": rows.with_columns(test=pl.col("id") % 2)})
    assert "domain" not in pl.read_csv(tmp_path / "other" / "items.csv").columns


def test_a_line_that_a_question_suggests_can_be_copied_from_the_study_file(tmp_path):
    values = np.random.default_rng(1).normal(500, 100, (2, len(PLAIN)))
    drafted(tmp_path, {"2019.csv": PLAIN.with_columns(PV1=values[0], PV2=values[1])})
    line = re.search(r"published_values = \{.*?\}", (tmp_path / "study.toml").read_text("utf-8"))[0]
    assert tomllib.loads(line) == {"published_values": {"all": "PV*"}}


@pytest.mark.parametrize(
    ("later", "question"),
    [
        (PLAIN, "only number the places"),
        (PLAIN.with_columns(pl.col("i03").replace(0, 9)), "9 omitted"),
        (PLAIN.with_columns(pl.col("i03").replace(0, 4)), "the code 4"),
        (PLAIN.with_columns(pl.col("i03") + 1), "Give the `key`"),
        (PLAIN.with_columns(pl.col("i03").replace({0: 70, 1: 10})), "two-digit codes"),
        (PLAIN.with_columns(i03=pl.col("id") % 3), "highest score differs"),
        (PLAIN.with_columns(migrant=pl.col("id") % 2), "Is this column an item?"),
        (PLAIN.with_columns(final_wgt=pl.col("id") + 0.5), "the sampling weight?"),
        (PLAIN.rename(lambda name: name.replace("i0", "j0").replace("i1", "j1")), "share no item"),
    ],
)
def test_a_guess_is_a_question_that_stops_the_study(tmp_path, later, question):
    draft = drafted(tmp_path, {"w1.csv": PLAIN, "w2.csv": later})
    assert any(question in each for each in draft.questions)
    assert question in str(refusal(tmp_path))


def test_labels_give_keys_maps_and_missing_codes(tmp_path):
    missing = {96: "Not reached", 99: "Omitted or invalid"}
    credit = {10: "Partially correct response", 20: "Correct response", 79: "Incorrect response"} | missing
    choice = {1: "A", 2: "B*", 3: "C", 6: "Not reached", 9: "Omitted or invalid"}
    flag = {0: "Identical codes", 1: "Different score levels"}
    cycles = {
        "a2019.sav": {"MP11111": credit, "MPR11111": credit, "MPI11111": flag, "MP22222A": choice},
        "a2023.sav": {"ME11111": credit, "ME22222A": choice, "ME33333": credit, "ME33333A": choice},
    }
    for name, labels in cycles.items():
        columns = {column: [*codes, *codes, *codes][:5] for column, codes in labels.items()}
        frame = pl.DataFrame({"IDSTUD": range(5), "IDBOOK": 1, "TOTWGT": 2.5} | columns)
        pyreadstat.write_sav(frame, tmp_path / name, variable_value_labels=labels)
    assert drafted(tmp_path, dict.fromkeys(cycles)).questions == ()
    assert rows(tmp_path).select(
        "column", "item", "key", "score_map", "omitted", "not_reached", "use"
    ).rows() == [
        ("MP11111", "M11111", "", "10:1 20:2 79:0", "99", "96", "1"),
        ("MP22222A", "M22222A", "2", "1:0 2:1 3:0", "9", "6", "1"),
        ("ME11111", "M11111", "", "10:1 20:2 79:0", "99", "96", "1"),
        ("ME22222A", "M22222A", "2", "1:0 2:1 3:0", "9", "6", "1"),
        ("ME33333", "M33333", "", "10:1 20:2 79:0", "99", "96", "1"),
        ("ME33333A", "M33333A", "2", "1:0 2:1 3:0", "9", "6", "0"),
    ]
    assert scored(tmp_path).sample.responses.scores[:, 0].tolist() == [1, 2, 0, -1, -1]  # the last is absent


def test_a_long_file_with_a_student_file(tmp_path):
    long = PLAIN.unpivot(index="id", variable_name="item", value_name="score").drop_nulls()
    drafted(
        tmp_path, {"answers_2019.csv": long, "students_2019.csv": PLAIN.select("id", weight=pl.col("id") + 1)}
    )
    accept(tmp_path)
    sample = scored(tmp_path).sample
    assert sample.responses.scores.tolist() == booklet_scores(1, 60).tolist()
    assert sample.design.weights.tolist() == list(range(1, 61))


def test_a_name_becomes_no_formula_and_still_finds_its_column(tmp_path):
    drafted(tmp_path, {'a "1".csv': PLAIN.rename({"i00": "=SUM(1;2)"})})
    assert not rows(tmp_path)["item"].str.starts_with("=").any()
    accept(tmp_path)
    assert "=SUM(1;2)" in scored(tmp_path).sample.responses.items


def test_a_draft_replaces_nothing(tmp_path):
    (tmp_path / "items.csv").write_text("mine")
    with pytest.raises(Refusal, match="exists already"):
        drafted(tmp_path, {"a.csv": PLAIN})
    assert (tmp_path / "items.csv").read_text() == "mine"
    assert not (tmp_path / "study.toml").exists()


SCORES = booklet_scores(2, 200) > 0
LETTERS = np.where(SCORES, "B", np.random.default_rng(0).choice(list("ACD"), SCORES.shape))
DIGITS = ["".join(map(str, row)) for row in SCORES.astype(int)]
IDS = [f"{1000 + number}" for number in range(200)]
LONG = as_frame(SCORES.astype(int)).unpivot(index="id")
SWAPPED = np.vectorize({"A": "B", "B": "A", "C": "C", "D": "D"}.get)(LETTERS)
LAYOUTS = {
    "Is the file long": LONG.select("id", task="variable", RT=pl.int_range(pl.len()) / 7, y="value"),
    "Does TRUE mean": as_frame(SCORES.astype(int)).with_columns(pl.exclude("id") == 1),
    "level of the points": as_frame(SCORES.astype(int)).with_columns(half=pl.col("id") % 3 / 2),
    "string of answers": pl.DataFrame({"id": IDS, "first": [row[:6] for row in DIGITS]}).with_columns(
        second=pl.Series([row[6:] for row in DIGITS])
    ),
    "key differs by form": pl.DataFrame(
        [(id_, n % 2, "".join((LETTERS, SWAPPED)[n % 2][n]), "BA"[n % 2] * 12) for n, id_ in enumerate(IDS)],
        ["id", "booklet", "answers", "keys"],
        orient="row",
    ),
    "of fixed width": "".join(f"{id_}  {row}\n" for id_, row in zip(IDS, DIGITS, strict=True)),
    "fixed width": "".join(f"{id_}{row}\n" for id_, row in zip(IDS, DIGITS, strict=True)),
}


@pytest.mark.parametrize("question", LAYOUTS)
def test_a_layout_is_drafted_with_a_question_and_gives_the_true_scores(tmp_path, question):
    data = LAYOUTS[question]
    (tmp_path / "a.txt").write_text(data if isinstance(data, str) else data.write_csv())
    assert any(question in each for each in drafted(tmp_path, {"a.txt": None}).questions)
    accept(tmp_path)
    assert scored(tmp_path).sample.responses.scores[:, -12:].tolist() == SCORES.tolist()


def test_blanks_that_follow_no_booklets_are_asked_about(tmp_path):
    skipped = np.where(np.random.default_rng(1).random(SCORES.shape) < 0.1, -1, SCORES)
    for name, frame in (
        ("wide", as_frame(skipped)),
        ("long", as_frame(skipped).unpivot(index="id").drop_nulls()),
    ):
        (tmp_path / name).mkdir()
        assert 'blank = "omitted"' in drafted(tmp_path / name, {"a.csv": frame}).questions[0]


def test_a_derived_item_replaces_its_parts_with_a_question(tmp_path):
    [question] = write_draft(
        [CASES / f"init-programme-names/t{year}.sav.gz" for year in (2011, 2015)], tmp_path
    ).questions
    assert "M042300Z" in question
    assert used(tmp_path, "column") == {("M042260",), ("M042077",), ("M042300Z",)}


def test_pisas_new_items_are_used_and_its_visits_are_not(tmp_path):
    write_draft([CASES / f"init-programme-names/p{year}.sav.gz" for year in (2018, 2022)], tmp_path)
    assert {name for (name,) in used(tmp_path, "column")} == {
        "CM033Q01S",
        "CM474Q01S",
        "CMA123Q01S",
        "CMA123Q02S",
    }


def test_the_encoding_is_used_and_written_down(tmp_path):
    (tmp_path / "a.csv").write_bytes(PLAIN.rename({"i00": "ił"}).write_csv().encode("cp1250"))
    trendlink("init", tmp_path / "a.csv", "--out", tmp_path, "--encoding", "cp1250")
    assert load_study(tmp_path).cycles[0].encoding == "cp1250"
    assert "ił" in rows(tmp_path)["column"]


def test_plausible_values_are_asked_about_and_kept_out_of_the_background(tmp_path):
    rng = np.random.default_rng(3)
    ability = rng.normal(500, 90, 200)
    values = {f"PV{number}MATH": ability + rng.normal(0, 30, 200) for number in range(1, 6)}
    frame = pl.DataFrame(SCORES.astype(int), [f"PM{100 + number}Q01" for number in range(12)]).with_columns(
        CNTSTUID=pl.int_range(200),
        W_FSTUWT=1.0,
        **{f"W_FSTR{number}": 1.5 - (pl.int_range(200) + number) % 2 for number in (1, 2)},
        **values,
        ESCS=ability / 200 + rng.normal(size=200),
        language=rng.choice(["de", "fr"], 200),
        MEANPV=np.mean(list(values.values()), axis=0),
        low=(values["PV1MATH"] < 380).astype(int),
        band=np.array(list("abcd"))[np.digitize(values["PV3MATH"], [420, 500, 580])],
        PM100Q01_time=rng.random(200),
    )
    draft = drafted(tmp_path, {"2012.csv": frame})
    [question] = draft.questions
    assert 'published_values = { mathematics = "PV*MATH" }' in question
    assert load_study(tmp_path).cycles[0].background == ("ESCS", "language")
    assert "2012: left out as measures of achievement: MEANPV, low, band" in draft.summary
    assert not any("W_FSTR" in line for line in draft.summary)


def used(folder, columns):
    return set(rows(folder).filter(pl.col("use") == "1").select(columns).rows())


@pytest.mark.slow
@needs_shared_data
def test_the_draft_of_real_timss_files_agrees_with_the_given_table(tmp_path):
    source = SHARED_DATA / "timss-nzl"
    write_draft([source / "bsrnzlm7.sav", source / "bsanzlm8_math.sav"], tmp_path)
    columns = ["column", "item", "testlet", "key", "max_score", "score_map", "omitted", "not_reached"]
    assert used(tmp_path, columns) == used(source, columns)


@pytest.mark.slow
@needs_shared_data
def test_the_draft_of_real_pisa_files_matches_their_renamed_items(tmp_path):
    source = SHARED_DATA / "pisa-tur"
    write_draft(sorted(source.glob("*.gz")), tmp_path)
    columns = ["cycle", "column", pl.col("item").str.to_uppercase(), "testlet"]
    assert used(tmp_path, columns) == used(source, columns)
    accept(tmp_path)
    assert scored(tmp_path, 2).sample.design.n_replicates == 80
