"""What an update of the example pays for compiling and for Prefect: python benchmarks/startup_speed.py

Run it under two releases on one machine to compare them. Each time is the best of two, except compiling.
"""

import shutil
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import print_table, trendlink


def main(scratch):
    study, folders = scratch / "study", {"NUMBA_CACHE_DIR": "numba", "PREFECT_HOME": "prefect"}
    environment = {name: str(scratch / folder) for name, folder in folders.items()}
    shutil.copytree(str(files("trendlink.data")), study)

    def update(*words):
        shutil.rmtree(study / "warehouse", ignore_errors=True)
        return trendlink("update", study, *words, **environment)[:2]

    cold, direct = update("--direct"), min(update("--direct") for _ in range(2))
    first, prefect = update(), min(update() for _ in range(2))
    rows = [
        (name, *(f"{own - other:.1f}" for own, other in zip(times, less, strict=True)))
        for name, times, less in (
            ("The update itself", direct, (0, 0)),
            ("Compiling, once after an install", cold, direct),
            ("Prefect", prefect, direct),
            ("Prefect's new database, once", first, prefect),
        )
    ]
    print_table(("Work", "Wall s", "CPU s"), rows)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
