import os
from collections import Counter
from pathlib import Path

from hypothesis import settings

# The test processes fill the cores already; the libraries' threads on top of them only wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("POLARS_MAX_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--reference",
        type=Path,
        default=Path(__file__).parent / "reference" / "cases",
        help="folder with linking/cases.json and calibration/cases.json",
    )


def pytest_collection_modifyitems(items):
    """Files with the largest share of slow tests go first, so that no process is left with one at the end."""
    tests = Counter(item.path for item in items)
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path] / tests[item.path])
