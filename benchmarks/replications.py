"""What the simulations share: their arguments, their processes, their record of an interval, their tables."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl


def parser_of(description, replications):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replications", type=int, default=replications, help="for each design")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="they change no figure")
    parser.add_argument(
        "--store", type=Path, help="keep finished pieces in this folder, and resume from them"
    )
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    return parser


def run_all(simulate, pieces, given):
    """The table `simulate(*piece)` for each piece. A piece holds its own seed."""
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        tables = []
        for table in pool.map(partial(_run, simulate, given.store), pieces):
            tables.append(table)
            print(f"{len(tables)} of {len(pieces)}", end="\r", file=sys.stderr)
    return tables


def _run(simulate, store, piece):
    file = store and store / f"{simulate.__name__}{piece}.parquet"
    if file and file.exists():
        return pl.read_parquet(file)
    table = pl.DataFrame(simulate(*piece), infer_schema_length=None)
    if file:
        store.mkdir(parents=True, exist_ok=True)
        table.write_parquet(file.with_suffix(".draft"))
        file.with_suffix(".draft").rename(file)
    return table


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
