import io

import polars as pl
import pytest

from trendlink.flows.cli import main


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--model", "PCM", "--school-size", "1", "--drift", "random"]])
def test_the_study_runs_and_its_intervals_hold_the_true_changes(tmp_path, capsys, options):
    folder = str(tmp_path / "new")
    assert main(["simulate", folder, "--cycles", "2", "--persons", "1000", *options]) == 0
    assert main(["update", folder, "--direct"]) == 0
    capsys.readouterr()
    query = "SELECT lower, upper FROM changes WHERE grouping = 'all' AND statistic = 'mean'"
    assert main(["sql", query, folder, "--format", "csv"]) == 0
    lower, upper = pl.read_csv(io.StringIO(capsys.readouterr().out)).row(0)
    truth = pl.read_csv(tmp_path / "new" / "true_trend.csv")["mean"]
    assert truth.to_list() == [500, 510]
    assert lower < 10 < upper < lower + 70
    assert pl.read_csv(tmp_path / "new" / "true_items.csv").height == 60


def test_the_seed_decides_the_files(tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        main(["simulate", str(tmp_path / name), "--persons", "100", "--seed", seed])
    a, b, c = ((tmp_path / name / "cycle3.csv").read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("name", ["study.toml", "items.csv", "cycle9.csv"])
def test_nothing_is_written_over_or_beside_another_study(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["simulate", str(tmp_path), "--persons", "100"]) == 1
    assert name in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize("option", [["--cycles", "1"], ["--persons", "30"], ["--seed", "-1"]])
def test_a_study_that_could_not_run_is_a_wrong_call(tmp_path, option):
    with pytest.raises(SystemExit, match="2"):
        main(["simulate", str(tmp_path), *option])
