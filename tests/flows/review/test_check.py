import json

import polars as pl
import pytest

from support.inputs import as_frame, booklet_scores
from support.warehouse import contents, edit, trendlink
from trendlink.flows.cli import main

FRAME, LATER = (as_frame(booklet_scores(seed, 600)) for seed in (1, 2))


def study(folder, cycles):
    for name, frame in cycles.items():
        frame.write_csv(folder / f"{name}.csv")
    pl.DataFrame({"item": FRAME.columns[1:], "max_score": 1}).write_csv(folder / "items.csv")
    (folder / "study.toml").write_text('[data]\nfiles = "2*.csv"\nperson = "id"\n')
    return str(folder)


@pytest.mark.slow
def test_check_shows_design_findings_and_plan_and_writes_nothing(tmp_path, capsys):
    folder = study(tmp_path, {"2019": FRAME.drop("i00"), "2023": LATER.with_columns(i05=1 - pl.col("i05"))})
    before = sorted(tmp_path.iterdir())
    assert main(["check", folder]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "all 2019 2023 11" in out
    assert out.startswith("No finding stops an update.")
    assert (
        out.index("2023, item i05: higher scores go with lower")
        < out.index("Plan")
        < out.index("Item statistics")
    )
    assert sorted(tmp_path.iterdir()) == before

    assert main(["check", folder, "--format", "json"]) == 0
    assert [row["n_persons"] for row in json.loads(capsys.readouterr().out)] == [400] * 23


def test_check_reports_the_problems_of_all_files_together(tmp_path, capsys):
    cycles = {
        "2015": pl.concat([FRAME, FRAME[:1]]),
        "2019": FRAME.drop("id"),
    }
    assert main(["check", study(tmp_path, cycles)]) == 1
    err = capsys.readouterr().err
    assert '2015.csv, row 602, column "id"' in err
    assert "2019.csv: the column" in err

    cycles = {"2015": FRAME.with_columns(i01=7), "2019": LATER.with_columns(i02=pl.lit("x"))}
    assert main(["check", study(tmp_path, cycles)]) == 1
    err = capsys.readouterr().err
    assert '2015.csv, row 2, column "i01"' in err
    assert '2019.csv, row 2, column "i02"' in err


def test_check_refuses_a_disconnected_design(tmp_path, capsys):
    cycles = {"2019": FRAME[:, :7], "2023": LATER.drop(FRAME.columns[1:7])}
    assert main(["check", study(tmp_path, cycles)]) == 1
    assert "joins 2023 to 2019" in capsys.readouterr().err


def test_update_lists_a_drafts_open_questions(tmp_path, capsys):
    FRAME.with_columns(pl.col("i03").replace(0, 9)).write_csv(tmp_path / "2019.csv")
    assert main(["init", str(tmp_path / "2019.csv"), "--out", str(tmp_path / "study")]) == 0
    assert "i03: Are the missing codes as drafted (9 omitted)?" in capsys.readouterr().out
    assert main(["update", str(tmp_path / "study"), "--direct"]) == 1
    assert "Are the missing codes as drafted (9 omitted)?" in capsys.readouterr().err


def test_check_has_status_1_for_a_finding_and_leaves_a_warehouse_as_it_was(published):
    edit(published / "incoming/2023.csv", "S2023-0701,136,23.2,", "S2023-0701,136,9999,")
    before = contents(published)
    out = trendlink("check", published, status=1).out
    assert out.startswith("1 finding stops an update.")
    assert out.splitlines()[-1].startswith("1 finding stops an update.")
    assert contents(published) == before
