"""Sound deliveries with known items, for the tests of the review."""

import numpy as np
import polars as pl

from irt_core import sampling
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import MISSING, Responses
from irt_core.review.checks.screen import screen
from irt_core.review.delivery import OMITTED, Answers, Delivery
from irt_core.review.findings import Severity
from irt_core.review.summary import summarise
from trendlink.flows import check

N_ITEMS = 36
ITEMS = tuple(f"i{number:02d}" for number in range(N_ITEMS))
SLOPES = np.random.default_rng(0).lognormal(0.1, 0.25, N_ITEMS)
DIFFICULTIES = np.random.default_rng(1).permutation(np.linspace(-1.6, 1.6, N_ITEMS))
BLOCKS = np.arange(N_ITEMS) // 12
PARAMETERS = ItemParameters.from_stacked(
    ["a"], ITEMS, np.column_stack([SLOPES, DIFFICULTIES, np.zeros((N_ITEMS, 2))])[None]
)


def draw_scores(seed, n=1500, design="one form", mean=0.0, harder=0.0):
    """2PL scores. `mean` may differ by person, and `harder`, in logits, by person and item."""
    rng = np.random.default_rng(seed)
    logits = SLOPES * ((mean + rng.normal(size=n))[:, None] - DIFFICULTIES) - harder
    scores = (rng.logistic(size=logits.shape) < logits).astype(np.int8)
    if design == "booklets":
        scores[np.arange(n)[:, None] % 3 == BLOCKS] = MISSING
    elif design == "routing":
        is_able = scores[:, BLOCKS == 0].sum(axis=1) > 6
        scores[np.where(is_able, 1, 2)[:, None] == BLOCKS] = MISSING
    return scores


def responses_of(outcomes, top=1):
    """Omitted is wrong, and not reached is ignored."""
    scores = np.where(outcomes == OMITTED, 0, np.maximum(outcomes, MISSING)).astype(np.int8, order="C")
    return Responses(ITEMS[: scores.shape[1]], scores, np.broadcast_to(top, scores.shape[1]).astype(np.int64))


def delivery_of(outcomes, weights=None, senate=None, **groups):
    outcomes = np.ascontiguousarray(outcomes, np.int8)
    return Delivery(
        {"all": Answers(responses_of(outcomes), outcomes)},
        sampling.independent(np.ones(len(outcomes)) if weights is None else weights),
        pl.DataFrame(groups).cast(pl.String),
        None if senate is None else pl.Series(senate).cast(pl.String),
    )


def screened(*deliveries):
    """The findings of the last delivery."""
    *earlier, summary = map(summarise, deliveries)
    last = deliveries[-1]
    outcomes = {name: answers.outcomes for name, answers in last.domains.items()}
    return list(
        screen(outcomes, last.design.weights, last.senate, summary, dict(zip("abc", earlier, strict=False)))
    )


def stops(findings):
    return {finding.code: finding for finding in findings if finding.severity is Severity.STOP}


def write_cycles(folder, frames, keys="", rest="", items=None):
    """A study with one file for each frame of `as_frame`."""
    for cycle, frame in frames.items():
        frame.write_csv(folder / f"{cycle}.csv")
    names = sorted({name for frame in frames.values() for name in frame.columns if name in ITEMS})
    (pl.DataFrame({"item": names, "max_score": 1}) if items is None else items).write_csv(
        folder / "items.csv"
    )
    (folder / "study.toml").write_text(f'[data]\nfiles = "2*.csv"\nperson = "id"\n{keys}\n{rest}')
    return folder


def accept_all(study):
    """Accept every finding that stops the study, for a test whose data are broken on purpose."""
    file = study / "decisions.csv"
    while len(open_findings := check(study).findings.filter(pl.col("decision").is_null(), severity="stop")):
        lines = [f"accept,{name},As the test means it\n" for name in open_findings["finding"]]
        file.write_text((file.read_text() if file.exists() else "action,finding,reason\n") + "".join(lines))
