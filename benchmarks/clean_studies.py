"""How often the review stops a sound study: python benchmarks/clean_studies.py

Each study is drawn anew in its size, design, items, weights, change and drift, written to files, and given to
`trendlink.flows.check`. Only numpy and polars make the data.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from replications import parser_of, publish, run_all

DESIGNS = ("one form", "booklets", "routing")
SIZES = (200, 1_000, 5_000, 30_000)
BLANK, OMITTED, NOT_REACHED = -1, 9, 8
STUDY = """[data]
files = "2*.csv"
person = "id"
weight = "weight"
cluster = "school"
groups = { sex = "sex", region = "region" }
"""


def draw_study(seed):
    """Return a study's conditions, its item table, and each cycle's file as a frame."""
    rng = np.random.default_rng(seed)
    design = rng.choice(DESIGNS)
    n_blocks = {"one form": 4, "booklets": rng.choice([4, 7]), "routing": 4}[design]
    size = rng.integers(3, 11) if design == "one form" else rng.integers(6, 13)
    n_cycles, n_new = rng.choice([2, 3], p=[0.8, 0.2]), rng.integers(size // 2 + 1)
    conditions = {
        "design": design,
        "persons": round(np.exp(rng.uniform(*np.log([SIZES[0], SIZES[-1]])))),
        "weight_sd": rng.choice([0, rng.uniform(0.1, 0.8)], p=[0.2, 0.8]),
        "school_size": rng.integers(10, 31),
        "omitting": rng.choice([0, rng.uniform(0.01, 0.08)]),
        "stopping": rng.choice([0, rng.uniform(0.02, 0.2)]),
        "absent": rng.choice([0, rng.uniform(0, 0.06)]),
        "fatigue": rng.uniform(0, 0.3),
    }
    # Each block replaces `n_new` of its items in every cycle.
    shape = n_blocks, size + n_new * (n_cycles - 1)
    b = rng.normal(rng.normal(0, 0.4), rng.uniform(0.5, 1.2), shape)
    if design == "routing":
        b = b * 0.7 + np.array([0, -1, 0, 1])[:, None]
    top = np.where(rng.random(shape) < rng.choice([0, 0.2]), 2, 1)
    keyed = (top == 1) & (rng.random(shape) < rng.choice([0, 0.6]))
    items = {
        "item": np.array([f"I{number:03d}" for number in range(b.size)]).reshape(shape),
        "a": rng.lognormal(0.1, 0.3, shape),
        "b": b,
        "top": top,
        "key": np.where(keyed, rng.integers(1, 5, shape), 0),
        "guessing": keyed * rng.choice([0, 0.2]),
        "sex_dif": rng.normal(0, 0.1, shape),
    }
    drift_sd, far_share = rng.uniform(0, 0.2), rng.choice([0, 0.1])
    mean, sd, cycles = 0.0, 1.0, {}
    for cycle in range(n_cycles):
        given = {name: values[:, cycle * n_new :][:, :size].ravel() for name, values in items.items()}
        cycles[str(2000 + cycle)] = _draw_cycle(rng, conditions, given, n_blocks, mean, sd)
        far = (rng.random(shape) < far_share) * rng.choice([-0.6, 0.6])
        items["b"] = items["b"] + rng.normal(0, drift_sd, shape) + far
        items["a"] = items["a"] * rng.lognormal(0, drift_sd / 3, shape)
        mean, sd = np.clip(mean + rng.uniform(-1, 1), -1, 1), rng.uniform(0.85, 1.15)
    table = pl.DataFrame(
        {"item": items["item"].ravel(), "max_score": top.ravel(), "key": items["key"].ravel()}
    ).with_columns(pl.col("key").replace(0, None), omitted=OMITTED, not_reached=NOT_REACHED)
    return conditions, table, cycles


def _draw_cycle(rng, conditions, items, n_blocks, mean, sd):
    n = int(np.clip(conditions["persons"] * rng.uniform(0.8, 1.25), SIZES[0], SIZES[-1]))
    size = len(items["b"]) // n_blocks
    school = np.arange(n) // conditions["school_size"]
    n_schools = school[-1] + 1
    sex, region = rng.integers(2, size=n), rng.choice(4, n_schools, p=[0.4, 0.3, 0.2, 0.1])[school]
    z = 0.45 * rng.normal(size=n_schools)[school] + 0.88 * rng.normal(size=n) + 0.3 * (sex - 0.5)
    weight = np.exp(conditions["weight_sd"] * (rng.normal(size=n_schools)[school] + 0.3 * rng.normal(size=n)))
    theta = (mean + sd * z)[:, None]
    chance = rng.random((n, len(items["b"])))
    difficulty = items["b"] + (items["sex_dif"] + rng.normal(0, 0.05, len(items["b"]))) * (sex[:, None] - 0.5)

    def scores(columns, harder):
        def of(values):
            return np.take_along_axis(np.broadcast_to(values, chance.shape), columns, 1)

        logit, is_partial = of(items["a"]) * (theta - of(difficulty) - harder), of(items["top"]) == 2
        one, two = np.exp(logit + 0.4 * is_partial), np.exp(2 * logit) * is_partial
        drawn = of(chance) / (1 - of(items["guessing"])) * (1 + one + two)
        return (drawn > 1).astype(np.int8) + (is_partial & (drawn > 1 + one))

    blocks = np.tile(np.arange(n_blocks), (n, 1))
    if conditions["design"] == "booklets":
        blocks = (rng.integers(n_blocks, size=(n, 1)) + [0, 1, 3][: n_blocks // 2]) % n_blocks
    elif conditions["design"] == "routing":
        share = scores(np.tile(np.arange(size), (n, 1)), 0).sum(axis=1) / items["top"][:size].sum()
        blocks = np.column_stack([np.zeros(n, int), 1 + np.digitize(share, [0.4, 0.65])])
    columns = (blocks[:, :, None] * size + np.arange(size)).reshape(n, -1)
    length = columns.shape[1]
    points = scores(columns, conditions["fatigue"] * (np.arange(length) >= size) * np.arange(length) / length)
    key = items["key"][columns]
    wrong_option = (key - 1 + rng.choice([1, 2, 3], key.shape, p=[0.5, 0.3, 0.2])) % 4 + 1
    codes = np.where(key == 0, points, np.where(points == 1, key, wrong_option))
    codes[(points == 0) & (rng.random(codes.shape) < 2 * conditions["omitting"])] = OMITTED
    last = np.where(rng.random(n) < conditions["stopping"], rng.integers(length // 2, length, n), length)
    codes[np.arange(length) >= last[:, None]] = NOT_REACHED
    codes[rng.random(n) < conditions["absent"] * rng.uniform(0.7, 1.3)] = BLANK
    wide = np.full(chance.shape, BLANK, np.int8)
    np.put_along_axis(wide, columns, codes, axis=1)
    persons = {"id": np.arange(n), "school": school, "weight": weight.round(4), "sex": sex, "region": region}
    answers = pl.DataFrame(wide, items["item"].tolist(), orient="row").select(pl.all().replace(BLANK, None))
    return pl.DataFrame(persons).hstack(answers)


def review_study(seed, number):
    """One row for each of a study's kinds of finding, or one for none. A refusal counts as a stop."""
    from trendlink.flows import Refusal, check

    conditions, table, cycles = draw_study([seed, number])
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "study.toml").write_text(STUDY)
        table.write_csv(folder / "items.csv")
        for cycle, frame in cycles.items():
            frame.write_csv(folder / f"{cycle}.csv")
        try:
            findings = sorted(set(check(folder, threads=1).findings["severity", "code"].rows()))
        except Refusal as refusal:
            findings = [("stop", f"refused: {refusal.problems[0].rule}")]
    band = int(np.clip(np.searchsorted(SIZES, conditions["persons"]), 1, len(SIZES) - 1))
    study = {"study": number, "design": str(conditions["design"]), "band": band}
    return [study | {"severity": severity, "finding": code} for severity, code in findings or [("", "")]]


def main():
    arguments = parser_of(__doc__, 500).parse_args()
    pieces = [(arguments.seed, number) for number in range(arguments.replications)]
    rows = pl.concat(run_all(review_study, pieces, arguments))
    counts = {"studies": pl.col("study").n_unique()}
    stopped = pl.col("study").filter(severity="stop").n_unique()
    sizes = {band: f"{SIZES[band - 1]:,} to {SIZES[band]:,}" for band in range(1, len(SIZES))}
    by_design = rows.group_by("design", "band").agg(**counts, stopped=stopped).sort("design", "band")
    by_finding = rows.filter(pl.col("finding") != "").group_by("severity", "finding").agg(**counts)
    parts = [
        "# Sound studies that the review stops",
        f"From `python benchmarks/clean_studies.py --seed {arguments.seed}`.",
        f"{rows.select(stopped).item()} of {arguments.replications} studies are stopped.",
        by_design.with_columns(pl.col("band").replace_strict(sizes)).rename({"band": "persons a cycle"}),
        by_finding.sort("severity", "finding"),
    ]
    publish(parts, arguments.out)


if __name__ == "__main__":
    main()
