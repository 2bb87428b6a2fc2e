"""One test for each detect_dif case in calibration/cases.json, under irtlink's conventions."""

import polars as pl

import irt_core
from support.reference import calibrated, compare, in_order_of, load_cases


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--reference")
    cases = [case for case in load_cases(folder) if case["call"] == "detect_dif"]
    pairs = [(case, folder / "calibration" / case["input"]) for case in cases]
    metafunc.parametrize(("case", "path"), pairs, ids=[case["id"] for case in cases])


def test_case(case, path):
    args, expected = dict(case["args"]), case["expected"]
    # Our tests fit on the calibration's own grid, so that takes the grid that irtlink gives to the test.
    calibration = args.pop("calib") | ({"control": args.pop("control")} if "control" in args else {})
    dif = irt_core.detect_dif(calibrated(path, calibration), **args)
    found = {
        "flagged": dif.flagged,
        "anchor": dif.anchor,
        "new_flags_by_round": dif.history,
        "converged": dif.converged,
        "flagged_by_cutoff": {str(cutoff): items for cutoff, items in dif.flagged_by_cutoff.items()},
    }
    for name in {"rmsd_parameter", "rmsd_data", "lrt"} & expected.keys():
        table = getattr(dif, name).filter(pl.col("round") == dif.rounds)
        found[name] = in_order_of(table if name == "lrt" else wide(table), expected[name], ["item"])
    compare(found, expected, case["tolerance"])


def wide(table):
    """irtlink's columns g1, g1_bc, ..., max and max_bc."""
    columns = [pl.col("rmsd").max().alias("max"), pl.col("rmsd_bc").max().alias("max_bc")]
    for group in table["group"].unique():
        for name, suffix in (("rmsd", ""), ("rmsd_bc", "_bc")):
            columns.append(pl.col(name).filter(pl.col("group") == group).first().alias(f"g{group}{suffix}"))
    return table.group_by("item").agg(columns)
