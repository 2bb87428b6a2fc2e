"""The cache of compiled kernels, on a package of two modules in processes of their own."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT

LOSS = "from irt_core._base.compiled import kernel\n\n@kernel\ndef loss(x):\n    return {}\n"
FIT = """
from irt_core._base.compiled import kernel
from loss import loss

@kernel(fastmath=True)
def fit(x):
    return loss(x) + 1
"""
CALL = "from fit import fit; print(fit(3), sum(fit.stats.cache_hits.values()))"


def fitted(folder, **settings):
    """The kernel's result, and whether it came from the cache."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    command = [sys.executable, "-B", "-c", CALL]
    ran = subprocess.run(command, cwd=folder, env=environment | settings, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return tuple(map(int, ran.stdout.split()))


@pytest.fixture
def package(tmp_path):
    (tmp_path / "loss.py").write_text(LOSS.format("x * x"))
    (tmp_path / "fit.py").write_text(FIT)
    return tmp_path


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(package):
    assert [fitted(package), fitted(package)] == [(10, 0), (10, 1)]
    (package / "loss.py").write_text(LOSS.format("x + x"))
    assert fitted(package) == (7, 0)


def test_a_kernel_runs_where_no_folder_can_be_written(package):
    # No account can make a folder inside a file, not even root.
    (blocked := package / "__pycache__").touch()
    assert fitted(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (10, 0)


def test_no_kernel_uses_numbas_own_cache():
    sources = [path for folder in ("irt_core", "flows") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in sources if re.search(r"\bcache=True", path.read_text("utf-8"))] == []
