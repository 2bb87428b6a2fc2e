"""`demo`."""

import argparse
from importlib.resources import files
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_format, add_warehouse, warehouse_of
from trendlink.flows.cli.update import add_direct, update_and_show
from trendlink.schemas.problems import Problem, Refusal


def register(commands: Any) -> None:
    parser = add_command(commands, "demo", run, "copy the example study into a folder and update it")
    parser.add_argument(
        "study",
        nargs="?",
        type=Path,
        default=Path("trendlink-demo"),
        metavar="folder",
        help="default: %(default)s",
    )
    add_warehouse(parser)
    how = parser.add_mutually_exclusive_group()
    add_direct(how)
    how.add_argument("--copy-only", action="store_true", help="write the study's files and stop")
    add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark

    copy_example(arguments.study)
    remark(f"The example study is in {arguments.study}.")
    if not arguments.copy_only:
        update_and_show(
            arguments.study.absolute(), warehouse_of(arguments), arguments.direct, arguments.format
        )


def copy_example(folder: Path) -> None:
    """No file is replaced, and the example's files are not added to another study."""
    source = files("trendlink.data")
    cycles = (
        f"incoming/{each.name}" for each in (source / "incoming").iterdir() if each.name.endswith(".csv")
    )
    contents = {
        folder / name: source.joinpath(name).read_bytes() for name in ("study.toml", "items.csv", *cycles)
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            fix = "Name a new folder for the demo, or run `trendlink update` on this one."
            raise Refusal(
                Problem(file=str(path), rule="it is not the example's, or has been edited", fix=fix)
            )
    for path, content in contents.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
