"""Reading the calibration cases, and comparing results with all that they expect."""

import json

import numpy as np
import polars as pl

import irt_core


def load_cases(folder):
    return json.loads((folder / "calibration" / "cases.json").read_text())


def read_groups(path):
    """Return each group's responses, weights and person ids."""
    table = pl.read_csv(path, infer_schema_length=None)
    responses, weights, ids = {}, {}, {}
    for (group,), rows in table.group_by("group", maintain_order=True):
        items = rows.drop("group", "person", "weight", strict=False)
        responses[str(group)] = items.select(c.name for c in items if c.null_count() < len(c))
        ids[str(group)] = rows["person"].to_list()
        if "weight" in rows.columns:
            weights[str(group)] = rows["weight"].to_numpy()
    return responses, weights, ids


def translated(args, weights):
    """irtlink's arguments as ours."""
    args = dict(args)
    args.pop("keep_vcov", None)
    args |= args.pop("control", {})
    if "pweights" in args:
        args["pweights"] = weights
    if "vcov" in args:
        args["covariance"] = args.pop("vcov")
    return args | {"conventions": "irtlink"}


def calibrated(path, args):
    responses, weights, _ = read_groups(path)
    return irt_core.calibrate(responses, **translated(args, weights))


def compare(found, expected, tolerance, key="default"):
    """Every expected entry must be there: numbers within their tolerance, everything else exactly."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            compare(found[name], value, tolerance, name)
    elif _is_numeric(expected):
        limit = tolerance.get(key, tolerance["default"])
        values, wanted = np.array(found, float), np.array(expected, float)
        assert values.shape == wanted.shape, key
        np.testing.assert_allclose(values, wanted, rtol=0, atol=limit, err_msg=key)
    else:
        assert _plain(found) == expected, key


def in_order_of(table, expected, keys):
    """A polars table's columns as lists, with the rows in the order of the expected ones."""
    wanted = pl.DataFrame({key: [str(value) for value in expected[key]] for key in keys})
    assert len(table) == len(wanted)
    table = table.with_columns(pl.col(keys).cast(pl.String))
    return wanted.join(table, on=keys, how="left", maintain_order="left").to_dict(as_series=False)


def _is_numeric(value):
    if isinstance(value, list):
        return bool(value) and all(entry is None or _is_numeric(entry) for entry in value)
    return isinstance(value, int | float) and not isinstance(value, bool)


def _plain(value):
    if isinstance(value, list | tuple | np.ndarray | pl.Series):
        return [_plain(entry) for entry in value]
    return value
