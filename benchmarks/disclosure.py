"""What two publications tell of a withdrawn student: python benchmarks/disclosure.py [--students 40]

Each round withdraws one student of the example's last cycle, and compares the exports before and after. The
reader knows who left, and that student's weight and groups. Their guess at the score is the best straight
line in the change of the published figures, fitted to the true scores, which no real reader has.
"""

import argparse
import io
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from timing import print_table

from trendlink.flows.cli import main

CYCLE = "2023"
FIGURES = ("trend", "estimates", "changes", "linking_errors", "sensitivity")


def trendlink(*words):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    assert status == 0, err.getvalue()


def exported(study, *words):
    trendlink("export", study, "--out", study / "out", "--format", "parquet", "--overwrite", *words)
    return {path.stem: pl.read_parquet(path) for path in (study / "out").glob("*.parquet")}


def means_in(tables):
    """Every published number that moves with the cycle's mean, one for one."""
    whole = {"grouping": "all", "statistic": "mean"}
    ends = ("estimate", "lower", "upper")
    parts = [
        tables["estimates"].filter(cycle=CYCLE, **whole).select(ends),
        tables["changes"].filter(to_cycle=CYCLE, **whole).select(ends),
        tables["sensitivity"].filter(cycle=CYCLE).select("mean"),
    ]
    return np.concatenate([part.to_numpy().ravel() for part in parts])


def moved_values(before, after):
    """The columns of counts, items and diagnostics in which a published number differs, once for each."""
    return [
        f"{name}.{column}"
        for name, old in before.items()
        if name not in FIGURES and "domain" in old.columns and len(old) == len(after[name])
        for column in old.columns
        if column != "version" and old[column].dtype.is_numeric()
        for _ in range(old[column].ne_missing(after[name][column]).sum())
    ]


def run(n_students, folder):
    start, study = folder / "start", folder / "study"
    trendlink("demo", start, "--direct")
    options = {"export --internal": ["--internal"], "export": []}
    before = {name: exported(start, *words) for name, words in options.items()}
    persons = exported(start, "--person-scores")["person_scores"].filter(cycle=CYCLE)
    chosen, rounds = persons.sample(n_students, seed=1), {name: [] for name in options}
    for person in chosen["person"]:
        shutil.rmtree(study, ignore_errors=True)
        path = (
            shutil.copytree(start, study, ignore=shutil.ignore_patterns("out")) / "incoming" / f"{CYCLE}.csv"
        )
        pl.read_csv(path, infer_schema=False).filter(pl.col("student") != person).write_csv(path)
        trendlink("update", study, "--direct")
        for name, words in options.items():
            after = exported(study, *words)
            shift = np.mean(means_in(before[name]) - means_in(after))
            rounds[name].append((shift, moved_values(before[name], after)))
    scores, rows = chosen["eap"].to_numpy(), []
    for name, outcomes in rounds.items():
        shifts = np.array([shift for shift, _ in outcomes]) / chosen["weight"].to_numpy()
        error = scores - np.polyval(np.polyfit(shifts, scores, 1), shifts)
        moved = [column for _, columns in outcomes for column in columns]
        rows.append((name, f"{error.std() / 100:.2f}", f"{len(moved) / n_students:.2f}"))
    rows.append(("nothing", f"{scores.std() / 100:.2f}", ""))
    print_table(["The reader has", "RMSE of the score, in SDs", "Item figures that move, a student"], rows)
    print("Moved in the export:", pl.Series(moved, dtype=pl.String).value_counts(sort=True).rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=40)
    with TemporaryDirectory() as scratch:
        run(parser.parse_args().students, Path(scratch))
