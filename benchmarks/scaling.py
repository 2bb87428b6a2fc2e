"""What ten times the size costs a first update: python benchmarks/scaling.py [SIZE ...]

Each study is the `programme` workload with one size raised. The CPU time and memory of a tiny study, which
are those of starting the program, are taken off both.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from make_programme import Programme, write
from timing import print_table, trendlink

BASE = Programme(jurisdictions=2, cycles=2, persons=6000, cluster_size=8, background=30, regions=5)
TINY = Programme(jurisdictions=2, cycles=1, persons=600, cluster_size=6, background=1)
SIZES = {
    "persons": "persons",
    "items": "cluster_size",
    "cycles": "cycles",
    "jurisdictions": "jurisdictions",
    "groups": "regions",
    "covariates": "background",
}


def cost(size):
    with TemporaryDirectory() as folder:
        write(Path(folder), size)
        return np.array(trendlink("update", folder, "--direct", "--threads", 1)[1:])


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= SIZES.keys():
        raise SystemExit(__doc__)
    cost(TINY)  # compiles the kernels
    start, base, rows = cost(TINY), cost(BASE), []
    for name in sys.argv[1:] or SIZES:
        large = cost(replace(BASE, **{SIZES[name]: 10 * getattr(BASE, SIZES[name])}))
        rows.append((name, *(f"{each:.1f}" for each in (*large, *((large - start) / (base - start))))))
    for name, (seconds, gigabytes) in (("Starting", start), ("The smaller study", base)):
        print(f"{name} takes {seconds:.1f} s and {gigabytes:.2f} GB.")
    print_table(("Ten times the", "CPU s", "GB", "Times the time", "Times the memory"), rows)
