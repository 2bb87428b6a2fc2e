"""What sets the scale, where the figures come from, and the mode effects of bridges."""

from collections.abc import Iterator

import polars as pl

from irt_core.options.scale import LinkKind
from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Table, folded
from trendlink.flows.report.language import constant, listed, noop, sentence, stored, tr
from trendlink.flows.report.scope import Scope

_SOURCES = {
    LinkKind.PUBLISHED: (
        noop("The means of {cycles} stand as they were published, apart from rounding."),
        noop("Some means of {cycles} stand as they were published, apart from rounding."),
    ),
    LinkKind.CARRIED: (
        noop("The means of {cycles} stand as they were released, under the methods of that time."),
        noop("Some means of {cycles} stand as they were released, under the methods of that time."),
    ),
}


def is_standardised(scope: Scope) -> bool:
    """Whether the reference cycle has the scale's mean and SD by definition. Format 2 knew no other scale."""
    kinds = scope.shared("scale_links")["kind"]
    return scope.is_domain and (kinds.is_empty() or LinkKind.REFERENCE in kinds)


def scale_sentences(scope: Scope) -> Iterator[str]:
    """What the scale rests on, and which cycles' figures were not computed today."""
    links = scope.shared("scale_links")
    moments = {name: constant(round(scope.scale[name], 2)) for name in ("mean", "sd")}
    if is_standardised(scope) and scope.has_jurisdictions:
        yield tr(
            "The scale gives the calibrated jurisdictions of {cycle}, each with the same weight, a mean of "
            "{mean} and an SD of {sd}.",
            cycle=stored(scope.reference),
            **moments,
        )
    elif is_standardised(scope):
        yield tr(
            "The scale gives {cycle} a mean of {mean} and an SD of {sd}.",
            cycle=stored(scope.reference),
            **moments,
        )
    elif LinkKind.BANK in links["kind"]:
        yield tr("The scale is the item bank's: {mean} + {sd} × ability.", **moments)
    for cycle in links.filter(kind=LinkKind.HEADLINE.value)["cycle"]:
        yield tr(
            "The scale gives {cycle} the mean and SD that it has in the headline analysis.",
            cycle=stored(cycle),
        )
    yield from source_sentences([scope])
    ties = links.filter(pl.col("kind").is_in([LinkKind.PUBLISHED.value, LinkKind.CARRIED.value]))
    if len(ties := ties.drop_nulls("slope")) and "computed" in scope.means.drop_nulls("estimate")["source"]:
        yield tr(
            "New cycles are tied to the earlier scale by the mean and SD of {cycle}.",
            cycle=stored(ties["cycle"][-1]),
        )
    yield from bridge_sentences(scope)


def source_sentences(scopes: list[Scope]) -> Iterator[str]:
    for source, (of_all, of_some) in _SOURCES.items():
        cycles = [(scope, cycle) for scope in scopes for cycle in scope.cycles_from(source)]
        # A jurisdiction that delivered late or again has a computed mean beside the others'.
        is_mixed = any(
            "computed" in scope.means.filter(cycle=cycle).drop_nulls("estimate")["source"]
            for scope, cycle in cycles
        )
        if cycles:
            names = listed(dict.fromkeys(stored(cycle) for _, cycle in cycles))
            yield tr(of_some if is_mixed else of_all, cycles=names)


def bridge_sentences(scope: Scope) -> Iterator[str]:
    for cycle, earlier in scope.bridges.items():
        if cycle in scope.cycles:
            yield tr(
                "{bridge} is a bridge: another sample of the population of {cycle}. The trend across it "
                "assumes that both samples are equally able.",
                bridge=stored(cycle),
                cycle=stored(earlier),
            )


def mode_effects(scope: Scope) -> Iterator[Block]:
    for effects in scope.shared("mode_effects").partition_by("cycle"):
        test = effects.filter(pl.col("item").is_null()).row(0, named=True)
        names = {"bridge": stored(test["cycle"]), "cycle": stored(test["from_cycle"])}
        if test["mode_effect"] is None:
            why = [sentence(test["reason"])] if test["reason"] else []
            yield " ".join([tr("The mode effect in {bridge} cannot be given.", **names), *why])
            continue
        size = cells.points(test, "mode_effect")
        if test["mode_effect"] > 0:
            text = tr(
                "The common items were {points} harder in {bridge} than in {cycle}.", points=size, **names
            )
        elif test["mode_effect"] < 0:
            text = tr(
                "The common items were {points} easier in {bridge} than in {cycle}.", points=size, **names
            )
        else:
            text = tr("Within rounding, the common items were as hard in {bridge} as in {cycle}.", **names)
        meaning = tr(
            "Both samples come from one population, so a difference counts as an effect of the mode."
        )
        yield f"{text} {meaning}"
        head = [tr("Harder by"), tr("Sampling error"), tr("Linking error")]
        whole = [
            cells.plain(test, "mode_effect", True),
            cells.plain(test, "standard_error"),
            cells.plain(test, "linking_error"),
        ]
        yield Table(tr("The mode effect, in points"), [tr("Bridge"), *head], [[names["bridge"], *whole]])
        items = effects.drop_nulls(["item", "mode_effect"])
        items = items.sort(pl.col("mode_effect").abs(), descending=True, maintain_order=True)
        digits = [cells.fewest_digits(items[name]) for name in ("mode_effect", "standard_error")]
        rows: list[list[cells.Cell | str]] = [
            [item, cells.decimal(effect, digits[0], True), cells.decimal(error, digits[1])]
            for item, effect, error in items["item", "mode_effect", "standard_error"].rows()
        ]
        if rows:
            yield folded(
                Table(tr("The mode effect of each item in {bridge}", **names), [tr("Item"), *head[:2]], rows)
            )
