"""Subscales and composites, and the model behind a scale's plausible values."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from trendlink.flows.report import cells, trend
from trendlink.flows.report.blocks import Block, Row, Table, folded
from trendlink.flows.report.language import constant, listed, stored, tr
from trendlink.flows.report.scope import Scope, cycles_of
from trendlink.flows.report.series import Panel


def definition(scope: Scope) -> Iterator[str]:
    if scope.scale["kind"] == "composite":
        terms = [
            tr("{weight} times {domain}", weight=constant(weight), domain=stored(domain))
            for domain, weight in json.loads(scope.scale["weights"]).items()
        ]
        yield tr("This composite is the sum of {terms}, formed for each person.", terms=listed(terms))


def subscales_in_words(scope: Scope) -> str:
    names = dict.fromkeys(stored(each.scale["classification"]) for each in scope.subscales)
    return tr(
        "The items are divided by {classifications}. Each subscale has the scale of the whole, and its "
        "changes and their linking errors rest on its own items.",
        classifications=listed(names),
    )


def side_by_side(scopes: Sequence[Scope], caption: str, what: str) -> Table:
    """The mean of each scale."""
    cycles = cycles_of(pl.concat(scope.means for scope in scopes))
    table = Panel(scopes[0], [trend.mean_of(scope) for scope in scopes], cycles).table(caption, what)
    return replace(table, key=" ".join([table.key, *cells.dash_key(table)]))


def conditioning(scope: Scope) -> Iterator[Block]:
    """Left out where the model has neither a background nor a second dimension."""
    rows = pl.concat(each.view("conditioning") for each in (scope, *scope.subscales))
    if not rows["role"].is_in(["background", "dimension"]).any():
        return
    titles = {each.domain: each.title for each in (scope, *scope.subscales)}
    body: list[Row] = []
    for terms in rows.partition_by("domain", "cycle"):
        for model in terms.filter(role="model").iter_rows(named=True):
            counts = (len(terms.filter(role=role)) for role in ("dimension", "background"))
            shares = (
                None if model[key] is None else 100 * model[key] for key in ("explained", "reliability")
            )
            body.append(
                [
                    ", ".join(
                        [*([titles[model["domain"]]] if scope.subscales else []), stored(model["cycle"])]
                    ),
                    *map(
                        cells.count, (model["n_persons"], model["n_answered"], *counts, model["n_components"])
                    ),
                    *(cells.decimal(share, 0) for share in shares),
                ]
            )
    head = [tr("Cycle"), tr("Persons"), tr("With answers"), tr("Other scales"), tr("Background variables")]
    head += [tr("Components"), tr("Explained (%)"), tr("Reliability (%)")]
    key = tr(
        "Every person who took part has values, also without answers on this scale. Explained is the share "
        "of the variance that the groups and the background account for."
    )
    yield folded(Table(tr("The model behind the plausible values"), head, body, key))
