"""trendlink.flows from Python."""

import dataclasses
import subprocess
import sys

import pytest

import irt_core
from support.warehouse import add_lines, view
from trendlink.flows import Refusal, open_warehouse, release, update, verify


@pytest.mark.slow
def test_update_release_and_verify_return_frozen_results(published):
    assert update(str(published)).summary is None
    released = release(published, "first")
    add_lines(published / "study.toml", 'link = "mm"')
    with pytest.raises(Refusal, match="released as first"):
        update(published)
    result = update(published / "study.toml", revise="another link")
    verified = verify(published, version="first")
    assert (released.version, result.version, verified.version, verified.reproduced) == (1, 2, 1, True)
    assert result.trend.equals(view(published, "trend"))
    for frozen in (released, result, verified):
        with pytest.raises(dataclasses.FrozenInstanceError):
            frozen.version = 0


def test_a_warehouse_gives_tables_queries_and_responses(example):
    with open_warehouse(example, version=1) as warehouse:
        trend, responses = warehouse.table("trend"), warehouse.responses("all")
        assert warehouse.sql("FROM trend").equals(trend)
        for wrong, words in (
            (warehouse.table, '"trend"'),
            (warehouse.sql, "query"),
            (warehouse.responses, "all"),
        ):
            with pytest.raises(Refusal, match=words):
                wrong("trends")
    again = irt_core.estimate_trend(responses, testlets=responses.testlets).table
    for column in ("change", "standard_error", "linking_error"):
        assert 100 * again[column].to_numpy() == pytest.approx(trend[column].to_numpy(), abs=1e-3)


IMPORT = """
import logging, os, polars, prefect.flows, prefect.main, prefect.task_runners

def state():
    loggers = map(logging.getLogger, ("", "trendlink", "prefect.flow_runs", "prefect.task_runs"))
    return dict(os.environ), [(each.level, [*each.filters], [*each.handlers]) for each in loggers]

before = state()
from trendlink.flows import *
assert state() == before
"""


@pytest.mark.slow
def test_importing_changes_no_environment_variable_or_logger(tmp_path):
    environment = {"DO_NOT_TRACK": "1", "PREFECT_HOME": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-P", "-c", IMPORT], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
