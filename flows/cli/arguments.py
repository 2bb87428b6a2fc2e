"""The arguments that commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

Handler = Callable[[argparse.Namespace], int | None]


def add_command(commands: Any, name: str, run: Handler, summary: str) -> argparse.ArgumentParser:
    """`run` returns the exit status, or None for 0. It may call `arguments.wrong_call(message)`."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description, allow_abbrev=False
    )
    parser.set_defaults(run=run, wrong_call=parser.error)
    return parser


def add_study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", type=Path, default=Path(), help="the study's folder or file (default: here)"
    )
    add_warehouse(parser)


def add_warehouse(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warehouse", type=Path, metavar="DIR", help="default: warehouse/ beside the study file"
    )


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", metavar="N", help="a number, or a release's name (default: the newest)")


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table", help="default: table")


def warehouse_of(arguments: argparse.Namespace) -> Path:
    """The warehouse's folder. The study file is not read, so results stay readable while it is broken."""
    if arguments.warehouse is not None:
        return Path(arguments.warehouse).absolute()
    study = Path(arguments.study).absolute()
    return (study.parent if study.is_file() else study) / "warehouse"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number of at least 1")
    return int(text)


def filled(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it must not be empty")
    return text.strip()
