import numpy as np
import polars as pl
import pytest
from scipy.linalg import hadamard

from support.inputs import refusal, scored, write_study

N = 56
WEIGHT = np.random.default_rng(1).uniform(1, 9, N)
ZONE, HALF = np.arange(N) % 7, np.arange(N) // 7 % 2
SIGNS = hadamard(8)[:, ZONE + 1] * (2 * HALF - 1)
FRAME = pl.DataFrame(
    {"id": range(N), "w": WEIGHT, "zone": ZONE + 1, "half": HALF, "school": np.arange(N) % 14}
    | {"q1": np.random.default_rng(2).integers(2, size=N)}
    | {f"rep{number}": WEIGHT * (1 + 0.5 * signs) for number, signs in enumerate(SIGNS, 1)}
)
FAY = 'replicates = { method = "fay", columns = "REP*" }'
JACKKNIFE = 'replicates = { method = "jk2-half", zone = "zone", half = "half" }'
SUPPLIED = 'replicates = { method = "supplied", columns = "rep?", factor = 0.5 }'


def study(folder, keys, frame=FRAME, top=""):
    return write_study(folder, frame, f'person = "id"\nweight = "w"\n{keys}', top=top)


@pytest.mark.parametrize("keys", [FAY, JACKKNIFE, JACKKNIFE.replace("jk2-half", "jk2-full"), SUPPLIED])
def test_every_scheme_gives_the_textbook_variance_of_a_total(tmp_path, keys):
    sample = scored(study(tmp_path, keys + '\ncluster = "school"')).sample
    differences = np.bincount(ZONE, WEIGHT * FRAME["q1"].to_numpy() * (2 * HALF - 1))
    deviations = sample.design.spread() @ sample.responses.scores[:, 0].astype(float)
    assert (deviations**2).sum() == pytest.approx((differences**2).sum())


def test_schools_senate_strata_and_conditioning_columns(tmp_path):
    keys = 'senate = "half"\nconditioning = { numbers = ["w"], categories = ["zone"] }\n'
    cycle = scored(study(tmp_path, keys + JACKKNIFE + '\nschool = "school"'))
    assert cycle.sample.design.clusters is None
    assert cycle.schools.tolist() == FRAME["school"].to_list()
    assert cycle.sample.senate.tolist() == HALF.tolist()
    assert cycle.covariates.equals(FRAME.select(pl.col("zone").cast(pl.String), "w"))


def test_a_cluster_may_take_two_columns_and_stands_in_for_the_school(tmp_path):
    cycle = scored(study(tmp_path, 'cluster = ["zone", "half"]'))
    assert cycle.sample.design.clusters.tolist() == cycle.schools.tolist() == (2 * ZONE + HALF).tolist()


def test_recurring_persons_or_their_clusters_have_the_same_key_in_every_cycle(tmp_path):
    def keys(frame, settings=""):
        return scored(study(tmp_path, settings, frame, "same_persons = true")).sample.design.keys

    padded = FRAME[10:].with_columns(pl.col("id").cast(pl.String).str.zfill(5))
    assert len(set(keys(FRAME))) == N
    assert keys(padded).tolist() == keys(FRAME)[10:].tolist()
    assert keys(FRAME, 'cluster = "school"').tolist() == keys(FRAME)[FRAME["school"]].tolist()
    assert scored(study(tmp_path, "")).sample.design.keys is None


@pytest.mark.parametrize(
    ("keys", "frame", "message"),
    [
        (FAY.replace(" }", ", factor = 0.3 }"), FRAME, "fit a factor near 0.5, not 0.3"),
        (SUPPLIED.replace("0.5", "1"), FRAME, "fit a factor near 0.5, not 1"),
        (FAY, FRAME.drop("rep3"), "lack number 3"),
        (FAY, FRAME.with_columns(repeater=1), "include repeater"),
        (FAY, FRAME.drop("^rep.*$"), 'the column "REP*" is missing'),
        (FAY, FRAME.with_columns(pl.col("^rep.*$") / pl.col("w")), "times the full weights"),
        (FAY, FRAME.with_columns(pl.col("^rep.*$") * 0 + pl.col("w")), "equals the full weight"),
        (FAY, FRAME.with_columns(rep2=-1), 'row 2, column "rep2"'),
        (JACKKNIFE, FRAME.with_columns(pl.col("half") + 1), 'row 9, column "half": found "2"'),
        (JACKKNIFE, FRAME.with_columns(zone=1), "one jackknife zone"),
        (JACKKNIFE, FRAME.with_columns(zone="school"), "14 of the 14 jackknife zones have only one half"),
        ('cluster = "school"', FRAME.with_columns(school=1), "one cluster"),
        ('cluster = "school"', FRAME.with_columns(school=None), "every person needs a cluster"),
        ("", FRAME.with_columns(w=0), "every weight is 0"),
    ],
)
def test_a_design_that_the_data_contradict_is_refused(tmp_path, keys, frame, message):
    assert message in str(refusal(study(tmp_path, keys, frame)))


def test_a_survey_may_insist_on_its_factor(tmp_path):
    keys = SUPPLIED.replace("0.5", "1, check_factor = false")
    assert scored(study(tmp_path, keys)).sample.design.factor == 1
