"""Write the tables and responses of both examples: python data/generate.py [FOLDER]. All is synthetic."""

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

# The programme: each state's true mean in each cycle, in SDs. The first two cycles have no responses.
YEARS = ("2011", "2015", "2019", "2023")
STATES = {
    "North": (0.30, 0.34, 0.36, 0.05),
    "East": (-0.35, -0.22, -0.12, 0.14),
    "South": (-0.10, -0.14, -0.28, -0.34),
    "West": (0.15, 0.13, 0.16, 0.17),
}
STATE_GAPS = {"2019": -0.08, "2023": -0.36}  # girls less boys, in the cycles with responses
STATE_SCHOOLS, STATE_PER_SCHOOL, STATE_SD = 80, 10, 0.95
LEAKED = "M18"  # a logit easier in the last cycle


def write_example(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    bank, listed = _bank(rng, "R"), []
    (folder / "incoming").mkdir(parents=True, exist_ok=True)
    for number, (cycle, (mean, sd)) in enumerate(CYCLES.items()):
        items = _items_of(bank, number)
        students, ability = _students(rng, cycle)
        answers = _answers(rng, items, np.tile(mean + sd * ability, (len(items), 1)))
        students.hstack(answers).write_csv(folder / "incoming" / f"{cycle}.csv")
        listed.append(items.select("item", pl.lit(cycle).alias("cycle"), "testlet", "max_score", "key"))
    _write_item_table(listed, folder)


def write_programme(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    bank, listed = _bank(rng, "M"), []
    is_number = np.arange(len(bank)) // PER_TESTLET % 2 == 0
    bank = bank.with_columns(domain=pl.lit("math"), content=np.where(is_number, "number", "geometry"))
    (folder / "incoming").mkdir(parents=True, exist_ok=True)
    for number, (cycle, gap) in enumerate(STATE_GAPS.items()):
        items = _items_of(bank, number).with_columns(pl.col("b") - number * (pl.col("item") == LEAKED))
        samples = []
        for state, means in STATES.items():
            students, ability = _state_students(rng, state, gap)
            ability = means[YEARS.index(cycle)] + STATE_SD * ability
            # The two content areas correlate at about 0.9.
            side = np.where(items["content"] == "number", 1, -1)[:, None]
            abilities = ability + side * rng.normal(0, 0.22, len(students))
            samples.append(students.hstack(_answers(rng, items, abilities)))
        pl.concat(samples).write_csv(folder / "incoming" / f"{cycle}.csv")
        columns = ("domain", "content", "testlet", "max_score", "key")
        listed.append(items.select("item", pl.lit(cycle).alias("cycle"), *columns))
    _write_item_table(listed, folder)
    published = [
        (cycle, state, statistic, round(estimate, 1), round(error * rng.uniform(0.9, 1.1), 1))
        for state, means in STATES.items()
        for cycle, mean in zip(YEARS[:-1], means, strict=False)
        for statistic, estimate, error in (
            ("mean", 500 + 100 * mean + rng.normal(), 5),
            ("sd", 100 * STATE_SD + rng.normal(), 3),
        )
    ]
    names = ["cycle", "jurisdiction", "statistic", "estimate", "standard_error"]
    pl.DataFrame(published, names, orient="row").write_csv(folder / "published.csv")


def _bank(rng: np.random.Generator, prefix: str) -> pl.DataFrame:
    n_items = N_TESTLETS * PER_TESTLET
    place = np.arange(n_items)
    # Each testlet has two multiple-choice items, a short answer and an answer with partial credit.
    return pl.DataFrame(
        {
            "item": [f"{prefix}{i + 1:02}" for i in place],
            "testlet": [f"T{i // PER_TESTLET + 1:02}" for i in place],
            "max_score": np.where(place % PER_TESTLET == 3, 2, 1),
            "key": [str(rng.choice(OPTIONS)) if i % PER_TESTLET < 2 else None for i in place],
            "a": rng.lognormal(0.15, 0.2, n_items),
            "b": rng.normal(-0.2, 0.7, n_items),
        }
    )


def _items_of(bank: pl.DataFrame, number: int) -> pl.DataFrame:
    return bank.slice(2 * number * PER_TESTLET, PER_CYCLE * PER_TESTLET)


def _write_item_table(listed: list[pl.DataFrame], folder: Path) -> None:
    table = pl.concat(listed).with_columns(omitted=pl.lit(OMITTED), not_reached=pl.lit(NOT_REACHED))
    table.write_csv(folder / "items.csv")


def _students(rng: np.random.Generator, cycle: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The students, and their abilities with a weighted mean of 0 and SD of 1."""
    n = N_SCHOOLS * PER_SCHOOL
    school, is_girl = np.repeat(np.arange(N_SCHOOLS), PER_SCHOOL), rng.random(n) < 0.5
    weight = rng.uniform(20, 60, N_SCHOOLS)[school].round(1)
    ability = GAP * is_girl + rng.normal(0, SCHOOL_SD, N_SCHOOLS)[school] + rng.normal(0, 0.9, n)
    columns = {
        "student": [f"S{cycle}-{i + 1:04}" for i in range(n)],
        "school": school + 101,
        "weight": weight,
        "sex": np.where(is_girl, "girl", "boy"),
        "region": np.array(["north", "centre", "south"])[school % 3],
    }
    return pl.DataFrame(columns), _standardised(ability, weight)


def _state_students(rng: np.random.Generator, state: str, gap: float) -> tuple[pl.DataFrame, np.ndarray]:
    """Likewise for one state of the programme. `ses` is an index of socio-economic status."""
    n = STATE_SCHOOLS * STATE_PER_SCHOOL
    school, is_girl = np.repeat(np.arange(STATE_SCHOOLS), STATE_PER_SCHOOL), rng.random(n) < 0.5
    weight = rng.integers(20, 60, STATE_SCHOOLS)[school]
    ses = rng.normal(0, 0.5, STATE_SCHOOLS)[school] + rng.normal(0, 0.85, n)
    ability = gap * is_girl + 0.35 * ses + rng.normal(0, 0.25, STATE_SCHOOLS)[school] + rng.normal(0, 0.88, n)
    columns = {
        "state": state,
        "student": np.arange(n) + 1,
        "school": school + 1,
        "weight": weight,
        "sex": np.where(is_girl, 1, 2),
        "ses": ses.round(2) + 0.0,
    }
    return pl.DataFrame(columns), _standardised(ability, weight)


def _standardised(ability: np.ndarray, weight: np.ndarray) -> np.ndarray:
    centred = ability - np.average(ability, weights=weight)
    return centred / np.sqrt(np.average(centred**2, weights=weight))


def _answers(rng: np.random.Generator, items: pl.DataFrame, abilities: np.ndarray) -> pl.DataFrame:
    """`abilities` is (n_items, n_students)."""
    n, drift = abilities.shape[1], rng.normal(0, DRIFT_SD, PER_CYCLE)
    booklet = np.arange(n) % PER_CYCLE
    stops_early = rng.random(n) < 0.04
    columns = []
    for i, item in enumerate(items.iter_rows(named=True)):
        steps = item["b"] + drift[i // PER_TESTLET] + np.array([-0.5, 0.5] if item["max_score"] == 2 else [0])
        logits = np.cumsum(item["a"] * (abilities[i, :, None] - steps), axis=1)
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
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    write_example(target)
    write_programme(target / "programme")
