import json

import pytest

from irt_core import IrtError
from irt_core.options.population import PopulationOptions


def test_settings_survive_json_whatever_the_order_of_their_lists():
    options = PopulationOptions.of(percentiles=[95, 5], gaps=["sd", "mean"], versus={"sex": 1})
    assert PopulationOptions.of(**json.loads(json.dumps(options.settings()))) == options
    assert options == PopulationOptions.of(percentiles=[5.0, 95], gaps=["mean", "sd"], versus={"sex": "1"})


@pytest.mark.parametrize(
    "keys",
    [
        {"min_students": 30},
        {"plausible_values": 1},
        {"seed": True},
        {"min_persons": -1},
        {"percentiles": [0.1, 0.9]},
        {"percentiles": 50},
        {"gaps": ["median"]},
        {"versus": "boys"},
    ],
)
def test_a_bad_option_is_refused_by_name(keys):
    with pytest.raises(IrtError, match=next(iter(keys))):
        PopulationOptions.of(**keys)
