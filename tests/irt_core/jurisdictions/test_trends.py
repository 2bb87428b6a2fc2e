"""Jurisdictions' trends against known truth, and against the trend of one population."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import irt_core
from irt_core import IrtError, sampling
from irt_core.data.frames import to_responses, to_samples
from irt_core.data.sample import Sample
from irt_core.jurisdictions.national import fit_jurisdiction
from irt_core.jurisdictions.samples import pilot_sample, split
from irt_core.options.fit import FitOptions

MEANS = {"A": -0.6, "B": -0.2, "C": 0.2, "D": 0.6}
SD = 0.8**0.5  # so that the four together have an SD of 1
ITEMS = [f"I{i:02}" for i in range(20)]
SLOPES, DIFFICULTIES = np.tile([0.9, 1.2, 1.5, 1.1], 5), np.linspace(-1.8, 2.2, 20)
FIGURES = ["mean", "sd", "standard_error", "linking_error"]


def cycle(seed, changes=None, harder=None, n=1500, means=MEANS):
    """`changes` moves jurisdictions' means, and `harder` maps a (jurisdiction, item) to its DIF."""
    rng, labels = np.random.default_rng(seed), np.repeat(list(means), n)
    theta = rng.normal([means[name] + (changes or {}).get(name, 0) for name in labels], SD)
    b = np.tile(DIFFICULTIES, (len(labels), 1))
    for (name, item), shift in (harder or {}).items():
        b[labels == name, ITEMS.index(item)] += shift
    scores = rng.random(b.shape) < expit(SLOPES * (theta[:, None] - b))
    return pl.DataFrame(scores.astype(int), schema=ITEMS).with_columns(country=labels)


def trend_of(*cycles, **options):
    frames = {str(c): frame for c, frame in enumerate(cycles, 1)}
    data = {name: frame.select(pl.selectors.starts_with("I")) for name, frame in frames.items()}
    labels = {name: frame["country"] for name, frame in frames.items()}
    return irt_core.estimate_trend(data, jurisdictions=labels, **{"model": "2pl"} | options)


def unique_cells(trend):
    return set(trend.unique["jurisdiction", "item"].rows())


@pytest.fixture(scope="module")
def cycles():
    return cycle(1), cycle(2, {"A": 0.3})


@pytest.fixture(scope="module")
def trend(cycles):
    return trend_of(*cycles, averages={"four": {}, "two": {"members": ["A", "B"]}})


@pytest.mark.parametrize(
    "options", [{}, {"calibration": "concurrent"}, {"link": "haebara", "unique": "rmsd"}]
)
def test_each_jurisdiction_gets_its_true_means_and_change(cycles, options):
    table = trend_of(*cycles, **options).table
    first, second = table.filter(group="1"), table.filter(group="2")
    assert first["mean"].to_list() == pytest.approx(list(MEANS.values()), abs=0.06)
    assert (first["mean"].mean(), (first["mean"] ** 2 + first["sd"] ** 2).mean()) == pytest.approx((0, 1))
    assert (abs(second["change"] - pl.Series([0.3, 0, 0, 0])) < 2.5 * second["total_error"]).all()
    # Two independent means of 1,500 persons, each with a reliability near 0.78.
    assert second["standard_error"].to_list() == pytest.approx([SD * (2 / 1500 / 0.78) ** 0.5] * 4, rel=0.15)


def test_one_jurisdiction_has_the_trend_of_one_population(cycles):
    alone = [frame.filter(country="B") for frame in cycles]
    data = dict(zip("12", (frame[ITEMS] for frame in alone), strict=True))
    expected = irt_core.estimate_trend(data, model="2pl", covariance="sandwich", link="mgm").table
    assert_frame_equal(trend_of(*alone, link="mgm").table[FIGURES], expected[FIGURES], abs_tol=2e-4)


def test_a_jurisdictions_total_weight_and_the_order_of_rows_change_nothing(cycles, trend):
    shuffled = [frame.sample(fraction=1, shuffle=True, seed=1) for frame in cycles]
    weights = [np.where(frame["country"] == "C", 50.0, 1.0) for frame in shuffled]
    table = trend_of(*shuffled, pweights=weights).table
    assert_frame_equal(table[FIGURES], trend.table.head(8)[FIGURES], abs_tol=1e-3)


def test_sound_items_stay_international(trend):
    assert len(trend.unique) <= 1


def test_a_new_translation_moves_no_trend(cycles):
    harder = {("D", item): 0.8 for item in ITEMS[2::3]}
    later = cycle(2, harder=harder)
    trend, ignored = trend_of(cycles[0], later), trend_of(cycles[0], later, unique="none")
    assert unique_cells(trend) >= set(harder)
    assert len(trend.unique) <= len(harder) + 2
    assert abs(trend.table["change"][-1]) < 2 * trend.table["standard_error"][-1]
    # Six of twenty items at 0.8 are worth about 0.2, of which a quarter goes to the international parameters.
    assert trend.table["change"][-1] - ignored.table["change"][-1] == pytest.approx(0.16, abs=0.05)
    assert ignored.table["linking_error"][-1] > 3 * ignored.international.table["linking_error"][-1]


def test_the_default_finds_a_shift_of_a_hard_item_that_the_rmsd_misses():
    harder = {("B", "I19"): -0.6, ("A", "I08"): 1.0, ("C", "I08"): 1.0}
    frame = cycle(3, harder=harder, n=2000, means=MEANS | {"E": 0.0, "F": 0.0})
    default, rmsd = trend_of(frame), trend_of(frame, unique="rmsd")
    assert (unique_cells(default), unique_cells(rmsd)) == (set(harder), set(harder) - {("B", "I19")})
    assert default.unique.filter(item="I08")["unique_set", "b"].n_unique() == 1


def test_a_placed_jurisdiction_moves_no_other(cycles, trend):
    late = cycle(4, {"E": 0.5}, {("E", "I09"): 1.0}, means={"E": 0.0})
    placed = trend_of(cycles[0], pl.concat([cycles[1], late]), placed=["E"])
    assert_frame_equal(placed.table.head(8), trend.table.head(8), abs_tol=1e-9)
    assert placed.table.row(-1, named=True)["mean"] == pytest.approx(0.5, abs=0.08)
    assert (placed.table["change"][-1], ("E", "I09") in unique_cells(placed)) == (None, True)


@pytest.mark.parametrize("seed", range(3))
def test_two_persons_can_be_placed(cycles, seed):
    """A study keeps such a jurisdiction out of the calibration, and must not stop over it."""
    few = cycle(seed, means={"T": 1.5 * seed}, n=2)
    table = trend_of(pl.concat([cycles[0].gather_every(5), few]), placed=["T"]).table
    assert table["mean"][-1] == pytest.approx(1.5 * seed, abs=2.5)


def test_the_calibration_gives_a_jurisdiction_the_fit_that_placing_it_would(cycles):
    """Also where scoring counts answers as wrong that the calibration ignores."""
    frame = cycles[0].gather_every(2)
    unreached = (pl.int_range(pl.len()) % 4 == 0) & (pl.col("country") == "A")
    ignored, wrong = (
        to_responses(
            "1", frame.with_columns(pl.when(~unreached).then(pl.col(ITEMS[:5])).otherwise(score))[ITEMS]
        )
        for score in (None, 0)
    )
    sample = Sample(ignored, sampling.independent(np.ones(len(frame))), wrong)
    trend = irt_core.estimate_trend(
        {"1": sample}, jurisdictions=[frame["country"]], model="2pl", unique="none"
    )
    member, parameters = split(sample, frame["country"])["A"], trend.international.parameters
    placed = fit_jurisdiction("A", member, parameters, FitOptions.of(model="2pl"), {}, {}).moments
    assert trend.fits["1"]["A"].moments.moments == pytest.approx(placed.moments, abs=1e-5)
    assert trend.fits["1"]["A"].moments.unit_shifts == pytest.approx(placed.unit_shifts, abs=1e-5)
    assert placed.moments[0] < MEANS["A"] - 0.1


def test_the_pilot_sample_of_a_large_cycle_keeps_its_shares_and_rare_scores():
    scores = (np.random.default_rng(0).random((120_000, 3)) < [0.3, 0.7, 0]).astype(int)
    scores[[5, 70_000], 2] = 1
    labels = pl.Series(np.repeat(["A", "B"], [100_000, 20_000]))
    pilot = pilot_sample(split(to_samples({"1": scores})["1"], labels))
    assert np.bincount(pilot.senate) == pytest.approx([20_000, 20_000], rel=0.03)
    assert pilot.responses.scores[:, 2].sum() == 2
    shares = np.average(pilot.responses.scores, axis=0, weights=pilot.design.weights)
    assert shares == pytest.approx([0.3, 0.7, 1e-5], rel=0.03)


def test_a_jurisdiction_may_join_and_lack_items(cycles):
    lacking = cycle(5, means={"E": 1.5}).with_columns(pl.lit(None, int).alias(item) for item in ITEMS[:8])
    table = trend_of(cycles[0], pl.concat([cycles[1].filter(pl.col("country") != "B"), lacking])).table
    later = table.filter(group="2")
    assert later["jurisdiction"].to_list() == ["A", "C", "D", "E"]
    assert later["mean"].to_list() == pytest.approx([-0.3, 0.2, 0.6, 1.5], abs=0.1)


def test_a_jurisdiction_without_a_common_item_is_refused_by_name(cycles):
    apart = cycle(6, means={"Z": 0.0}).rename(lambda name: name.replace("I", "IZ"))
    with pytest.raises(IrtError, match=r"joins Z \(1\)"):
        trend_of(pl.concat([cycles[0], apart], how="diagonal"))


def test_a_language_gets_parameters_of_its_own(cycles):
    minority = cycle(7, harder={("B", "I09"): 1.0}, n=700, means={"B": -0.8})
    frame = pl.concat([cycles[0], minority])
    trend = trend_of(frame, languages=[["x"] * len(cycles[0]) + ["y"] * 700])
    assert trend.unique["jurisdiction", "language", "item"].rows() == [("B", "y", "I09")]
    means = dict(trend.table["jurisdiction", "mean"].rows())
    assert means["B"] - means["C"] == pytest.approx((1500 * -0.2 + 700 * -0.8) / 2200 - 0.2, abs=0.08)


def test_zones_count_within_a_jurisdiction(cycles, trend):
    rng = np.random.default_rng(0)
    zones = np.concatenate([np.arange(1500) % n for n in (60, 75, 50, 75)])
    designs = [
        sampling.jackknife(np.ones(6000), zones, rng.integers(2, size=6000), full=True) for _ in cycles
    ]
    replicated = trend_of(*cycles, designs=designs)
    assert [fits["1"].sampling_df for fits in replicated.trends.fits.values()] == [60, 75, 50, 75]
    errors = replicated.table["standard_error"].to_list()
    assert errors == pytest.approx(trend.table["standard_error"][:8].to_list(), rel=0.2)


def test_averages_and_comparisons_follow_from_independent_samples(trend):
    changes = trend.changes.filter(statistic="mean").rows_by_key("jurisdiction", named=True, unique=True)
    a, b, two = (changes[name] for name in ("A", "B", "two"))
    assert two["change"] == pytest.approx((a["change"] + b["change"]) / 2)
    assert two["standard_error"] == pytest.approx(
        np.hypot(a["standard_error"], b["standard_error"]) / 2, rel=0.1
    )
    of_a = (
        trend.comparisons.drop_nulls("from_group")
        .filter(jurisdiction="A")
        .rows_by_key("versus", named=True, unique=True)
    )
    assert of_a["B"]["estimate"] == pytest.approx(a["change"] - b["change"])
    assert of_a["two"]["total_error"] == pytest.approx(of_a["B"]["total_error"] / 2)
    assert (of_a["B"]["best_rank"], of_a["B"]["worst_rank"], of_a["B"]["p_holm"] < 0.01) == (1, 1, True)
    of_c = trend.comparisons.filter(jurisdiction="C", versus="D")
    assert of_c["best_rank", "worst_rank"].rows() == [(2, 2), (2, 2), (2, 4)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"placed": ["E"]}, 'names "E"'),
        ({"averages": {"x": {"members": ["AA"]}}}, 'names "AA"'),
        ({"conventions": "irtlink"}, "irtlink"),
        ({"unique": "rsmd"}, "'auto', 'rmsd' or 'none'"),
    ],
)
def test_options_are_honoured_or_refused(cycles, options, words):
    with pytest.raises(IrtError, match=words):
        trend_of(cycles[0], **options)
    with pytest.raises(IrtError, match="unique has no effect without jurisdictions"):
        irt_core.estimate_trend([cycles[0][ITEMS]], unique="none")
