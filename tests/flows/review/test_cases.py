"""Broken deliveries that release 0.2.0 published."""

import re
import shutil
from pathlib import Path

import polars as pl
import pyreadstat
import pytest

from support.review import accept_all
from support.warehouse import add_lines, edit, newest_version, rewrite, update, view

CASES = Path(__file__).parent / "cases"
ANSWERS = pl.col(r"^R\d+$")


def stopped(study):
    """The refusal's text, and the codes that it names. Nothing was fitted or published."""
    before, ran = newest_version(study), update(study, status=1)
    assert newest_version(study) == before
    assert not any(step.startswith("calibrate") for step in ran.steps)
    return ran.err, set(re.findall(r"^accept,([a-z_]+)-", ran.err, re.M))


def without_cycles(study):
    """Make the example's item table one that lists each item once, for all cycles."""
    items = pl.read_csv(study / "items.csv", infer_schema=False)
    items.unique("item", maintain_order=True).drop("cycle").write_csv(study / "items.csv")


@pytest.mark.parametrize(
    ("case", "code", "named"),
    [
        ("absent-scored-zero", "absence_jump", ["45%"]),
        ("whole-cycle-reversed", "uncorrelated_link", ["correlate -0.99"]),
        ("copied-columns", "copied_columns", ["q13 = q01", "q16 = q04"]),
        ("constant-items-dropped", "degenerate_items", ["q90: every score is 0", "q91", "q92"]),
        ("empty-category-dropped", "degenerate_items", ["q90: nobody scored 0", "q91", "q92"]),
        ("degenerate-items-unnamed", "degenerate_items", [f"q{n}: nobody scored 0" for n in range(4)]),
    ],
)
def test_it_is_stopped_by_name_and_leaves_nothing(tmp_path, case, code, named):
    study = shutil.copytree(CASES / case, tmp_path / "study")
    text, codes = stopped(study)
    assert code in codes
    assert all(name in text for name in named)
    assert not (study / "warehouse").exists()


@pytest.mark.slow
def test_once_accepted_the_absent_persons_are_left_out(tmp_path):
    study = shutil.copytree(CASES / "absent-scored-zero", tmp_path / "study")
    # Release 0.2.0 gives 36.8 by these methods, once the absent persons' cells are emptied.
    add_lines(study / "study.toml", '[analyses.main]\nmodel = "2pl"\nlink = "mgm"')
    accept_all(study)
    update(study)
    assert view(study, "trend").select("n_persons", "change").row(1) == pytest.approx((550, 36.8), abs=0.05)


@pytest.mark.slow
def test_drift_in_one_country_is_stopped_with_its_items(tmp_path):
    study = shutil.copytree(CASES / "one-country-drifts", tmp_path / "study")
    text = update(study, status=1).err
    [items] = re.findall(
        r'8 of 30 items have drifted since 2018 in the group D of "country" alone: (.*) \[group_drift', text
    )
    cycles = [
        pl.read_csv(study / f"{cycle}.csv.gz").filter(CNT="D").select("^I..$").mean()
        for cycle in (2018, 2022)
    ]
    assert set(items.split(", ")) == {column.name for column in cycles[0] - cycles[1] if column[0] > 0.06}
    assert "jurisdiction" in text


@pytest.mark.slow
def test_a_copy_does_not_become_a_cycle(unpublished):
    without_cycles(unpublished)
    shutil.copy(unpublished / "incoming/2020.csv", unpublished / "incoming/2026.csv")
    text, codes = stopped(unpublished)
    assert "copied_cycle" in codes
    assert "2026: it is a copy of 2020" in text


def test_renamed_columns_are_not_dropped(unpublished):
    without_cycles(unpublished)
    file = unpublished / "incoming/2023.csv"
    pl.read_csv(file, infer_schema=False).rename({f"R{n}": f"R{n}_r" for n in range(17, 37)}).write_csv(file)
    text, codes = stopped(unpublished)
    assert codes == {"lost_items", "absence_jump"}
    assert "20 of 32 items have no answer at all" in text
    assert "R36_r" in text


@pytest.mark.slow
def test_a_published_cycle_may_not_shrink_unless_that_is_accepted(published):
    file = published / "incoming/2023.csv"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:1201]))
    assert stopped(published)[1] == {"shrunken_cycle"}
    accept_all(published)
    assert "Published version 2" in update(published).out
    assert "Nothing new" in update(published).out


@pytest.mark.parametrize("weight", [2320, 999999])
def test_one_huge_weight(unpublished, weight):
    edit(unpublished / "incoming/2023.csv", "S2023-0701,136,23.2,", f"S2023-0701,136,{weight},")
    text, codes = stopped(unpublished)
    assert codes == {"dominating_weight"}
    assert f"Found {weight}" in text


def test_value_labels_may_not_swap(unpublished):
    for file in sorted((unpublished / "incoming").iterdir()):
        labels = {1: "boy", 2: "girl"} if file.stem == "2023" else {1: "girl", 2: "boy"}
        frame = pl.read_csv(file)
        frame = frame.with_columns(
            pl.col("sex").replace_strict({label: code for code, label in labels.items()}, default=None)
        )
        pyreadstat.write_sav(
            frame.to_pandas(), file.with_suffix(".sav"), variable_value_labels={"sex": labels}
        )
    edit(unpublished / "study.toml", "*.csv", "*.sav")
    text, codes = stopped(unpublished)
    assert codes == {"changed_labels"}
    assert '1 is "boy" and was "girl"' in text


@pytest.mark.slow
def test_update_repeats_what_check_finds_and_scores_no_absent_person(published):
    before = view(published, "trend")["mean"][2]
    is_absent = pl.int_range(pl.len()) % 20 == 0
    rewrite(
        published / "incoming/2023.csv",
        pl.when(is_absent & ANSWERS.is_not_null()).then(pl.lit("9")).otherwise(ANSWERS).name.keep(),
    )
    accept_all(published)
    assert "Warning: 2023: the share of absent persons" in update(published).err
    assert view(published, "trend")["mean"][2] == pytest.approx(before, abs=2)
