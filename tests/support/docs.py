"""Runs the sh and python blocks of a page of the manual, as a reader would in an empty folder."""

import os
import re
import signal
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

from support import ROOT
from support.warehouse import own_prefect

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


def blocks(page):
    """The language, first line number and code of each block that is meant to be run."""
    text = page.read_text(encoding="utf-8")
    found = (block for block in _BLOCK.finditer(text) if block[2] in ("sh", "python"))
    return [(block[2], text.count("\n", 0, block.start(3)) + 1, dedent(block[3])) for block in found]


def run_page(page, folder):
    """Python's names and the working directory carry over from block to block. Returns the shell's output."""
    names, printed = {"__name__": "__main__"}, []
    with chdir(folder), TemporaryDirectory() as aside:
        for language, line, code in blocks(page):
            if language == "python":
                exec(compile("\n" * (line - 1) + code, str(page), "exec"), names)
            else:
                printed.append(_run_shell(code, Path(aside), f"{page.name}, line {line}"))
    return "".join(printed)


def _run_shell(code, aside, place):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = own_prefect(aside / "prefect", PATH=path, LAST_FOLDER=str(aside / "folder"))
    command = ["bash", "-e", "-c", f'{code}\npwd > "$LAST_FOLDER"']
    with (aside / "output").open("w") as output:
        shell = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(timeout=600)
        finally:
            # Whatever a failed block has left running in the background.
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (aside / "output").read_text()
    assert shell.returncode == 0, f"{place}:\n{code}\n{printed}"
    assert "Traceback" not in printed, f"{place}:\n{printed}"
    os.chdir((aside / "folder").read_text().rstrip("\n"))
    return printed
