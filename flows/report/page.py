"""The report's sections in their order, and the file that holds them."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import style

from trendlink.flows.report import (
    continuation,
    findings,
    jurisdictions,
    population,
    provenance,
    scales,
    trend,
)
from trendlink.flows.report.blocks import Block, Bullets, Cell, Section, Table, section
from trendlink.flows.report.link import link
from trendlink.flows.report.scope import WHOLE, Scope, Views, capital, errors_key, listed, missing
from trendlink.flows.report.svg import inline
from trendlink.flows.warehouse.files import replacing
from trendlink.flows.warehouse.publication import publication
from trendlink.flows.warehouse.results import Results, select_rows

READING = (
    "A change or a gap is distinguishable from zero when its 95% interval leaves zero out. One that is not "
    "may still be real: the data cannot tell.",
    "Each test stands alone. Where nothing has changed, about one test in twenty will still say that it has.",
    "Figures are rounded so that no person can be worked out from them: the fewer the persons, the coarser "
    "the step. Counts of persons are in tens. Differences and tests are computed before rounding.",
    "A figure that is suppressed or cannot be estimated is marked, with the reason below its table.",
)


def published_views(results: Results) -> Views:
    """The views as an export has them, so that the report shows no digit more."""
    published = publication(results)
    return {
        name: rows.with_columns(step=published.steps[name]) if name in published.steps else rows
        for name, rows in published.tables.items()
    }


def render(results: Results, analysis: str | None = None, jurisdiction: str | None = None) -> str:
    """One analysis in full, by default the headline, and the trends of the others.

    A study with jurisdictions has such a report for each, and one that compares them.
    """
    views = published_views(results)
    subject = select_rows(views["analyses"], analysis=analysis).row(0, named=True)
    if jurisdiction is not None:
        select_rows(views["lineage"].filter(step="score"), jurisdiction=jurisdiction)  # or refuses
        views = jurisdictions.views_of(views, jurisdiction)
    # Whatever the user's matplotlibrc says, a version always gives the same file.
    with style.context("default"):
        compares = jurisdiction is None and jurisdictions.with_responses(views)
        body, scopes = (_of_jurisdictions if compares else _of_one_population)(views, subject["analysis"])
        sections = [
            *body,
            *section("Review of the data", findings.findings(views)),
            *section("Methods", provenance.methods([scope for scope in scopes if scope.is_domain])),
            *section("Provenance", provenance.provenance(views)),
        ]
        return _page(views, subject, sections, jurisdiction)


def _scopes(views: Views, analysis: str) -> list[Scope]:
    return [
        Scope(views, analysis, name) for name in views["scales"]["domain"] if name in views["trend"]["domain"]
    ]


def _of_one_population(views: Views, analysis: str) -> tuple[list[Section], list[Scope]]:
    """The sections of results, and the scopes whose methods are to be described."""
    names = dict.fromkeys([analysis, *views["analyses"]["analysis"]])
    in_full, *others = scopes = [_scopes(views, name) for name in names]
    sections = [
        *section("Summary", _summary(in_full)),
        *(
            Section(_title(scope), list(_domain(scope)), in_contents=True, labels_parts=len(in_full) > 1)
            for scope in in_full
        ),
        *(Section(f"Analysis {each[0].analysis}", list(_other(each)), labels_parts=True) for each in others),
        *_links([scope for scope in in_full if scope.is_domain]),
    ]
    return sections, [scope for each in scopes for scope in each]


def _of_jurisdictions(views: Views, analysis: str) -> tuple[list[Section], list[Scope]]:
    """Likewise. All share the link and the methods, so those of the one with the most cycles are shown."""
    own = jurisdictions.views_of(views, jurisdictions.with_responses(views)[0])
    shared = _scopes({**own, "unit_influence": own["unit_influence"].clear()}, analysis)
    sections = [
        *(
            Section(_title(scope), list(jurisdictions.league_table(scope)))
            for scope in _scopes(views, analysis)
        ),
        Section(
            "How to read this report",
            [Bullets([*findings.in_summary(views), *READING]), jurisdictions.FULL_REPORTS],
        ),
        *_links([scope for scope in shared if scope.is_domain]),
    ]
    return sections, shared


def _title(scope: Scope) -> str:
    return (
        "Results" if scope.domain == "all" else capital(scope.domain.removeprefix("all/").replace("/", ": "))
    )


def _summary(scopes: list[Scope]) -> Iterator[Block]:
    if len(scopes) > 1:
        yield _overview(scopes)
    for scope in scopes:
        lines = Bullets([*trend.headline(scope), *trend.spread_in_words(scope)[:1]])
        yield Section(_title(scope), [lines]) if len(scopes) > 1 else lines
    yield from findings.in_summary(scopes[0].views)
    yield Section("How to read this report", [Bullets(READING)])


def _overview(scopes: list[Scope]) -> Table:
    """Domains may differ in their cycles, so the changes are those of the domain with the most."""
    cycles = scopes[0].views["trend"].sort("cycle_order")["cycle"].unique(maintain_order=True).to_list()
    pairs = max(scopes, key=lambda scope: len(scope.cycles)).main_pairs
    rows: list[list[Cell | str]] = []
    absent = missing("the domain was not assessed in that cycle")
    for scope in scopes:
        means = scope.view("estimates", statistic="mean", **WHOLE).iter_rows(named=True)
        figures = {row["cycle"]: row for row in means} | trend.mean_changes(scope)
        cells = [scope.figure(figures[key]) if key in figures else absent for key in (*cycles, *pairs)]
        rows.append([_title(scope), *cells])
    return Table(
        "The mean in each domain",
        ["Domain", *cycles, *(f"{start} to {end}" for start, end in pairs)],
        rows,
        f"Each domain has its own scale. {errors_key(bool(pairs))}",
    )


def _domain(scope: Scope) -> Iterator[Block]:
    yield from scales.definition(scope)
    yield from section("The trend" if scope.main_pairs else "The mean", trend.trend(scope))
    yield from section("The mode effect", continuation.mode_effects(scope))
    yield from section("Where the uncertainty comes from", trend.uncertainty(scope))
    yield from section("The trend under other methods", trend.sensitivity(scope))
    yield from population.groups(scope)
    yield from section("Percentiles", population.percentiles(scope))
    yield from section("Proficiency levels", population.levels(scope))
    yield from section("The plausible values", scales.conditioning(scope))


def _links(scopes: list[Scope]) -> Iterator[Section]:
    """After all results, so that a reader who is no specialist can stop before them."""
    several = len(scopes) > 1
    for scope in scopes:
        if blocks := list(link(scope)):
            title = f"The link: {_title(scope)}" if several else "The link"
            yield Section(title, blocks, in_contents=not several, labels_parts=several)


def _other(scopes: list[Scope]) -> Iterator[Block]:
    about = scopes[0].views["analyses"].filter(analysis=scopes[0].analysis).row(0, named=True)
    role = "the study's headline analysis" if about["is_headline"] else "a further analysis of the same data"
    yield (
        f"This is {role} ({about['summary']}). Only its trend is shown here; the option --analysis of "
        "trendlink report gives it in full."
    )
    for scope in scopes:
        yield from section(_title(scope), trend.trend(scope))


def _page(views: Views, subject: dict[str, object], sections: list[Section], jurisdiction: str | None) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    numbers, version = count(1), views["versions"].row(0, named=True)
    return templates.get_template("page.html").render(
        version=version | {"study": ": ".join(filter(None, [version["study"], jurisdiction]))},
        release=listed(provenance.releases(views)),
        analysis=subject,
        n_analyses=len(views["analyses"]),
        sections=sections,
        kind=lambda block: type(block).__name__,
        svg=lambda chart: inline(chart, next(numbers)),
    )


def write(page: str, out: Path) -> None:
    with replacing(out) as draft:
        draft.write_text(page, encoding="utf-8")
