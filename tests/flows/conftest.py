import shutil

import pytest

from support.warehouse import trendlink


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The example study with its first version, for tests that only read."""
    folder = tmp_path_factory.mktemp("example")
    trendlink("demo", folder, "--direct")
    return folder


@pytest.fixture
def published(example, tmp_path):
    """A copy of it that a test may change."""
    return shutil.copytree(example, tmp_path / "study")


@pytest.fixture
def unpublished(tmp_path):
    """The example's files, without a warehouse."""
    trendlink("demo", tmp_path / "study", "--copy-only")
    return tmp_path / "study"
