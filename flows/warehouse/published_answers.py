"""Which answers to declared questions a publication holds, and what their rounding rests on."""

import json
from collections.abc import Mapping

import polars as pl

from irt_core._base.arrays import FloatArray
from trendlink.schemas.published import STATISTIC

ANSWERS = ("answers", "answer_changes")
_CELL = ["name", "jurisdiction", "cycle", "group_value"]


def only_published(tables: Mapping[str, pl.DataFrame], settings: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The tables without the answers to questions that lack `publish = true`."""
    names = settings.filter(setting="publish", value="true")["subject"].str.strip_prefix("answer ").to_list()
    return dict(tables) | {name: tables[name].filter(pl.col("name").is_in(names)) for name in ANSWERS}


def persons_and_sd(
    rows: pl.DataFrame, answers: pl.DataFrame, scales: Mapping[str, float], settings: pl.DataFrame
) -> tuple[FloatArray, FloatArray]:
    """For each row an n and an SD, such that one person moves its figure by about SD / n.

    A statistic of a scale has those of the view `estimates`. Any other figure has units of its own, and
    SD = SE · √n. A coefficient may rest on a small category, so its n is that of a mean with the same
    standard error or, where the outcome's SD is unknown, `min_persons`.
    """
    least = max(json.loads(settings.filter(subject="population", setting="min_persons")["value"][0]), 1)
    known = {"score": max(scales.values()), **scales}
    outcome = pl.col("question").str.split("~").list.first().str.strip_chars(" `")
    outcome_sd = pl.coalesce(
        outcome.replace_strict(known, default=None, return_dtype=pl.Float64),
        pl.when(outcome.str.starts_with("logit(")).then(2.0),  # 1 / √(p (1 − p)), at its least
    )
    term, error, cell = pl.col("term"), pl.col("standard_error"), pl.col("cell")
    is_regression = pl.col("question").str.contains("~", literal=True)
    is_coefficient = is_regression & (term != "r2")
    is_unitless = term.str.contains(r"^(share_.*|correlation|r2)$") & ~is_coefficient
    of_coefficient = ((outcome_sd / error) ** 2).fill_null(least).clip(least, cell)
    n = pl.when(is_coefficient).then(of_coefficient).otherwise(cell).fill_null(least).clip(1)
    # A figure without an error is rounded as if that were as large as the figure.
    own_sd = pl.coalesce(pl.when(error > 0).then(error), pl.col("estimate").abs()) * n.sqrt()
    sd = pl.coalesce(
        pl.when(is_unitless).then(1.0),
        pl.when(term.str.contains(STATISTIC) & ~is_regression).then(outcome_sd),
        pl.when(own_sd > 0).then(own_sd),
        1.0,
    )
    result = rows.with_columns(cell=_smallest_cell(rows, answers)).select(n=n.cast(pl.Float64), sd=sd)
    return result["n"].to_numpy(), result["sd"].to_numpy()


def _smallest_cell(rows: pl.DataFrame, answers: pl.DataFrame) -> pl.Series:
    """The persons of the smallest cell that each row rests on. A difference's own count is a sum."""
    cells = answers.filter(pl.col("versus").is_null(), pl.col("n_persons") > 0)
    cells = cells.group_by(_CELL).agg(pl.min("n_persons"))
    cells = cells.with_columns(smallest=pl.min("n_persons").over(_CELL[:3]))
    # A difference of differences names only two of its cells.
    is_crossed = rows["versus"].is_not_null() & rows["grouping"].str.contains("/", literal=True)
    sizes = []
    for cycle in (name for name in ("cycle", "from_cycle", "to_cycle") if name in rows.columns):
        for group in ("group_value", "versus"):
            wanted = rows.select(*_CELL[:2], cycle=cycle, group_value=group)
            found = wanted.join(cells, _CELL, "left", maintain_order="left")
            sizes.append(found["smallest"].zip_with(is_crossed, found["n_persons"]).alias(f"{cycle} {group}"))
    return pl.DataFrame(sizes).min_horizontal()
