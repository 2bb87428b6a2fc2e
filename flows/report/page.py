"""The report as one HTML file."""

from pathlib import Path

from babel.dates import format_date
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from trendlink.flows.report import saving
from trendlink.flows.report.charts.drawing import SMALL_WIDTH
from trendlink.flows.report.contents import sections
from trendlink.flows.report.language import Language, current, listed, stored, tr, writing_in
from trendlink.flows.report.provenance import releases
from trendlink.flows.report.scope import ViewRow, Views
from trendlink.flows.warehouse.files import replacing
from trendlink.flows.warehouse.publication import publication
from trendlink.flows.warehouse.results import Results, select_rows
from trendlink.schemas.published import ALL


def published_views(results: Results) -> Views:
    """The views as an export has them, so that the report shows no digit more."""
    published = publication(results)
    return {
        name: rows.with_columns(step=published.steps[name]) if name in published.steps else rows
        for name, rows in published.tables.items()
    }


def render(
    views: Views,
    analysis: str | None = None,
    jurisdiction: str | None = None,
    language: Language | None = None,
) -> str:
    """The report on one analysis, by default the headline: on one jurisdiction, or on all that there are."""
    subject = select_rows(views["analyses"], analysis=analysis).row(0, named=True)
    members = views["lineage"].filter(step="place")
    if jurisdiction is not None:
        select_rows(members, jurisdiction=jurisdiction)  # or refuses
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with writing_in(language or Language()):
        return templates.get_template("page.html").render(
            sections=sections(views, subject["analysis"], jurisdiction if len(members) else ALL),
            words=_words(views, subject, jurisdiction),
            language=current(),
            saving=saving,
            small_width=SMALL_WIDTH,
            kind=lambda block: type(block).__name__,
        )


def _words(views: Views, analysis: ViewRow, jurisdiction: str | None) -> dict[str, str]:
    """The template's own texts, so that all are in Python, where the catalogue finds them."""
    version, names = views["versions"].row(0, named=True), releases(views)
    date = format_date(version["created_at"], "long", current().locale)
    about = [
        tr("Trend report"),
        tr("Version {version} of {date}", version=version["version"], date=date),
        tr("Release {name}", name=listed(names)) if names else tr("Not released"),
    ]
    if len(views["analyses"]) > 1 and analysis["is_headline"]:
        about.append(tr("Analysis {name}", name=analysis["analysis"]))
    warning = tr("Analysis {name}, which is not the study's headline analysis", name=analysis["analysis"])
    return {
        "title": ": ".join(map(stored, filter(None, [version["study"], jurisdiction]))),
        "about": " · ".join(about),
        "warning": "" if analysis["is_headline"] else warning,
        "contents": tr("Contents"),
        "skip": tr("Skip to the summary"),
        "save_table": tr("Save as CSV"),
        "save_chart": tr("Save as SVG"),
        "significant": tr("Significant at the 5% level."),
    }


def write(page: str, out: Path) -> None:
    with replacing(out) as draft:
        draft.write_text(page, encoding="utf-8")
