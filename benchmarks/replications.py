"""What the coverage studies share: their arguments, their record of an interval, and their tables."""

import argparse
from pathlib import Path

import polars as pl


def parser_of(description, replications):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replications", type=int, default=replications, help="for each design")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    return parser


def judged(row, estimate, truth):
    """What is kept of one interval. Without one, `covers` is None."""
    covers = None if row["lower"] is None else bool(row["lower"] <= truth <= row["upper"])
    return {"covers": covers, "miss": float(estimate - truth), "error": row["total_error"]}


def coverage():
    """The percentage of intervals that cover, ± its Monte Carlo standard error."""
    share, n = pl.col("covers").mean(), pl.col("covers").count()
    error = (share * (1 - share) / n).sqrt()
    return pl.format("{} ± {}", (100 * share).round(1), (100 * error).round(1))


def accuracy():
    """Bias, root mean square error, and the root mean square of the stated error."""
    return {
        "bias": pl.col("miss").mean().round(3) + 0.0,
        "RMSE": (pl.col("miss") ** 2).mean().sqrt().round(3),
        "stated error": (pl.col("error") ** 2).mean().sqrt().round(3),
    }


def markdown(table):
    rows = (table.columns, ["---"] * table.width, *table.rows())
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def publish(parts, out):
    text = "\n\n".join(part if isinstance(part, str) else markdown(part) for part in parts) + "\n"
    print(text, end="")
    if out:
        out.write_text(text, encoding="utf-8")
