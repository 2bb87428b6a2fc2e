"""Checks that need the calibration: misfit, DIF between groups and its change, and position effects."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from irt_core.options.validation import listed
from irt_core.review.checks.limits import CERTAIN, SURE, many
from irt_core.review.findings import Finding, Severity

RMSD_LIMIT = 0.12  # PISA's
PERSONS_FOR_FIT = 150  # with fewer, sampling error alone brings an RMSD near the limit
MISFITTING_SHARE = 0.4
LARGE_DIF = 0.64  # logits: 1.5 on the delta scale, the limit of ETS's category C
DIF_CHANGE = 0.4  # logits
DIF_BIAS = 0.08  # logits: what items that drift in one group may add to its change, on the mean of all items
POSITION_EFFECT = 0.25  # logits, from the first position to the last
PERSONS_FOR_DIF = 100


def misfit(fit: pl.DataFrame) -> Iterator[Finding]:
    """`fit` is from `item_fit`. Many items misfit only under parameters that were made from other data."""
    judged = fit.filter(pl.col("n_persons") >= PERSONS_FOR_FIT).drop_nulls("rmsd")
    misfitting = judged.filter(pl.col("rmsd") > RMSD_LIMIT)
    for item, rmsd, md in misfitting["item", "rmsd", "md"].rows():
        message = "its observed curve departs from the model's"
        remedy = "Look at its curve in the item review. Unlink or drop it if it has changed."
        yield Finding(
            "misfit",
            Severity.WARNING,
            message,
            remedy,
            item=item,
            statistics=f"RMSD {rmsd:.2f}, MD {md:.2f}.",
        )
    if len(misfitting) >= max(3, MISFITTING_SHARE * len(judged)):
        names = tuple(misfitting["item"])
        message = f"{len(names)} of {len(judged)} items do not follow their curves: {listed(names)}"
        remedy = (
            "Check that the columns hold the items of the bank or the other cycles, scored in the same way."
        )
        yield Finding("misfitting_items", Severity.STOP, message, remedy, evidence=names)


def large_dif(dif: pl.DataFrame) -> Iterator[Finding]:
    """Items with large DIF, from `dif.group_dif`: one finding for each item and grouping."""
    size = pl.col("dif").abs()
    large = _judged(dif).filter(size > LARGE_DIF, size > CERTAIN * pl.col("variance").sqrt())
    for (grouping, item), rows in large.group_by("grouping", "item", maintain_order=True):
        shifts = (
            f"{abs(shift):.1f} logits {'harder' if shift > 0 else 'easier'} for the group {value}"
            for value, shift in rows["group_value", "dif"].rows()
        )
        message = f'it is much harder or easier for some groups of "{grouping}" than for equally able others'
        remedy = "Have its content and translation reviewed."
        yield Finding(
            "group_dif",
            Severity.NOTE,
            message,
            remedy,
            item=str(item),
            statistics=f"It is {listed(shifts, 5)}.",
            evidence=(str(grouping),),
        )


def changed_dif(dif: pl.DataFrame, before: pl.DataFrame, cycle: str, versus: str) -> Iterator[Finding]:
    """Items that drift in one group alone. A link common to all groups books that as the group's change."""
    place = ["grouping", "group_value"]
    both = _judged(dif).join(_judged(before), [*place, "item"], suffix="_before", maintain_order="left")
    change = pl.col("dif") - pl.col("dif_before")
    # A group's mean takes up part of the drift, which shows as the opposite drift of all other items.
    both = both.with_columns(change=change - change.median().over(place))
    size, error = pl.col("change").abs(), (pl.col("variance") + pl.col("variance_before")).sqrt()
    for (grouping, value), items in both.group_by(place, maintain_order=True):
        drifting = items.filter(size > DIF_CHANGE, size > SURE * error)
        if len(items) < 5 or not len(drifting.filter(size > CERTAIN * error)):
            continue
        # Drift in both directions is noise, which the linking error has. A surplus of one sign is bias.
        surplus = abs(int(drifting["change"].sign().sum()))
        bias = float(drifting["change"].sum()) / len(items)
        stops = many(surplus, len(items)) and surplus > len(drifting) / 2 and abs(bias) > DIF_BIAS
        names = tuple(drifting["item"])
        remedy = "Check their translation and print, and drop them in this cycle if they have changed."
        if stops:
            remedy += (
                " Their drift passes for a change of the group. If it is a country or state, name its column"
                " as `jurisdiction` under [data], which gives it a link of its own."
            )
        yield Finding(
            "group_drift",
            Severity.STOP if stops else Severity.WARNING,
            f"{len(names)} of {len(items)} items {'has' if len(names) == 1 else 'have'} drifted since "
            f'{versus} in the group {value} of "{grouping}" alone: {listed(names)}',
            remedy,
            statistics=f"Their median drift there is {np.median(drifting['change']):+.1f} logits.",
            cycle=cycle,
            versus=versus,
            evidence=(str(grouping), str(value), *names),
        )


def position_effect(effect: float, standard_error: float) -> Iterator[Finding]:
    if abs(effect) > max(POSITION_EFFECT, SURE * standard_error):
        direction = "harder" if effect > 0 else "easier"
        message = f"items are {direction} at the end of a form than at its start"
        yield Finding(
            "position_effect",
            Severity.NOTE,
            message,
            "Keep the link items in their positions.",
            statistics=f"The difference is {abs(effect):.2f} logits.",
        )


def _judged(dif: pl.DataFrame) -> pl.DataFrame:
    """The rows with enough persons, with a variance that few schools cannot make too small."""
    rows = dif.drop_nulls("dif").filter(pl.min_horizontal("n_persons", "n_others") >= PERSONS_FOR_DIF)
    # Of two groups, the second mirrors the first.
    groups = pl.col("group_value")
    rows = rows.filter(((groups.n_unique() > 2) | (groups == groups.min())).over("grouping"))
    return rows.with_columns(variance=pl.max_horizontal(pl.col("standard_error") ** 2, "least_variance"))
