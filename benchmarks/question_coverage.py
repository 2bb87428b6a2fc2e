"""The bias and coverage of a gap and a slope on variables that the stored values were not conditioned on."""

import numpy as np
import polars as pl
from replications import coverage, parser_of, publish, run_all
from simulator import Conditions, simulate

import irt_core
from irt_core.options.population import PopulationOptions
from irt_core.reporting.estimates import to_reporting_scale
from irt_core.reporting.formulas import Question
from irt_core.reporting.likelihoods import Dimension
from irt_core.reporting.plausible import draw_plausible_values, fit_population_model
from irt_core.reporting.question_terms import missing_terms
from irt_core.reporting.sample_data import SampleData

GAP, SLOPE = 0.4, 0.4
CONDITIONS = Conditions(
    cycles=1, persons=2000, link_items=12, new_items=0, group_means=(GAP, 0), school_size=20, weight_sd=0.3
)
QUESTIONS = {"gap": ("math", ["group"], GAP), "slope": ("math ~ index", [], SLOPE)}
STORED_RUNS = 100
PREAMBLE = """# Questions on variables that were never conditioned on

`python benchmarks/question_coverage.py --replications {replications} --seed {seed}`

2,000 persons in 100 schools with unequal weights answer 12 items, which are calibrated on them. The stored
values are conditioned on the schools alone. The gap between two groups is 0.4 SD, and so is the slope on an
index. `drawn` is the answer from values drawn for the question, as a warehouse gives it, and `stored` what
the stored values would give. Bias and coverage are in percent, ± their Monte Carlo standard errors.

The sample's own SD is the unit of its scale, and an error within a cycle takes that scale as given. So the
truth is put on it too: it is divided by the SD that the sample has under the true item parameters."""


def replicate(number, seed):
    data, rng = simulate(CONDITIONS, [seed, number]), np.random.default_rng([seed, number, 1])
    design = irt_core.sampling.clustered(data.weights["1"], data.schools["1"])
    index = SLOPE * data.abilities["1"] + np.sqrt(1 - SLOPE**2) * rng.normal(size=CONDITIONS.persons)
    frame = pl.DataFrame({"group": data.groups["1"], "index": index})
    fit = irt_core.calibrate(data.responses, "2pl", designs={"1": design})
    dimension, nothing = Dimension("math", fit.samples["1"].responses, fit.parameters), pl.DataFrame()

    def values(groups=(), covariates=()):
        model = fit_population_model([dimension], design, pl.DataFrame(groups), pl.DataFrame(covariates))
        return to_reporting_scale(
            draw_plausible_values(model, PopulationOptions.of())["math"], design.weights, 0, 1
        )

    on_true_items = irt_core.calibrate(
        data.responses, "2pl", "fixed", designs={"1": design}, bank=data.slopes_and_difficulties
    )
    unit = on_true_items.sd[0]
    stored = {"stored": values()} if number < STORED_RUNS else {}
    for name, (question, by, effect) in QUESTIONS.items():
        truth = effect / unit
        parsed = Question.parse(question, by, ["math", *frame.columns])
        terms = missing_terms(parsed, SampleData(frame, {"math": np.empty(0)}, design), nothing, nothing)
        for source, draws in ({"drawn": values(*terms)} | stored).items():
            columns = pl.DataFrame(draws, orient="row")
            answer = irt_core.analyze(
                frame.hstack(columns),
                question,
                values={"math": columns.columns},
                design=design,
                by=by,
                differences=by,
            )
            row = (answer.differences if by else answer.table.filter(term="index")).row(0, named=True)
            yield {
                "figure": name,
                "values": source,
                "covers": bool(row["lower"] <= truth <= row["upper"]),
                "bias": 100 * (row["estimate"] / truth - 1),
            }


def simulate_runs(seed, first, last):
    return [row for number in range(first, last) for row in replicate(number, seed)]


if __name__ == "__main__":
    given = parser_of(__doc__, replications=1000).parse_args()
    pieces = [(given.seed, n, min(n + 100, given.replications)) for n in range(0, given.replications, 100)]
    bias = pl.col("bias")
    table = (
        pl.concat(run_all(simulate_runs, pieces, given))
        .group_by("figure", "values", maintain_order=True)
        .agg(
            runs=pl.len(),
            bias=pl.format("{} ± {}", bias.mean().round(1), (bias.std() / pl.len().sqrt()).round(1)),
            coverage=coverage(),
        )
    )
    publish([PREAMBLE.format(**vars(given)), table], given.out)
