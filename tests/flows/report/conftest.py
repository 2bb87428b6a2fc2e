import pytest

from support.report import views_of
from support.warehouse import trendlink


@pytest.fixture(scope="session")
def example_views(example):
    return views_of(example)


@pytest.fixture(scope="session")
def programme(tmp_path_factory):
    """The example with published cycles, jurisdictions, subscales and a question."""
    folder = tmp_path_factory.mktemp("programme")
    trendlink("demo", folder, "--programme", "--direct")
    return folder
