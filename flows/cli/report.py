"""`report`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trendlink.flows.cli.arguments import add_command, add_jurisdiction, add_study, add_version, warehouse_of
from trendlink.schemas.problems import some

if TYPE_CHECKING:
    from trendlink.flows.report.scope import Views


def register(commands: Any) -> None:
    parser = add_command(commands, "report", run, "write a report, as one HTML file that works offline")
    add_study(parser)
    add_version(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="such as report.html")
    parser.add_argument("--analysis", metavar="NAME", help="the one to report on (default: the headline)")
    add_jurisdiction(parser, "report on it, against the averages (default: compare all)")
    parser.add_argument("--translation", type=Path, metavar="FILE", help="a gettext catalogue, such as de.po")
    parser.add_argument(
        "--template",
        type=Path,
        metavar="FILE",
        help="write the texts to translate there, or add the new ones",
    )


def run(arguments: argparse.Namespace) -> None:
    from trendlink.flows.cli.printing import remark
    from trendlink.flows.report import catalogue
    from trendlink.flows.report.language import Language
    from trendlink.flows.report.page import published_views, render, write
    from trendlink.flows.report.target import require_replaceable
    from trendlink.flows.warehouse.results import open_results

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        arguments.wrong_call("give a name that ends in .html as --out; for a PDF, print it from a browser")
    if arguments.template and arguments.template.suffix not in (".po", ".pot"):
        arguments.wrong_call("give a name that ends in .po or .pot as --template, such as de.po")
    require_replaceable(arguments.out, "report")
    language = catalogue.read_translation(arguments.translation) if arguments.translation else Language()
    template = catalogue.catalogue_at(arguments.template) if arguments.template else None
    with open_results(warehouse_of(arguments), arguments.version) as results:
        views = published_views(results)
    write(render(views, arguments.analysis, arguments.jurisdiction, language), arguments.out)
    remark(f"Wrote the report of version {results.version} to {arguments.out}.")
    if template is not None:
        catalogue.write_template(template, language, arguments.template)
        remark(
            f"Wrote its texts to {arguments.template}. Translate them, and name that file with --translation."
        )
    if arguments.translation and (english := catalogue.untranslated(language)):
        remark(f'{len(english)} of its texts have no translation and stay English, such as "{english[0]}"')
    for advice in _advice(views):
        remark(advice)


def _advice(views: "Views") -> Iterator[str]:
    """What the study file could add to the report."""
    from trendlink.flows.report.groups import without_labels
    from trendlink.flows.report.questions import withheld

    if names := without_labels(views):
        yield (
            f"The groups of {some(names)} have numbers and no labels. To name them, add `labels` under "
            '[data], as in labels = { COLUMN = { 1 = "girls", 2 = "boys" } }, and update.'
        )
    if names := withheld(views):
        yield f"It leaves out the answers to {some(names)}. To show one, give it publish = true, and update."
