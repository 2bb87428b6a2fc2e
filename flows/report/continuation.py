"""What sets the scale, where the figures come from, and the mode effects of bridges."""

from collections.abc import Iterator

import polars as pl

from irt_core.options.scale import LinkKind
from trendlink.flows.report.blocks import Block, Table
from trendlink.flows.report.scope import Scope, listed

MOST_ITEMS = 10  # the largest mode effects that are listed


def is_standardised(scope: Scope) -> bool:
    """Whether the reference cycle has the scale's mean and SD by definition. Format 2 knew no other scale."""
    kinds = scope.view("scale_links")["kind"]
    return scope.is_domain and (kinds.is_empty() or LinkKind.REFERENCE in kinds)


def scale_sentences(scope: Scope) -> Iterator[str]:
    """What the scale rests on, and which cycles' figures were not computed today."""
    links, trend = scope.view("scale_links"), scope.view("trend")
    mean, sd = (scope.points(scope.scale[name]) for name in ("mean", "sd"))
    pooled = (
        "the calibrated jurisdictions of {}, each with the same weight," if scope.has_jurisdictions else "{}"
    )
    if is_standardised(scope):
        yield f"The scale gives {pooled.format(scope.reference)} a mean of {mean} and an SD of {sd}."
    elif LinkKind.BANK in links["kind"]:
        yield f"The scale is the item bank's: {scope.scale['mean']:g} + {scope.scale['sd']:g} × ability."
    for cycle in links.filter(kind=LinkKind.HEADLINE.value)["cycle"]:
        yield f"The scale gives {cycle} the mean and SD that it has in the headline analysis."
    if published := trend.filter(source=LinkKind.PUBLISHED.value)["cycle"].to_list():
        yield f"The figures of {listed(published)} stand as they were published."
    if carried := trend.filter(source=LinkKind.CARRIED.value)["cycle"].to_list():
        yield f"The figures of {listed(carried)} stand as they were released, under the methods of that time."
    ties = links.filter(pl.col("kind").is_in([LinkKind.PUBLISHED.value, LinkKind.CARRIED.value]))
    if len(ties := ties.drop_nulls("slope")) and "computed" in trend["source"]:
        target = "the published scale" if scope.has_jurisdictions else "them"
        yield f"New cycles are tied to {target} by the mean and SD of {ties['cycle'][-1]}."
    for cycle, earlier in bridges(scope).items():
        yield f"{cycle} is another sample of the population of {earlier}, and so has its mean and SD."


def mode_effects(scope: Scope) -> Iterator[Block]:
    for cycle, earlier in bridges(scope).items():
        effects = scope.view("mode_effects", cycle=cycle)
        test = effects.filter(pl.col("item").is_null()).row(0, named=True)
        if test["mode_effect"] is None:
            yield f"The mode effect in {cycle} cannot be estimated: {test['reason'].rstrip('.')}."
            continue
        errors = {"sampling error": test["standard_error"], "linking error": test["linking_error"]}
        known = ", ".join(
            f"{name} {scope.points(error)}" for name, error in errors.items() if error is not None
        )
        yield (
            f"The common items were {scope.points(abs(test['mode_effect']))} points "
            f"{'harder' if test['mode_effect'] >= 0 else 'easier'} in {cycle} than in {earlier} ({known}). "
            "Both samples come from one population, so that is an effect of the mode, and no change."
        )
        items = effects.drop_nulls(["item", "mode_effect"])
        largest = items.sort(pl.col("mode_effect").abs(), descending=True, maintain_order=True).head(
            MOST_ITEMS
        )
        yield Table(
            f"The items with the largest mode effects in {cycle}",
            ["Item", "Harder by", "Standard error"],
            [
                [item, scope.cell(effect, signed=True), scope.cell(error)]
                for item, effect, error in largest["item", "mode_effect", "standard_error"].rows()
            ],
            f"In points. The view mode_effects has all {len(items)} common items.",
        )


def bridges(scope: Scope) -> dict[str, str]:
    """Each bridge, with the cycle that it is equivalent to."""
    return dict(scope.view("mode_effects")["cycle", "from_cycle"].rows())
