import json
from pathlib import Path

import numpy as np
import pytest

import irt_core
from irt_core import IrtError
from irt_core.options.analysis import Analysis
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

# What release 0.2.0 stored in its view `analyses`, beside the keys that the study stated.
STORED = json.loads(Path(__file__).with_name("settings_0.2.0.json").read_text())


@pytest.mark.parametrize("case", STORED, ids=lambda case: str(case["stated"]))
def test_resolved_settings_give_the_same_analysis_again(case):
    analysis = Analysis.of(**case["stated"])
    assert Analysis.of(**json.loads(json.dumps(analysis.settings(), allow_nan=False))) == analysis


@pytest.mark.parametrize("case", STORED, ids=lambda case: str(case["stated"]))
def test_settings_that_an_earlier_release_stored_keep_their_values(case):
    settings = Analysis.of(**case["resolved"]).settings()
    assert {key: settings.get(key) for key in case["resolved"]} == case["resolved"]


@pytest.mark.parametrize(
    "keys", [{"procedure": "stepwise"}, {"frees_slopes": False}, {"free_items": ["a"]}, {"lam": 0.1}]
)
def test_an_option_without_effect_is_refused_even_at_its_default(keys):
    with pytest.raises(IrtError, match=next(iter(keys))):
        Analysis.of(**keys)


def test_numpy_values_count_as_the_numbers_that_they_hold():
    stated = Analysis.of(link="sl", theta=np.arange(5), maxit=np.int64(9), min_slope=np.float32(0.5))
    assert stated == Analysis.of(link="sl", theta=[0.0, 1, 2, 3, 4], maxit=9.0, min_slope=0.5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("min_slop", 0.2, 'The option min_slop is unknown. Did you mean "min_slope"?'),
        ("min_slope", "low", 'min_slope cannot be "low". Give a number.'),
        ("min_slope", float("nan"), "min_slope cannot be NaN. Give a number."),
        ("conventions", "R", "conventions = \"R\" is unknown. Use 'trendlink' or 'irtlink'."),
    ],
)
def test_one_mistake_gets_one_message_everywhere(tmp_path, key, value, message):
    data = irt_core.sim_trend_data(n_groups=2, N=200, I=5, seed=1)
    calibration = irt_core.calibrate(data)
    for function, first in [
        (irt_core.calibrate, data),
        (irt_core.estimate_trend, data),
        (irt_core.link_groups, calibration),
    ]:
        with pytest.raises(IrtError) as caught:
            function(first, **{key: value})
        assert str(caught.value) == message
    (tmp_path / "a.csv").touch()
    (tmp_path / "study.toml").write_text(f'data.files = "a.csv"\nanalyses.main.{key} = {value!r}')
    with pytest.raises(Refusal) as refused:
        load_study(tmp_path)
    assert [problem.fix for problem in refused.value.problems] == [message]
