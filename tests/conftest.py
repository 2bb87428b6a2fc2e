from pathlib import Path

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--reference",
        type=Path,
        default=Path(__file__).parent / "reference" / "cases",
        help="folder with linking/cases.json and calibration/cases.json",
    )
