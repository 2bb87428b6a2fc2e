"""A step's id rests on its method's version, so its results may not move unless that version is raised."""

import json

import pytest

from support.golden import GOLDEN, checksums, moved, write_variant
from trendlink.flows.pipeline.steps import kinds


@pytest.fixture(scope="module")
def current(example, tmp_path_factory):
    return checksums(
        {"example": example, "variant": write_variant(tmp_path_factory.mktemp("golden") / "study")}
    )


@pytest.mark.parametrize("kind", kinds())
def test_a_step_gives_the_results_of_its_version(kind, current):
    recorded = json.loads(GOLDEN.read_text())[kind]
    assert recorded["version"] == current[kind]["version"], (
        "record them: cd tests && python -m support.golden"
    )
    assert current[kind]["parts"], "let one of the two studies run this kind of step"
    assert moved(recorded, current[kind]) == [], f"raise the version of {kind}, or of the step that moved it"
