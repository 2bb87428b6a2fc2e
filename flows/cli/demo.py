"""`demo`."""

import argparse
from importlib.resources import files
from pathlib import Path
from typing import Any

from trendlink.flows.cli.arguments import add_command, add_format, add_warehouse, warehouse_of
from trendlink.flows.cli.update import add_direct, update_and_show
from trendlink.schemas.problems import Problem, Refusal, printable

REPORT = "report.html"


def register(commands: Any) -> None:
    parser = add_command(
        commands, "demo", run, "copy an example study into a folder, update it and write its report"
    )
    parser.add_argument(
        "study",
        nargs="?",
        type=Path,
        metavar="folder",
        help="default: trendlink-demo, or trendlink-programme",
    )
    parser.add_argument(
        "--programme",
        action="store_true",
        help="the example with published cycles, four jurisdictions, subscales and a declared question",
    )
    add_warehouse(parser)
    how = parser.add_mutually_exclusive_group()
    add_direct(how)
    how.add_argument("--copy-only", action="store_true", help="write the study's files and stop")
    add_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.report.target import require_replaceable

    folder = arguments.study or Path("trendlink-programme" if arguments.programme else "trendlink-demo")
    arguments.study, report = folder, folder / REPORT
    if not arguments.copy_only:
        require_replaceable(report, "report")
    copy_example(folder, arguments.programme)
    remark(f"The example study is in {folder}.")
    if arguments.copy_only:
        return
    update_and_show(folder.absolute(), warehouse_of(arguments), arguments.direct, arguments.format)
    _write_report(warehouse_of(arguments), report)
    closing = f"Open its report in a browser: {report}"
    if arguments.format == "table":
        print(f"\n{printable(closing)}")
    else:
        remark(closing)


def _write_report(warehouse: Path, out: Path) -> None:
    from trendlink.flows.report.page import published_views, render, write
    from trendlink.flows.warehouse.results import open_results

    with open_results(warehouse) as results:
        write(render(published_views(results)), out)


def copy_example(folder: Path, programme: bool) -> None:
    """No file is replaced, and the example's files are not added to another study."""
    source = files("trendlink.data") / "programme" if programme else files("trendlink.data")
    contents = {
        folder / part / each.name: each.read_bytes()
        for part in (".", "incoming")
        for each in (source / part).iterdir()
        if each.name.endswith((".toml", ".csv"))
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
