"""Synthetic studies that were once misread. Each right value is that of the same answers in a clean file."""

import polars as pl
import pytest

import irt_core
from support.inputs import CASES, refusal, scored

STRING = {"column": pl.lit("answers"), "character": pl.int_range(1, 13)}


def study(folder, case, keys="", rest="", columns=None, rows=""):
    """The case's files, with these keys under [data], and these columns and rows added to its item table."""
    items = pl.read_csv(CASES / case / "items.csv", infer_schema=False).with_columns(**columns or {})
    (folder / "items.csv").write_text(items.write_csv() + rows)
    files = (CASES / case / "20*").as_posix()
    (folder / "study.toml").write_text(f'[data]\nfiles = "{files}"\nperson = "id"\n{keys}\n{rest}')
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "settings", "change", "sd"),
    [
        ("declared-dot-ignored", {}, 29.9, 103.7),
        (
            "skipped-answers-have-no-row",
            {"keys": 'long = { item = "item", response = "resp" }', "rest": '[missing]\nblank = "omitted"'},
            29.9,
            103.7,
        ),
        ("answers-in-one-string", {"columns": STRING}, 32.6, 100.2),
        (
            "fixed-width",
            {"keys": 'positions = { id = "1-8", answers = "9-20" }', "columns": STRING},
            32.6,
            100.2,
        ),
        (
            "keys-differ-by-form",
            {
                "keys": 'form = "form"',
                "columns": {"form": None},
                "rows": "q01,1,A,2\nq02,1,C,2\nq03,1,B,2\nq04,1,D,2\n",
            },
            33.6,
            104.5,
        ),
        ("code-with-separator", {}, 32.6, 100.2),
        ("half-point-decimal-comma", {}, 31.8, 100.6),
        ("stray-byte-called-damaged", {}, 32.6, 100.2),
        ("absent-scored-zero", {"keys": "blanks = []"}, 36.8, 102.3),
    ],
)
def test_a_case_gives_its_right_trend(tmp_path, case, settings, change, sd):
    study(tmp_path, case, **settings)
    data = {}
    for cycle in (0, 1):
        responses = scored(tmp_path, cycle).sample.responses
        data[str(cycle)] = pl.DataFrame(responses.scores, list(responses.items)).select(
            pl.all().replace(-1, None)
        )
    trend = irt_core.estimate_trend(data, model="2pl", link="mgm")
    assert 100 * trend.mean[1] == pytest.approx(change, abs=0.05)
    assert 100 * trend.sd[1] == pytest.approx(sd, abs=0.05)


def test_the_absent_are_counted(tmp_path):
    assert scored(study(tmp_path, "absent-scored-zero"), 1).absent.sum() == 450


@pytest.mark.parametrize(
    ("case", "keys", "message"),
    [
        ("school-ids-rounded", 'cluster = "school"', "ids were rounded"),
        ("answers-in-one-string", "", "each place in `character`"),
        ("fixed-width", "", "For a fixed-width file"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, case, keys, message):
    assert message in str(refusal(study(tmp_path, case, keys)))
