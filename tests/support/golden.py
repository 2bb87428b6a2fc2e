"""Checksums of what each kind of step computes for two small studies.

To record them after raising a step's version: cd tests && python -m support.golden
"""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy import sparse

from support import ROOT
from support.review import accept_all
from support.warehouse import rewrite, trendlink, update, view
from trendlink.flows.pipeline.steps import kinds
from trendlink.flows.warehouse.store import Store
from trendlink.schemas.results import TABLES

GOLDEN = ROOT / "tests" / "flows" / "pipeline" / "golden.json"
DIAGNOSTICS = [
    name for table in TABLES.values() for name, column in table.columns.items() if not column.reproducible
]
TOLERANCE = 1e-5  # for each number, as in `verify`
VARIANT = """
[data]
jurisdiction = "jurisdiction"
weight = "weight"
replicates = { method = "jk2-half", zone = "zone", half = "side" }
groups = { subgroup = "subgroup" }
background = ["index"]

[[cycles]]
file = "cycle1.csv"
published_values = "pv*"

[[cycles]]
file = "cycle2.csv"

[scale]
subscales = ["half"]

[averages.both]

[answers.slope]
question = "score ~ index"

[analyses.main]
model = "2pl"
calibration = "concurrent"

[population]
plausible_values = 2
"""


def write_variant(study):
    """A study on the paths that the example does not take, so that every kind of step has results."""
    trendlink("simulate", study, "--jurisdictions", 2, "--cycles", 2, "--persons", 600, "--items", 15)
    rewrite(study / "items.csv", (pl.int_range(pl.len()) // 3 % 2).alias("half"))
    school, score = pl.col("school").cast(int), pl.sum_horizontal(pl.col("^A.*$").cast(int))
    for path in study.glob("cycle*.csv"):
        design = (school % 6).alias("zone"), (school // 6 % 2).alias("side"), (school % 17).alias("index")
        rewrite(
            path, *design, (30 * score + school % 3).alias("pv1"), (30 * score + 2 - school % 3).alias("pv2")
        )
    (study / "study.toml").write_text(VARIANT)
    accept_all(study)
    update(study)
    trendlink("release", "first", study)
    is_first = pl.col("jurisdiction") == pl.col("jurisdiction").first()
    rewrite(study / "cycle2.csv", (pl.col("weight").cast(float) + is_first * (school % 2)).alias("weight"))
    accept_all(study)
    update(study, "--revise", "corrected weights")
    return study


def checksums(studies):
    """For each kind: its version, and for each stored part the count and a weighted sum of its numbers."""
    by_kind = {name: {"version": kind.version, "parts": {}} for name, kind in kinds().items()}
    for name, study in studies.items():
        store = Store.of(study / "warehouse")
        for step in view(study, "lineage").unique("step_id", maintain_order=True).rows(named=True):
            record = store.check(step["step_id"])
            parts = {part: store.load(step["step_id"], part) for part in record.digests}
            for part, value in (parts | {"facts": record.facts}).items():
                numbers = np.concatenate([[], *_numbers(value)])
                numbers = np.arcsinh(np.nan_to_num(numbers, nan=-7, posinf=1e9, neginf=-1e9))
                place = " ".join(
                    filter(None, [name, step["domain"], step["cycle"], step["jurisdiction"], part])
                )
                weighted = float(numbers @ np.cos(np.arange(len(numbers))))
                by_kind[step["step"]]["parts"][place] = [len(numbers), round(weighted, 7)]
    return by_kind


def moved(recorded, current):
    """The parts of one kind that differ."""
    return [
        place
        for place in recorded["parts"] | current["parts"]
        for (n, before), (m, after) in [[side["parts"].get(place, (-1, 0)) for side in (recorded, current)]]
        if n != m or abs(before - after) > TOLERANCE * max(n, 1) ** 0.5
    ]


def _numbers(value):
    if isinstance(value, pl.DataFrame):
        for column in value.drop(DIAGNOSTICS, strict=False):
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                yield column.cast(pl.Float64).to_numpy()
    elif sparse.issparse(value):
        yield value.data
    elif is_dataclass(value):
        yield from _numbers([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, dict):
        yield from _numbers(list(value.values()))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _numbers(entry)
    elif np.asarray(value).dtype.kind in "biuf":
        yield np.ravel(value).astype(float)


def _raised(kind, recorded):
    """Whether this kind, or one that it follows, has a new version."""
    is_new = recorded.get(kind.kind, {}).get("version") != kind.version
    return is_new or any(_raised(earlier, recorded) for earlier in kind.follows)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        trendlink("demo", Path(folder, "example"), "--direct")
        current = checksums(
            {"example": Path(folder, "example"), "variant": write_variant(Path(folder, "variant"))}
        )
    recorded = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    if stale := [
        name
        for name, kind in kinds().items()
        if not _raised(kind, recorded) and moved(recorded[name], current[name])
    ]:
        raise SystemExit(
            f"The results of {', '.join(stale)} have moved. Raise the version of the first of them."
        )
    GOLDEN.write_text(
        json.dumps(current, indent=1).replace("[\n    ", "[").replace(",\n    ", ", ").replace("\n   ]", "]")
        + "\n"
    )
