"""Subscales on a scale that a bank, a bridge or published figures set, against known abilities."""

import numpy as np
import polars as pl
import pytest

from support.population import figure
from support.review import accept_all
from support.warehouse import add_lines, update, view

pytestmark = pytest.mark.slow

N, ITEMS = 2000, [f"Q{i:02d}" for i in range(28)]
AREAS, AREA_OF_ITEM = ("math/algebra", "math/geometry"), np.arange(len(ITEMS)) % 2
SLOPES, DIFFICULTIES = np.linspace(1.3, 2, len(ITEMS)), np.tile(np.linspace(-1.2, 1.2, 7), 4)
# The areas' means and SDs, in points. Only algebra changes.
BEFORE, AFTER = ([470, 530], [90, 110]), ([500, 530], [90, 110])
STUDY = """
[data]
person = "id"
{data}
[scale]
mean = 500
sd = 100
subscales = ["area"]
{scale}
[population]
plausible_values = 5
percentiles = []

[analyses.main]
model = "2pl"
"""


def sample(seed, moments, harder=0.0, n=N):
    """Answers, and the abilities as published values would give them."""
    rng = np.random.default_rng(seed)
    z = 0.9 * rng.normal(size=(n, 1)) + 0.44 * rng.normal(size=(n, 2))
    points = moments[0] + moments[1] * (z - z.mean(axis=0)) / z.std(axis=0)
    distance = (points[:, AREA_OF_ITEM] - 500) / 100 - DIFFICULTIES - harder
    answers = pl.DataFrame(1 * (rng.logistic(size=distance.shape) < SLOPES * distance), ITEMS)
    values = dict(zip(("math", "algebra", "geometry"), [points.mean(axis=1), *points.T], strict=True))
    return answers.with_columns(
        id=seed * n + np.arange(n),
        **{f"{name}{k}": x + k / 100 for name, x in values.items() for k in (1, 2)},
    )


def study(folder, samples, keys=None, data="", scale=""):
    """`keys` has further lines for some cycles."""
    areas = [AREAS[area].removeprefix("math/") for area in AREA_OF_ITEM]
    table = pl.DataFrame({"item": ITEMS, "max_score": 1, "domain": "math", "area": areas})
    table.write_csv(folder / "items.csv")
    cycles = ""
    for cycle, rows in samples.items():
        rows.write_csv(folder / f"{cycle}.csv")
        cycles += f'[[cycles]]\nfile = "{cycle}.csv"\n{(keys or {}).get(cycle, "")}\n'
    (folder / "study.toml").write_text(cycles + STUDY.format(data=data, scale=scale))


def updated(folder):
    if update(folder, status=None).status:
        accept_all(folder)
        update(folder)


def moments_in(folder, cycle, **where):
    rows = view(folder, "estimates").filter(cycle=cycle, **where)
    return np.array(
        [[figure(rows, name, domain=area)["estimate"] for area in AREAS] for name in ("mean", "sd")]
    )


def publish(folder, *rows):
    lines = ["cycle,domain,statistic,estimate,standard_error"]
    for cycle, name, *moments in rows:
        lines += [f"{cycle},{name},{key},{x},2" for key, x in zip(("mean", "sd"), moments, strict=False)]
    (folder / "published.csv").write_text("\n".join(lines))


def test_a_bank_sets_each_subscale_s_level_and_spread(tmp_path):
    study(tmp_path, {"2020": sample(1, BEFORE), "2023": sample(2, AFTER)})
    pl.DataFrame({"item": ITEMS, "a": SLOPES, "b": DIFFICULTIES}).write_csv(tmp_path / "bank.csv")
    add_lines(tmp_path / "study.toml", 'calibration = "fixed"\nbank = "bank.csv"')
    updated(tmp_path)
    assert moments_in(tmp_path, "2020") == pytest.approx(np.array(BEFORE), abs=4)
    assert moments_in(tmp_path, "2023") == pytest.approx(np.array(AFTER), abs=4)


def test_published_subscales_are_continued_also_across_a_bridge(tmp_path):
    mode_effect = 0.5 * AREA_OF_ITEM
    samples = {"2020": sample(1, BEFORE), "2021": sample(2, BEFORE, mode_effect)}
    samples["2023"] = sample(3, AFTER, mode_effect)
    study(tmp_path, samples, {"2021": 'equivalent_to = "2020"'}, scale='published = "published.csv"')
    publish(tmp_path, ("2020", "math", 500, 95), *zip(["2020"] * 2, AREAS, *BEFORE, strict=True))
    updated(tmp_path)
    assert moments_in(tmp_path, "2021") == pytest.approx(np.array(BEFORE))
    assert moments_in(tmp_path, "2023") == pytest.approx(np.array(AFTER), abs=6)
    changes = view(tmp_path, "changes").filter(from_cycle="2020", to_cycle="2023")
    for area, truth, sd in zip(AREAS, (30, 0), BEFORE[1], strict=True):
        change = figure(changes, domain=area)
        assert change["lower"] < truth < change["upper"]
        # The published error, and that of the later sample, whose abilities have a reliability near 0.9.
        assert change["standard_error"] == pytest.approx(np.hypot(2, sd / np.sqrt(0.9 * N)), rel=0.1)


def test_published_values_of_subscales_tie_every_jurisdiction(tmp_path):
    """Also B, which took no part in the published cycle."""
    later = [sample(seed, AFTER).with_columns(land=pl.lit(name)) for seed, name in ((2, "A"), (3, "B"))]
    samples = {"2020": sample(1, BEFORE).with_columns(land=pl.lit("A")), "2023": pl.concat(later)}
    values = '{ math = "math*", "math/algebra" = "algebra*", "math/geometry" = "geometry*" }'
    study(tmp_path, samples, {"2020": f"published_values = {values}"}, 'jurisdiction = "land"')
    updated(tmp_path)
    for name in "AB":
        assert moments_in(tmp_path, "2023", jurisdiction=name) == pytest.approx(np.array(AFTER), abs=7)


def test_a_subscale_that_a_bridge_lacks_is_not_linked_across_it(tmp_path):
    samples = {"2020": sample(1, BEFORE, n=500), "2021": sample(2, BEFORE, 0.5, 500).drop(ITEMS[1::2])}
    samples["2023"] = sample(3, AFTER, 0.5, 500)
    study(tmp_path, samples, {"2021": 'equivalent_to = "2020"'}, scale='reference = "2021"')
    items = pl.read_csv(tmp_path / "items.csv").join(pl.DataFrame({"cycle": list(samples)}), how="cross")
    items.filter((pl.col("cycle") != "2021") | (pl.col("area") == "algebra")).write_csv(
        tmp_path / "items.csv"
    )
    updated(tmp_path)
    changes = view(tmp_path, "changes").filter(from_cycle="2020", to_cycle="2023")
    algebra, geometry = (figure(changes, domain=area) for area in AREAS)
    assert algebra["lower"] < 30 / 0.9 < algebra["upper"]
    assert (geometry["estimate"], geometry["reason_code"]) == (None, "not_estimable")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("2020", "math", 500, 95), ("2020", AREAS[0], 470)], "no published mean and sd of math/algebra"),
        ([("2020", "math", 500, 95), ("2017", AREAS[0], 470, 90)], "no published cycle of math/algebra has"),
        ([("2020", "total", 500, 95)], "nothing ties math to its scale"),
        ([("2020", "math", 500, 95), ("2020", "total", 502, 95)], "means of total's domains is 500.0"),
    ],
)
def test_published_figures_that_nothing_ties_are_refused(tmp_path, rows, message):
    scale = 'published = "published.csv"\n[scale.composites.total]\nweights = { math = 1 }'
    study(tmp_path, {"2020": sample(1, BEFORE, n=200), "2023": sample(2, AFTER, n=200)}, scale=scale)
    if any(cycle == "2017" for cycle, *_ in rows):
        (tmp_path / "study.toml").write_text(
            '[[cycles]]\nname = "2017"\n' + (tmp_path / "study.toml").read_text()
        )
    publish(tmp_path, *rows)
    assert message in update(tmp_path, status=1).err
