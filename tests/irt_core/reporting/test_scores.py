import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq

import irt_core
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.reporting.scores import score_persons
from support.irt import items_of, log_likelihoods, make_groups, make_items, probabilities

ITEMS = make_items(10, partial_credit=2, guessing=3)
MODELS = dict.fromkeys(["I01", "I02", "I03"], "3pl")
DATA = make_groups(ITEMS, 1500, [0, 0.6], [1, 1.2], missing=0.2)
DATA["2"] = pl.concat([DATA["2"].clear(1), DATA["2"]])


@pytest.mark.parametrize("calibration", ["separate", "concurrent", "fixed", "common_slopes", "regularized"])
def test_scores_equal_their_definitions_under_every_strategy(calibration):
    fit = irt_core.calibrate(DATA, MODELS, calibration)
    items, some = items_of(fit.parameters, "2"), DATA["2"][1:6]
    theta = np.linspace(-9, 9, 1801)
    posterior = np.exp(log_likelihoods(some, items, theta) - ((theta - fit.mean[1]) / fit.sd[1]) ** 2 / 2)
    eap, wle = (irt_core.person_scores(fit, method).filter(group="2") for method in ("eap", "wle"))
    np.testing.assert_allclose(eap["estimate"][1:6], posterior @ theta / posterior.sum(axis=1), atol=1e-6)
    for person, estimate in zip(some.to_dicts(), wle["estimate"][1:6], strict=True):
        assert estimate == pytest.approx(
            brentq(_warm_equation, estimate - 0.3, estimate + 0.3, (person, items)), abs=1e-4
        )
    for scores in (eap, wle):
        assert scores["person"].to_list() == list(range(1, 1502))
        assert scores["estimate"].is_null().to_list() == [True] + [False] * 1500


def _warm_equation(theta, person, items, h=1e-3):
    score = information = third = 0.0
    for name, item in items.items():
        if person[name] is not None:
            below, p, above = probabilities([theta - h, theta, theta + h], **item)
            first, second = (above - below) / (2 * h), (above - 2 * p + below) / h**2
            score += (first / p)[person[name]]
            information += (first**2 / p).sum()
            third += (first * second / p).sum()
    return score + third / (2 * information)


@pytest.mark.parametrize("a", [1.0, 2.0])
def test_the_wle_of_one_correct_answer_is_its_root(a):
    parameters = ItemParameters.from_stacked(["g"], ["x"], np.array([[[a, 0.0, 0.0, 0.0]]]))
    responses = Responses(("x",), np.array([[1]], np.int8), np.array([1]))
    assert score_persons(responses, parameters, "g", 0.0, 1.0, "wle")[0][0] == pytest.approx(np.log(3) / a)


@pytest.mark.parametrize("method", ["eap", "wle"])
def test_one_person_alone_scores_as_among_the_others(method):
    fit = irt_core.calibrate(DATA, MODELS)
    alone = irt_core.person_scores(fit, method, data={"1": DATA["1"][7]})
    assert alone["estimate"].item() == pytest.approx(
        irt_core.person_scores(fit, method)["estimate"][7], abs=1e-7
    )


def test_linked_scores_average_to_the_trend():
    fit, trend = irt_core.calibrate(DATA, MODELS), irt_core.estimate_trend(DATA, model=MODELS)
    linked, scores = (
        irt_core.person_scores(fit, link=irt_core.link_groups(fit)),
        irt_core.person_scores(trend),
    )
    np.testing.assert_allclose(linked["estimate"], scores["estimate"], atol=1e-9)
    means = scores.group_by("group", maintain_order=True).mean()["estimate"]
    np.testing.assert_allclose(means, trend.mean, atol=1e-4)
