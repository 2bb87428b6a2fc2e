"""Runs trendlink's commands on a study's folder, and reads what they publish."""

import io
import os
import re
import subprocess
import sys
import tarfile
import time
from contextlib import redirect_stderr, redirect_stdout
from hashlib import sha256
from typing import NamedTuple

import duckdb
import polars as pl

from support import ROOT
from trendlink.flows.cli import main
from trendlink.flows.warehouse.results import open_results

COMMAND = [sys.executable, "-P", "-m", "trendlink.flows.cli"]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def steps(self):
        return steps_in(self.err)


def steps_in(progress):
    """The labels of the steps that a command says it computed."""
    return set(re.findall(r"^(\w.*): [0-9.]+ s$", progress, re.M))


def trendlink(*words, status=0):
    """Run a command in this process, and check its exit status unless that is None."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            found = main([str(word) for word in words])
        except SystemExit as stop:
            found = stop.code
    assert status in (None, found), err.getvalue()
    return Ran(found, out.getvalue(), err.getvalue())


def update(study, *words, status=0):
    return trendlink("update", study, "--direct", *words, status=status)


def started(*words, **options):
    """A command as a process of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*COMMAND, *map(str, words)], **options)


def finished(process):
    out, err = process.communicate(timeout=600)
    return Ran(process.returncode, out, err)


def own_prefect(home, **settings):
    """An environment in which Prefect knows nothing of the developer's own server or records."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "DO_NOT"))}
    return kept | {"PREFECT_HOME": str(home)} | settings


def view(study, name, version=None):
    with open_results(study / "warehouse", version) as results:
        return results.view(name)


def altered(study, sql):
    """Change the file of results behind trendlink's back."""
    path = study / "warehouse" / "trends.duckdb"
    path.chmod(0o644)
    with duckdb.connect(path) as connection:
        connection.execute(sql).fetchall()


def newest_version(study):
    return view(study, "versions")["version"][0] if (study / "warehouse/trends.duckdb").exists() else 0


def contents(folder):
    """The hash of every file below a folder, by its path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): sha256(path.read_bytes()).hexdigest() for path in files}


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def add_lines(path, text):
    path.write_text(f"{path.read_text()}{text}\n")


def rewrite(path, *columns):
    """Change columns of a CSV file, all of which are text."""
    pl.read_csv(path, infer_schema=False).with_columns(*columns).write_csv(path)


def change_key(study, key="A B C"):
    """Give R33, an item of 2020 and 2023, another key in 2023."""
    changed = (pl.col("item") == "R33") & (pl.col("cycle") == "2023")
    rewrite(study / "items.csv", pl.when(changed).then(pl.lit(key)).otherwise("key").alias("key"))


def hold_back(study, cycle):
    """Move a cycle's file out of the study. Returns the function that delivers it."""
    place = study / "incoming" / f"{cycle}.csv"
    aside = place.rename(study / f"{cycle}.held")
    return lambda: aside.rename(place)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return found


def exported(study, out, *words):
    trendlink("export", study, "--out", out, "--format", "parquet", *words)
    return {path.stem: pl.read_parquet(path) for path in out.glob("*.parquet")}


def format_2_study(folder):
    """A study with two versions and a release, as release 0.1.0 left it."""
    with tarfile.open(ROOT / "tests/flows/warehouse/format002.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
