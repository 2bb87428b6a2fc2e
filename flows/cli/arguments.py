"""The arguments that commands share."""

import argparse
import os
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
    from trendlink.flows.warehouse.results import warehouse_folder

    return warehouse_folder(arguments.study, arguments.warehouse)


def add_words_and_study(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    """For a command with arguments of its own, which `words_of` tells from the study."""
    parser.add_argument("words", nargs="*", metavar=metavar, help=help)
    add_study(parser)


def words_of(arguments: argparse.Namespace, least: int, most: int, wanted: str) -> list[str]:
    """The command's own arguments. The study may stand before them or after them."""
    words = list(arguments.words)
    at = next((at for at in (-1, 0) if len(words) > least and _is_study(words[at])), None)
    if at is not None or len(words) > most:
        arguments.study = Path(words.pop(-1 if at is None else at))
    if not least <= len(words) <= most or not all(word.strip() for word in words):
        arguments.wrong_call(f"give {wanted}")
    return words


def _is_study(word: str) -> bool:
    marks = (os.path.join(word, name) for name in ("study.toml", "warehouse"))
    return any(map(os.path.exists, marks)) or (word.endswith(".toml") and os.path.isfile(word))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number of at least 1")
    return int(text)


def filled(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it must not be empty")
    return text.strip()


def add_jurisdiction(parser: argparse.ArgumentParser, help: str = "default: each") -> None:
    parser.add_argument("--jurisdiction", metavar="NAME", help=help)
