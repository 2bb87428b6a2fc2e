"""The report's sections in their order: results first, so that a reader who is no specialist can stop."""

from collections.abc import Iterator

from trendlink.flows.report import (
    continuation,
    distribution,
    groups,
    jurisdictions,
    provenance,
    scales,
    sensitivity,
    standing,
    summary,
    trend,
)
from trendlink.flows.report.blocks import Block, Bullets, Folded, Section, section
from trendlink.flows.report.cautions import READING
from trendlink.flows.report.findings import findings
from trendlink.flows.report.language import tr
from trendlink.flows.report.link import link
from trendlink.flows.report.questions import questions
from trendlink.flows.report.scope import Scope, Views
from trendlink.flows.report.uncertainty import uncertainty


def sections(views: Views, analysis: str, jurisdiction: str | None) -> list[Section]:
    """`jurisdiction` is that of a `Scope`."""
    scopes = _scopes(views, analysis, jurisdiction)
    several = len(scopes) > 1
    in_one_table = several and jurisdiction is not None
    overview = (
        [scales.side_by_side(scopes, tr("The mean on each scale"), tr("Scale"))] if in_one_table else []
    )
    others = [name for name in views["analyses"]["analysis"] if name != analysis]
    described = [*scopes, *(scope for name in others for scope in _scopes(views, name, jurisdiction))]
    return [
        Section(
            tr("Summary"),
            [(summary.of_jurisdictions if jurisdiction is None else summary.of_population)(scopes)],
        ),
        *section(tr("Overview"), overview),
        Section(tr("How to read this report"), [Bullets([tr(text) for text in READING])]),
        *(Section(scope.title, list(_results(scope)), in_contents=True) for scope in scopes),
        *section(tr("Further questions"), questions(scopes[0])),
        *section(tr("Review of the data"), findings(views, jurisdiction)),
        *(
            part
            for scope in scopes
            for part in section(
                tr("Technical notes: {scale}", scale=scope.title) if several else tr("Technical notes"),
                _technical(scope),
            )
        ),
        *section(tr("Methods"), provenance.methods([scope for scope in described if scope.is_domain])),
        *section(tr("Provenance"), provenance.provenance(views)),
    ]


def _scopes(views: Views, analysis: str, jurisdiction: str | None) -> list[Scope]:
    """The composites and then the domains, as far as they have figures."""
    names = [name for kind in ("composite", "domain") for name in views["scales"].filter(kind=kind)["domain"]]
    return [scope for name in names if (scope := Scope(views, analysis, name, jurisdiction)).cycles]


def _results(scope: Scope) -> Iterator[Block]:
    yield from scales.definition(scope)
    yield from jurisdictions.results(scope) if scope.jurisdiction is None else _of_population(scope)
    yield from section(tr("Subscales"), _subscales(scope))


def _of_population(scope: Scope) -> Iterator[Block]:
    yield from section(
        tr("The trend") if scope.pairs() else tr("The mean"), trend.trend(scope, standing.chart(scope))
    )
    if scope.has_jurisdictions and scope.scale["parent"] is None:
        yield from section(tr("Against the averages"), standing.against_averages(scope))
        yield from section(tr("Among the jurisdictions"), standing.among_others(scope))
    yield from section(tr("The bridge"), continuation.mode_effects(scope))
    yield from groups.sections(scope)
    yield from section(tr("Percentiles"), distribution.percentiles(scope))
    yield from section(tr("Proficiency levels"), distribution.levels(scope))


def _subscales(scope: Scope) -> Iterator[Block]:
    if not (subscales := scope.subscales):
        return
    yield scales.subscales_in_words(scope)
    if scope.jurisdiction is None:
        yield from (Folded(each.title, list(jurisdictions.in_brief(each))) for each in subscales)
        return
    if chart := trend.chart([each for each in subscales if each.pairs()], tr("The mean on each subscale")):
        yield chart
    yield scales.side_by_side(subscales, tr("The mean on each subscale"), tr("Subscale"))
    for each in subscales:
        yield Folded(tr("{scale} in full", scale=each.title), [*_of_population(each), *uncertainty(each)])


def _technical(scope: Scope) -> Iterator[Block]:
    yield from section(tr("Where the uncertainty comes from"), uncertainty(scope))
    methods = [] if scope.jurisdiction is None else list(sensitivity.sensitivity(scope))
    if scope.has_jurisdictions:
        methods += sensitivity.of_pool(scope)
    yield from section(tr("The trend under other methods"), methods)
    yield from link(scope)
    yield from section(tr("Unique parameters"), jurisdictions.unique_items(scope))
    if scope.jurisdiction is not None:
        yield from scales.conditioning(scope)
