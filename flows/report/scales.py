"""What a subscale or composite is, and the model behind a scale's plausible values."""

import json
from collections.abc import Iterator

from trendlink.flows.report.blocks import Block, Cell, Table
from trendlink.flows.report.scope import Scope, listed, missing, number


def definition(scope: Scope) -> Iterator[Block]:
    scale = scope.scale
    if scale["kind"] == "subscale":
        whole = "the test" if scale["parent"] == "all" else scale["parent"]
        yield (
            f"This is a subscale of {whole} by {scale['classification']}, and has its scale. "
            "Its changes and their linking errors rest on the subscale's own items."
        )
    elif scale["kind"] == "composite":
        terms = [f"{weight:g} times {domain}" for domain, weight in json.loads(scale["weights"]).items()]
        yield f"This composite is the sum of {listed(terms)}, formed for each person and plausible value."


def conditioning(scope: Scope) -> Iterator[Block]:
    """Left out where the model has neither a background nor a second dimension."""
    rows = scope.view("conditioning")
    if not rows["role"].is_in(["background", "dimension"]).any():
        return

    def percent(share: float | None) -> Cell:
        return missing(None) if share is None else Cell(number(100 * share, 0))

    body: list[list[Cell | str]] = []
    for model in rows.filter(role="model").sort("cycle_order").iter_rows(named=True):
        terms = rows.filter(cycle=model["cycle"])
        counts = (len(terms.filter(role=role)) for role in ("dimension", "background"))
        persons = (model[key] for key in ("n_persons", "n_answered"))
        body.append(
            [
                model["cycle"],
                *(
                    missing(None) if n is None else Cell(f"{n:,}")
                    for n in (*persons, *counts, model["n_components"])
                ),
                percent(model["explained"]),
                percent(model["reliability"]),
            ]
        )
    yield Table(
        "The model behind the plausible values",
        [
            "Cycle",
            "Persons",
            "With answers",
            "Other scales",
            "Background variables",
            "Components",
            "Explained (%)",
            "Reliability (%)",
        ],
        body,
        "Every person who took part has values, also without answers on this scale. Explained is the share "
        "of the variance that the groups and the background account for.",
    )
