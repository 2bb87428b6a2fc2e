"""Checks the sampling design that a study declares against its data."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from trendlink.schemas.cycle import role_of
from trendlink.schemas.problems import Problem, some
from trendlink.schemas.spelling import natural
from trendlink.schemas.study import Cycle
from trendlink.schemas.study_file import Replicates

# In every replication scheme, factor * sum of (replicate weight / weight - 1)^2 is 1 for each person.
# Adjustments for non-response blur that, and corrections for finite populations do so more.
FAY_TOLERANCE, SUPPLIED_TOLERANCE = 1.25, 1.8

Fault = tuple[str | None, str, str]  # the column's role, the rule and the fix


def design_problems(cycle: Cycle, persons: pl.DataFrame, columns: dict[str, str]) -> Iterator[Problem]:
    samples = persons.group_by("jurisdiction", maintain_order=True) if cycle.jurisdiction else [((), persons)]
    for names, sample in samples:
        for role, rule, fix in _faults(cycle.replicates, sample, columns):
            file, place = some(cycle.students or cycle.files), "".join(f"in {name}, " for name in names)
            yield Problem(file=file, column=columns[role] if role else None, rule=place + rule, fix=fix)


def _faults(scheme: Replicates | None, persons: pl.DataFrame, columns: dict[str, str]) -> Iterator[Fault]:
    if "weight" in columns and not persons["weight"].sum() > 0:
        yield "weight", "every weight is 0", "Name the column of the sampling weights."
    elif scheme is None:
        clusters = [role for role in columns if role_of(role) == "cluster"]
        if clusters and persons.select(clusters).n_unique() < 2:
            yield clusters[0], "all persons are in one cluster", "Name the column of the schools' ids."
    elif scheme.columns:
        yield from _replicate_faults(scheme, persons, columns)
    else:
        halves = persons.group_by("zone").agg(pl.col("half").n_unique())["half"]
        n_halved = int((halves == 1).sum())
        if len(halves) < 2:
            yield "zone", "all persons are in one jackknife zone", "Check `zone` under `replicates`."
        elif 2 * n_halved > len(halves):
            rule = f"{n_halved} of the {len(halves)} jackknife zones have only one half"
            yield "half", rule, "Check `zone` and `half` under `replicates`."


def _replicate_faults(scheme: Replicates, persons: pl.DataFrame, columns: dict[str, str]) -> Iterator[Fault]:
    roles = sorted((role for role in columns if role_of(role) == "replicate"), key=natural)
    if len(roles) < 2:
        yield roles[0], "it is the only replicate weight", 'Name them all, as in columns = "W_FSTR*".'
        return
    if any(set(pattern) & set("*?") for pattern in scheme.columns):
        yield from _numbering_faults([columns[role] for role in roles])
    weighted = persons.filter(pl.col("weight") > 0)
    weight = weighted["weight"].to_numpy()
    squares = np.zeros(len(weight))
    totals = [persons[role].sum() / weight.sum() for role in roles]
    for role in roles:
        squares += (weighted[role].to_numpy() / weight - 1) ** 2
    if not 0.5 < np.median(totals) < 2:
        rule = f"the replicate weights add up to {np.median(totals):.3g} times the full weights"
        yield None, rule, "Name replicates of this weight, and multiply any that are factors by the weight."
    elif not squares.any():
        yield None, "every replicate weight equals the full weight", "Check `columns` under `replicates`."
    elif scheme.check_factor:
        variance = float(np.median(squares[squares > 0]))
        if scheme.method == "fay":
            stated, implied = scheme.fay_factor, 1 - np.sqrt(variance / len(roles))
            ratio, tolerance = variance / (len(roles) * (1 - stated) ** 2), FAY_TOLERANCE
        else:
            stated, implied = scheme.factor or 0.0, 1 / variance
            ratio, tolerance = variance * stated, SUPPLIED_TOLERANCE
        if not 1 / tolerance < ratio < tolerance:
            rule = f"the {len(roles)} replicate weights fit a factor near {implied:.3g}, not {stated:g}"
            fix = "Check `method` and `factor`. If they are the survey's own, set check_factor = false."
            yield None, rule, fix


def _numbering_faults(names: list[str]) -> Iterator[Fault]:
    """A pattern can catch a column too many, and cannot miss one that was dropped."""
    fix = "Restore the column, or list the replicate weights by name."
    endings = {name: re.search("[0-9]{1,6}$", name) for name in names}
    numbers = {int(ending[0]) for ending in endings.values() if ending}
    if numbers and (strays := [name for name, ending in endings.items() if not ending]):
        yield None, f"the replicate weights include {some(strays)}, without a number", "Narrow `columns`."
    elif gaps := sorted(set(range(min(numbers, default=0), max(numbers, default=0))) - numbers):
        yield None, f"the replicate weights lack number {some(map(str, gaps))}", fix
