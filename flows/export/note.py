"""The note beside exported plausible values: what they were conditioned on, and how to analyse them."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from trendlink.flows.export.plausible import CycleValues

_INTRODUCTION = """\
Each row is a person, so keep these files private. A person who did not take part has no values.

Compute a statistic once for each plausible value, with the weights, and take the mean. Its variance is the
mean sampling variance plus (1 + 1/M) times the variance between the M results. Never average a person's
values.

Values of the same number belong together: pair value 1 of one scale with value 1 of another. That holds
between domains and composites, between the subscales of one classification, and between those and other
domains. It does not hold between a subscale and its own domain, or a subscale of another classification or
domain: those correlations are too low.

A relation to a variable that is not listed under the cycle, or to a cross of two that are, is too weak."""


def note_text(
    cycles: Sequence[CycleValues],
    conditioning: pl.DataFrame,
    files: Sequence[str],
    stems: Sequence[Mapping[str, str] | None],
) -> str:
    """`files` has each cycle's file. `stems` has, for a file with a row a person, each scale's columns."""
    paragraphs = [f"Plausible values of version {cycles[0].scope['version']}", *_INTRODUCTION.split("\n\n")]
    blocks = [textwrap.fill(paragraph, 100) for paragraph in paragraphs]
    for cycle, file, of_scales in zip(cycles, files, stems, strict=True):
        rows = conditioning.filter(**{key: cycle.scope[key] for key in ("analysis", "cycle", "jurisdiction")})
        lines = [
            f"Cycle {cycle.label}, analysis {cycle.scope['analysis']}: {file}",
            *_model(cycle, rows),
        ]
        blocks.append("\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines))
        blocks.append(textwrap.indent("\n".join(_in_r(cycle, of_scales)), "    "))
    return "\n\n".join(blocks) + "\n"


def _model(cycle: CycleValues, rows: pl.DataFrame) -> Iterator[str]:
    yield f"Scales: {', '.join(cycle.values)}."
    if not cycle.is_joint:
        direct = ", ".join([*cycle.groups.columns, *cycle.variables.columns]) or "no variable"
        yield f"Conditioned on: {direct}. Each domain was drawn by itself, so they correlate too little."
    else:
        rows = rows.filter(domain=next(iter(cycle.values)))
        listed = {
            role: rows.filter(role=role)["variable"].to_list()
            for role in ("group", "covariate", "background")
        }
        direct = ", ".join([*(f"group_{name}" for name in listed["group"]), *listed["covariate"]])
        schools = ", and the schoolmates' abilities" if "school" in rows["role"] else ""
        yield f"Conditioned on directly: {direct or 'no variable'}{schools}."
        if listed["background"]:
            n_components, background = rows["n_components"].max(), ", ".join(listed["background"])
            yield f"Conditioned on through {n_components!s} principal components: {background}."
    design = cycle.design
    if design.changes is None:
        yield f"Sampling variance: {design.method}."
    else:
        yield (
            f"Sampling variance ({design.method}): {design.factor:.12g} times the sum of squared deviations "
            f"from the full-sample result, under the weights replicate1 to replicate{design.n_replicates}."
        )
    yield "The mean and its standard error in R, with the file read as `persons`:"


def _in_r(cycle: CycleValues, stems: Mapping[str, str] | None) -> Iterator[str]:
    scale, design = next(iter(cycle.values)), cycle.design
    stem = "" if stems is None else stems[scale]
    yield "library(survey); library(mitools)"
    if stems is None:
        keys = {"analysis": cycle.scope["analysis"], "cycle": cycle.scope["cycle"], "domain": scale}
        keys |= {} if cycle.scope["jurisdiction"] == "all" else {"jurisdiction": cycle.scope["jurisdiction"]}
        tests = " & ".join(f"{key} == {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
        yield f"rows <- subset(persons, {tests})"
    else:
        yield "rows <- persons"
    if design.changes is None:
        ids = "1" if design.clusters is None else "cluster"
        yield f"design <- svydesign(ids = ~{ids}, weights = ~weight, data = rows)"
    else:
        yield f'replicates <- rows[paste0("replicate", 1:{design.n_replicates})]'
        yield 'design <- svrepdesign(data = rows, weights = ~weight, repweights = replicates, type = "other",'
        yield f"    scale = {design.factor:.12g}, rscales = 1, combined.weights = TRUE, mse = TRUE)"
    yield f"design <- subset(design, !is.na(pv1{stem}))"
    yield f'values <- paste0("pv", 1:{cycle.values[scale].shape[1]}, "{stem}")'
    yield "MIcombine(lapply(values, function(value) svymean(reformulate(value), design)))"
