"""Keeps a small warehouse of a new format for the tests: cd tests && python -m support.format_fixture"""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from support import ROOT
from support.warehouse import add_lines, change_key, edit, trendlink, update
from trendlink.flows.warehouse.migrate import current_format


def write_fixture(study):
    trendlink("demo", study, "--copy-only")
    (study / "incoming" / "2017.csv").unlink()
    for path in (study / "incoming").iterdir():
        pl.read_csv(path, infer_schema=False).gather_every(3).write_csv(path)
    edit(study / "study.toml", ', region = "region"', "")
    add_lines(study / "study.toml", "[population]\nplausible_values = 2")
    update(study)
    trendlink("release", "first", study)
    change_key(study, "A B")
    update(study, "--revise", "a second right answer")
    for version in ("first", "2"):
        words = "--internal", "--format", "parquet", "--person-scores", "--plausible-values"
        trendlink("export", study, "--version", version, "--out", study / f"then-{version}", *words)
    with tarfile.open(ROOT / f"tests/flows/warehouse/format{current_format():03}.tar.xz", "x:xz") as archive:
        for path in sorted(study.iterdir()):
            archive.add(path, path.name)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write_fixture(Path(folder))
