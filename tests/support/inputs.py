"""Small studies written to a folder, and what trendlink reads from them."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trendlink.flows.ingest.assemble import read_cycle
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import score
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

CASES = Path(__file__).parents[1] / "flows" / "ingest" / "cases"
ITEMS = "item,max_score,key,omitted,not_reached\nq1,1,,9,8\nq2,2,,9,8\nq3,1,B,9,8\n"
KEYS = 'person = "id"\nweight = "w"\ngroups = { region = "region" }'
CSV = """id,region,w,q1,q2,q3
010,Süd,1.5,1,2,B
002,Nord,2.25,0,,A
003,Süd,1200.5,9,1,8
001,,4,,0,C
"""
# What CSV means, worked out by hand, with the persons by id.
CLEAN = {
    "ids": ["001", "002", "003", "010"],
    "weights": [4.0, 2.25, 1200.5, 1.5],
    "groups": {"region": [None, "Nord", "Süd", "Süd"]},
    "items": ("q1", "q2", "q3"),
    "scores": [[-1, 0, 0], [0, -1, 0], [0, 1, -1], [1, 2, 1]],
}


def write_study(folder, data=CSV, keys=KEYS, items=ITEMS, file="2020.csv", top="", rest=""):
    """A study of one cycle. `data` is text, bytes, a frame, or None where the test writes the file."""
    for name, content in ((file, data), ("items.csv", items)):
        if isinstance(content, pl.DataFrame):
            content.write_csv(folder / name)
        elif content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    text = f'{top}\n[data]\n{keys}\n[[cycles]]\nname = "2020"\nfile = "{file}"\n{rest}'
    (folder / "study.toml").write_text(text, "utf-8")
    return folder


def raw_and_scored(folder, cycle=0):
    study = load_study(folder)
    table = read_item_table(study)
    raw = read_cycle(study.cycles[cycle], table)
    return raw, score(raw, table.rules(study.cycles[cycle].name, table.domains[0]))


def scored(folder, cycle=0):
    return raw_and_scored(folder, cycle)[1]


def content(folder):
    cycle = scored(folder)
    return {
        "ids": cycle.ids.to_list(),
        "weights": cycle.sample.design.weights.tolist(),
        "groups": cycle.groups.to_dict(as_series=False),
        "items": cycle.sample.responses.items,
        "scores": cycle.sample.responses.scores.tolist(),
    }


def refusal(folder):
    with pytest.raises(Refusal) as caught:
        scored(folder)
    return caught.value


def with_omissions_as_zeros(study, folder):
    """A copy of a study whose score maps give 0 to the omitted codes; the study itself if it has none.

    Other software scored the few persons who omitted every item, whom trendlink takes to be absent.
    """
    items = pl.read_csv(study / "items.csv", infer_schema=False)
    if "omitted" not in items.columns:
        return study
    shutil.copytree(study, folder, copy_function=shutil.copyfile).chmod(0o700)
    zeros = pl.col("omitted").fill_null("").str.replace_all(r"(\S+)", "${1}:0")
    items = items.with_columns(score_map=pl.col("score_map") + " " + zeros).drop("omitted")
    items.write_csv(folder / "items.csv")
    return folder


def booklet_scores(seed, n_persons=1500, n_items=12):
    """Rasch scores in which each person sees two of three blocks, so that no row is complete."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.3, (n_persons, 1)) - np.linspace(-1, 0.5, n_items)
    scores = (rng.logistic(size=logits.shape) < logits).astype(int)
    scores[np.arange(n_persons)[:, None] % 3 == np.arange(n_items) % 3] = -1
    return scores


def as_frame(codes):
    """Codes with -1 for a blank, as a wide file with ids."""
    frame = pl.DataFrame(codes, [f"i{number:02d}" for number in range(codes.shape[1])], orient="row")
    return frame.select(pl.int_range(pl.len()).alias("id"), pl.all().replace(-1, None))
