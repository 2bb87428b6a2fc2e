"""Write the example study's item table and responses: python data/generate.py [FOLDER]. All is synthetic."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

SEED = 2017
# The true mean and SD of each cycle. It gives 8 of the 12 testlets: two retire, and two are new.
CYCLES = {"2017": (0.0, 1.0), "2020": (0.12, 1.0), "2023": (-0.2, 1.1)}
N_TESTLETS, PER_CYCLE, PER_TESTLET = 12, 8, 4
N_SCHOOLS, PER_SCHOOL = 75, 20
GAP, SCHOOL_SD, DRIFT_SD = 0.3, 0.4, 0.06  # girls less boys; between schools; of a testlet in a cycle
OPTIONS, OMITTED, NOT_REACHED = np.array(list("ABCD")), "9", "8"


def write_example(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    n_items = N_TESTLETS * PER_TESTLET
    place = np.arange(n_items)
    # Each testlet has two multiple-choice items, a short answer and an answer with partial credit.
    bank = pl.DataFrame(
        {
            "item": [f"R{i + 1:02}" for i in place],
            "testlet": [f"T{i // PER_TESTLET + 1:02}" for i in place],
            "max_score": np.where(place % PER_TESTLET == 3, 2, 1),
            "key": [str(rng.choice(OPTIONS)) if i % PER_TESTLET < 2 else None for i in place],
            "a": rng.lognormal(0.15, 0.2, n_items),
            "b": rng.normal(-0.2, 0.7, n_items),
        }
    )
    (folder / "incoming").mkdir(parents=True, exist_ok=True)
    listed = []
    for number, (cycle, (mean, sd)) in enumerate(CYCLES.items()):
        items = bank.slice(2 * number * PER_TESTLET, PER_CYCLE * PER_TESTLET)
        students, ability = _students(rng, cycle)
        answers = _answers(rng, items, mean + sd * ability)
        students.hstack(answers).write_csv(folder / "incoming" / f"{cycle}.csv")
        listed.append(items.select("item", pl.lit(cycle).alias("cycle"), "testlet", "max_score", "key"))
    table = pl.concat(listed).with_columns(omitted=pl.lit(OMITTED), not_reached=pl.lit(NOT_REACHED))
    table.write_csv(folder / "items.csv")


def _students(rng: np.random.Generator, cycle: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The students, and their abilities with a weighted mean of 0 and SD of 1."""
    n = N_SCHOOLS * PER_SCHOOL
    school, is_girl = np.repeat(np.arange(N_SCHOOLS), PER_SCHOOL), rng.random(n) < 0.5
    weight = rng.uniform(20, 60, N_SCHOOLS)[school].round(1)
    ability = GAP * is_girl + rng.normal(0, SCHOOL_SD, N_SCHOOLS)[school] + rng.normal(0, 0.9, n)
    ability -= np.average(ability, weights=weight)
    columns = {
        "student": [f"S{cycle}-{i + 1:04}" for i in range(n)],
        "school": school + 101,
        "weight": weight,
        "sex": np.where(is_girl, "girl", "boy"),
        "region": np.array(["north", "centre", "south"])[school % 3],
    }
    return pl.DataFrame(columns), ability / np.sqrt(np.average(ability**2, weights=weight))


def _answers(rng: np.random.Generator, items: pl.DataFrame, ability: np.ndarray) -> pl.DataFrame:
    n, drift = len(ability), rng.normal(0, DRIFT_SD, PER_CYCLE)
    booklet = np.arange(n) % PER_CYCLE
    stops_early = rng.random(n) < 0.04
    columns = []
    for i, item in enumerate(items.iter_rows(named=True)):
        steps = item["b"] + drift[i // PER_TESTLET] + np.array([-0.5, 0.5] if item["max_score"] == 2 else [0])
        logits = np.cumsum(item["a"] * (ability[:, None] - steps), axis=1)
        score = np.argmax(
            np.column_stack([np.zeros(n), logits]) + rng.gumbel(size=(n, len(steps) + 1)), axis=1
        )
        codes = score.astype(str)
        if item["key"]:
            codes = np.where(score == 1, item["key"], rng.choice(OPTIONS[item["key"] != OPTIONS], n))
        codes = np.where((score == 0) & (rng.random(n) < 0.08), OMITTED, codes)
        # A booklet has four testlets in a row.
        position = (i // PER_TESTLET - booklet) % PER_CYCLE
        codes = np.where(stops_early & (position == 3), NOT_REACHED, codes)
        columns.append(pl.Series(item["item"], codes).scatter(np.flatnonzero(position > 3), None))
    return pl.DataFrame(columns)


if __name__ == "__main__":
    write_example(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
