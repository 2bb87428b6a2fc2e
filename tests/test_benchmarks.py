"""The benchmarks take too long to run here, but must not break unnoticed."""

import subprocess
import sys

from support import ROOT

FOLDER = ROOT / "benchmarks"
SCRIPTS = sorted(FOLDER.glob("*.py"))


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_script_loads():
    assert python("-c", f"import {', '.join(script.stem for script in SCRIPTS)}") == ""


def test_a_simulation_gives_the_same_table_on_any_number_of_processes_and_when_resumed(tmp_path):
    command = ["population_coverage.py", "--replications", 2]
    first = python(*command, "--processes", 2, "--store", tmp_path)
    assert first.count("| gap | mean | 12 |") == 4  # one row for each design
    min(tmp_path.iterdir()).unlink()
    assert python(*command, "--processes", 1, "--store", tmp_path) == first
