"""Runs commands on a small disk of its own, with more and more room, and prints what they said."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.warehouse import trendlink, view

KIB = [0, 12, 100, 300, 800, 1_400, 2_000, 6_000, 40_000]


def leave_room(disk, kib):
    (filler := disk / "filler").unlink(missing_ok=True)
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - kib * 1024)


def sweep(disk, *words):
    """Each refusal, until there is room enough."""
    said = []
    for kib in KIB:
        leave_room(disk, kib)
        if (ran := trendlink(*words, status=None)).status == 0:
            return said
        said.append(ran.err)
    raise AssertionError(said[-1])


if __name__ == "__main__":
    source, disk = map(Path, sys.argv[1:])
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", disk], check=True)
    study = shutil.copytree(source, disk / "study")
    said = {"update": sweep(disk, "update", study, "--direct")}
    leave_room(disk, 12)
    for form in ("csv", "parquet", "xlsx"):
        said[form] = trendlink("export", study, "--out", disk / form, "--format", form, status=1).err
        assert not list((disk / form).iterdir())
    leave_room(disk, KIB[-1])
    trendlink("verify", study)
    assert view(study, "trend")["n_persons"].to_list() == [1500, 1500, 1499]
    assert not list(disk.rglob(".draft*"))
    print(json.dumps(said))
