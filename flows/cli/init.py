"""`init`."""

import argparse
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command
from trendlink.schemas.problems import printable


def register(commands: Any) -> None:
    parser = add_command(commands, "init", init, "draft study.toml and items.csv from data files")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the data files, oldest first")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the study's folder (default: here)"
    )
    parser.add_argument(
        "--encoding",
        type=_encoding,
        metavar="NAME",
        help="the files' encoding, such as cp1252 (default: found)",
    )


def _encoding(name: str) -> str:
    from trendlink.schemas.study_file import Layout

    try:
        return str(Layout(encoding=name).encoding)
    except ValueError:
        raise argparse.ArgumentTypeError("name an encoding, such as utf-8 or cp1252") from None


def init(arguments: argparse.Namespace) -> None:
    from trendlink.flows.draft.study import ITEM_FILE, STUDY_FILE, write_draft

    draft = write_draft(arguments.files, arguments.out, arguments.encoding)
    lines = [*draft.summary, "", f"Drafted {arguments.out / STUDY_FILE} and {arguments.out / ITEM_FILE}."]
    if draft.questions:
        lines += ["", "Open questions:", *(f"- {question}" for question in draft.questions), ""]
        lines.append(
            f"Settle each, and delete it from `questions` in {STUDY_FILE} or from the column `question` "
            f"of {ITEM_FILE}. The study does not run until then."
        )
    lines.append("Review both files, then run `trendlink check` and `trendlink update` on their folder.")
    print("\n".join(map(printable, lines)))
