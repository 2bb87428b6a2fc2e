"""Whether the same items behave alike in two cycles, or on two forms."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from irt_core._base.arrays import FloatArray
from irt_core.options.validation import listed
from irt_core.review.checks.limits import CERTAIN, FEWEST_PERSONS, many
from irt_core.review.findings import Finding, Severity
from irt_core.review.summary import DomainSummary

# Logits: the SD by which Rasch difficulties may differ through ordinary drift and unequal slopes.
ORDINARY_SD = 0.35
FORM_DIFFERENCE = 1.0  # logits: more than any effect of an item's position


@dataclass(frozen=True)
class Agreement:
    correlation: float
    excess_sd: float  # of the differences, beyond their sampling error
    p_value: float  # against differences with ORDINARY_SD

    @property
    def is_broken(self) -> bool:
        """A correlation alone cannot tell: items of like difficulty correlate little in sound data too."""
        limits = ((-0.5, 0.4), (0.5, 0.6), (0.75, 0.9))
        return self.p_value < 1e-3 and any(self.correlation < r and self.excess_sd > sd for r, sd in limits)


def agreement(first: FloatArray, second: FloatArray, variances: FloatArray) -> Agreement:
    """Compare two sets of difficulties. `variances` are those of their differences."""
    weights = 1 / (variances + ORDINARY_SD**2)
    covariance = np.cov(first, second, aweights=weights)
    differences = first - second - np.average(first - second, weights=weights)
    excess = (
        covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1] - np.average(variances, weights=weights)
    )
    return Agreement(
        float(covariance[0, 1] / max(np.sqrt(covariance[0, 0] * covariance[1, 1]), 1e-12)),
        float(np.sqrt(max(excess, 0))),
        float(special.chdtrc(len(first) - 1, weights @ differences**2)),
    )


def link_difficulties(domain: DomainSummary, earlier: DomainSummary) -> pl.DataFrame:
    """The common items that enough persons took: item, difficulty, difficulty_before, variance."""
    now, then = (
        each.items.filter(pl.col("n_persons") >= FEWEST_PERSONS, pl.col("facility").is_between(0, 1, "none"))
        for each in (domain, earlier)
    )
    variance = pl.col("difficulty_variance") + pl.col("difficulty_variance_before")
    both = now.join(then, "item", suffix="_before", maintain_order="left")
    return both.select("item", "difficulty", "difficulty_before", variance=variance)


def uncorrelated_link(common: pl.DataFrame, versus: str) -> Iterator[Finding]:
    """`common` is from `link_difficulties`."""
    if len(common) < 3:
        return
    compared = agreement(*common.drop("item").to_numpy().T)
    if compared.is_broken:
        moved = pl.col("difficulty") - pl.col("difficulty_before")
        worst = common.sort((moved - moved.median()).abs(), descending=True)["item"][:5]
        yield Finding(
            "uncorrelated_link",
            Severity.STOP,
            f"the difficulties of the {len(common)} items shared with {versus} do not agree "
            f"between the cycles; {listed(worst)} differ most",
            "Check that the columns hold the same items in both cycles, and that no scores are reversed.",
            statistics=f"They correlate {compared.correlation:.2f}.",
            versus=versus,
            evidence=tuple(sorted(worst)),
        )


def disagreeing_forms(domain: DomainSummary) -> Iterator[Finding]:
    """Forms on which items are much easier or harder, relative to their neighbours, than on the others.

    Items are compared within blocks, the sets of items that share all their forms. A form's persons may
    be abler than others, or routed to it by a block's total: either moves a block as a whole.
    """
    cells = domain.form_items.filter(pl.col("n_persons") >= FEWEST_PERSONS)
    n, points = pl.col("n_persons"), pl.col("n_persons") * pl.col("facility")
    cells = cells.with_columns(block=pl.col("form").sort().str.join("\x1f").over("item"), points=points)
    cells = cells.filter(pl.len().over("item") > 1)
    faults: dict[str, list[str]] = {}
    # A broken form makes the others look wrong too, so they are judged again without the worst.
    while len(cells) and (worst := _worst_form(cells.filter(pl.len().over("item") > 1), n)):
        faults[worst[0]] = worst[1]
        cells = cells.filter(pl.col("form") != worst[0])
    for form, items in faults.items():
        yield Finding(
            "disagreeing_form",
            Severity.STOP,
            f"form {form} disagrees with the other forms on {listed(items)}",
            "Check their keys and columns on each form: `form` in the item table gives a form its own.",
            evidence=(form, *items),
        )


def _worst_form(cells: pl.DataFrame, n: pl.Expr) -> tuple[str, list[str]] | None:
    """Of the forms that disagree, the one on which its items at fault are hardest, and those items."""

    def logit(points: pl.Expr, n: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        passed, failed = points + 0.5, n - points + 0.5
        return (failed / passed).log(), 1 / passed + 1 / failed

    def centred(values: pl.Expr) -> pl.Expr:
        return values - values.median().over("form", "block")

    points = pl.col("points")
    other_points, other_n = points.sum().over("item") - points, n.sum().over("item") - n
    (here, variance), (there, other_variance) = logit(points, n), logit(other_points, other_n)
    cells = cells.with_columns(
        here=here, there=there, variance=variance + other_variance, expected=n * other_points / other_n
    ).with_columns(
        pl.col("here", "there").pipe(centred),
        shift=(pl.col("here") - pl.col("there")).median().over("form", "block"),
        harder=pl.col("here") - pl.col("there"),
        is_empty=(points.sum() == 0).over("form", "block")
        & (pl.col("expected").sum() > 50).over("form", "block"),
        block_size=pl.len().over("form", "block"),
    )
    # With unequal slopes, a difference in ability moves the items' logits unequally.
    limit = pl.max_horizontal(
        FORM_DIFFERENCE + pl.col("shift").abs() * 0.75, CERTAIN * pl.col("variance").sqrt()
    )
    difference = (pl.col("harder") - pl.col("shift")).abs()
    candidates = []
    for (form,), items in cells.filter(pl.col("block_size") > 2).group_by("form", maintain_order=True):
        at_fault = items.filter((difference > limit) | pl.col("is_empty"))
        if not many(len(at_fault), len(items)):
            compared = agreement(*items["here", "there", "variance"].to_numpy().T)
            if not compared.is_broken or compared.correlation > 0.5:
                continue
            at_fault = items.filter(difference >= difference.median())
        candidates.append((float(at_fault["harder"].sum()), str(form), at_fault["item"].to_list()))
    return max(candidates)[1:] if candidates else None
