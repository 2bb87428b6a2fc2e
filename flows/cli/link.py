"""`link`: link a table of item parameters from other software."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irt_core.options import link as options
from trendlink.flows.cli.arguments import add_command, add_format

if TYPE_CHECKING:
    import polars as pl

    from irt_core.linking.errors.result import LinkingError

TABLES = ("groups", "changes", "dif", "excluded")


def register(commands: Any) -> None:
    parser = add_command(commands, "link", link, "link a table of item parameters from other software")
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a table with group, item, a, and b or d; or one file for each group, as 2019=FILE. "
        "The IEA's workbooks and the output of PARSCALE, flexMIRT and ConQuest are read as they are",
    )
    add("--sheet", help="of the IEA's workbooks, such as MAT")
    add("--D", type=float, help="1.7 for slopes on the normal metric (default: the file's, or 1)")
    add("--vcov", type=Path, metavar="FILE", help="the parameters' covariance, labelled like 2019:I07:a")
    add("--groups", type=_names, metavar="A,B", help="the groups in their order (default: natural order)")
    add("--ref", metavar="GROUP", help="the group with mean 0 and SD 1 (default: the first)")
    add("--show", choices=TABLES, default=TABLES[0], help="the table to print (default: groups)")
    add_format(parser)
    add("--conventions", choices=("trendlink", "irtlink"), default="trendlink", help="default: trendlink")

    add = parser.add_argument_group("the link").add_argument
    add("--approach", choices=options.APPROACHES, default="chain", help="default: chain")
    add(
        "--method",
        choices=options.METHODS,
        help="default: bisquare; with --pow or --loss, mgm for a chain and else haberman",
    )
    add("--variant", choices=("simultaneous", "pairwise"), help="of a joint link")
    add("--fixed-scale", action="store_true", help="link by a shift alone, as for Rasch items")
    add("--use-intercepts", action=argparse.BooleanOptionalAction, help="Haberman: not the difficulties")
    add("--item-weights", choices=("inverse_admin", "uniform"), help="of pairwise Haberman linking")
    add("--weights", choices=options.QUADRATURE_WEIGHTS, help="of the grid on which curves are compared")
    add("--theta", nargs=3, type=float, metavar=("FROM", "TO", "N"), help="that grid (default: -6 6 101)")
    add("--type", choices=("asymm", "symm"), help="compare a chain's curves on one scale, or on both")
    add("--theta-metric", choices=("to", "from"), help="on the later group's scale, or the earlier one's")
    add("--anchor", type=_names, metavar="A,B", help="link on these items only")
    add("--exclude", type=_names, metavar="A,B", default=(), help="keep these items out")
    add("--min-slope", type=float, metavar="X", help="keep out items with a lower slope (default: 0.3)")

    add = parser.add_argument_group("robust losses").add_argument
    add("--loss", choices=options.LOSSES, help="default: lp")
    add("--pow", type=float, metavar="P", help="the power of the lp loss (default: 2)")
    add("--eps", type=number_or_auto, help="the loss's smoothing: a number, or auto (needs --vcov)")
    add("--eps-level", type=float, metavar="Y", help="for --eps auto (default: 0.4)")
    add("--mad-cutoff", type=float, metavar="Z", help="for --loss mad (default: 2.7)")

    add = parser.add_argument_group("the errors").add_argument
    add(
        "--errors",
        choices=options.ESTIMATORS,
        help="default: ajk for the bisquare, bootstrap for a robust loss, else jackknife",
    )
    add("--units", choices=("testlet", "item"), help="default: testlet, if the table has that column")
    add("--jk-scale", choices=("classical", "finite_item"), help="the jackknife's factor")
    add("--n-draws", type=int, metavar="N", help="of the bootstrap (default: 200)")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _named_file(text: str) -> tuple[str, Path]:
    group, _, file = text.partition("=")
    return (group, Path(file)) if file and not Path(text).exists() else (Path(text).stem, Path(text))


def number_or_auto(text: str) -> float | str:
    return text if text == "auto" else float(text)


def link(arguments: argparse.Namespace) -> None:
    import numpy as np

    from irt_core import link_groups, linking_error
    from trendlink.flows.cli.printing import print_table, remark
    from trendlink.flows.ingest.readers.parameters import read_covariance_table, read_parameter_tables

    if arguments.theta:
        lowest, highest, count = arguments.theta
        if not (count.is_integer() and 5 <= count <= 10_000):
            arguments.wrong_call("--theta needs a whole number of points from 5 to 10000")
        arguments.theta = np.linspace(lowest, highest, int(count))
    files = dict(map(_named_file, arguments.files))
    if len(files) < len(arguments.files):
        arguments.wrong_call("two files have the same name; write them as 2019=FILE 2023=FILE")
    if len(files) > 1 and arguments.vcov:
        arguments.wrong_call("--vcov goes with one table of all groups")
    table, arguments.D = read_parameter_tables(files, arguments.D, arguments.sheet)
    if len(files) > 1:
        arguments.groups = arguments.groups or table["group"].unique(maintain_order=True).to_list()
    if arguments.units == "testlet" and not {"testlet", "unit"} & set(table.columns):
        arguments.wrong_call(f"--units testlet needs a column testlet in {arguments.files[0]}")
    names = (*(field.name for field in fields(options.LinkOptions)), "groups", "D", "min_slope", "exclude")
    vcov = read_covariance_table(arguments.vcov) if arguments.vcov else None
    fitted = link_groups(table, vcov=vcov, **{name: getattr(arguments, name) for name in names})
    cluster: dict[str, str] | None = {} if arguments.units == "item" else None
    errors = linking_error(
        fitted, arguments.errors, cluster=cluster, jk_scale=arguments.jk_scale, n_draws=arguments.n_draws
    )
    print_table(_shown(errors, arguments.show, arguments.format), arguments.format)

    units = "testlets" if fitted.testlets and cluster is None else "items"
    remark(f"{fitted.title}. Linking errors by {errors.options.method} over {units}.")
    if vcov is None:
        remark(
            "Without --vcov there is no standard error, and the raw linking error includes sampling noise."
        )
    if arguments.show != "excluded":
        for group, item, reason in fitted.excluded.iter_rows():
            remark(f"Item {item} of group {group} is not in the link: {reason}.")


def _shown(errors: "LinkingError", name: str, form: str) -> "pl.DataFrame":
    if name in ("dif", "excluded"):
        table: pl.DataFrame = getattr(errors.link, name)
    else:
        table = errors.table if name == "groups" else errors.changes
    if form != "table" or table.is_empty():
        return table
    return table.select(column.name for column in table if not column.is_null().all())
