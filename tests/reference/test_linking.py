"""Every reference link and error, under irtlink's conventions and at the case's own tolerance."""

import json

import numpy as np
import polars as pl
import pytest

from irt_core import link_groups, linking_error
from support import SHARED_DATA


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--reference") / "linking"
    files = [folder / "cases.json", *folder.glob("published.json")]
    cases = [case for file in files for case in json.loads(file.read_text())]
    metafunc.parametrize("case", cases, ids=[case["id"] for case in cases])


def read(folder, name):
    path = folder / name
    if not path.exists() and "data/" in name:
        path = SHARED_DATA / name.partition("data/")[2]
        if not path.exists():
            pytest.skip("the third-party data in ../shared/data are absent")
    return pl.read_csv(path, infer_schema_length=None)


def test_case(case, request):
    folder = request.config.getoption("--reference") / "linking"
    link = link_groups(read(folder, case["input"]), conventions="irtlink", **case["link"])
    found = {"group": [int(group) for group in link.groups], "mu": link.mu, "sigma": link.sigma}
    if "error" in case:
        vcov = read(folder, case["vcov"]) if "vcov" in case else None
        # Both the raw and the corrected error are always given, so irtlink's suffixes add nothing.
        method = case["error"]["method"].removesuffix("_bc").removesuffix("_analytic")
        table = linking_error(link, vcov=vcov, **case["error"] | {"method": method}).table
        for (statistic,), rows in table.group_by("statistic"):
            columns = {
                "le": rows["raw"],
                "lebc": rows["corrected"],
                "se": rows["standard_error"],
                "te": (rows["raw"] ** 2 + rows["standard_error"] ** 2).sqrt(),
                "tebc": rows["total_error"],
            }
            found |= {f"{name}_{statistic}": values for name, values in columns.items()}
            found["n_reps"] = rows["n_units"]
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=case["tolerance"], err_msg=name)
