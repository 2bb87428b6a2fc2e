"""Tables of item parameters in the forms that other software writes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from irt_core import IrtError, link_groups, linking_error
from irt_core.data.parameter_table import read_parameters
from support.linking import case_table, simulated

PARAMETERS = simulated(mixed=True, missing=0.1)
TABLE = PARAMETERS.table
STEPS = {f"b{k}": pl.col("b") + pl.col(f"tau{k}") for k in (1, 2, 3)}
INTERCEPTS = {f"d{k}": -pl.col("a") * sum(list(STEPS.values())[:k]) for k in (1, 2, 3)}
BINARY = pl.col("tau2").is_null()


@pytest.mark.parametrize(
    "location",
    [
        STEPS,
        INTERCEPTS,
        {"d": pl.when(BINARY).then(INTERCEPTS["d1"])}
        | {k: pl.when(~BINARY).then(v) for k, v in INTERCEPTS.items()},
    ],
    ids=["steps", "intercepts", "intercepts beside d"],
)
def test_every_form_gives_the_same_parameters(location):
    frame = TABLE.select("group", "item", "a", "c", **location)
    assert_allclose(read_parameters(frame).stacked, PARAMETERS.stacked, atol=1e-12)


def test_pandas_and_text_give_the_same_parameters():
    for frame in (pd.DataFrame(TABLE.to_dict(as_series=False)), TABLE.cast(pl.String)):
        assert_allclose(read_parameters(frame).stacked, PARAMETERS.stacked)


def test_a_covariance_follows_its_table_to_intercepts_on_the_normal_metric():
    table, vcov = case_table("g2_2pl_random"), case_table("g2_2pl_random.vcov")
    names, change = vcov.columns[1:], np.zeros((vcov.height, vcov.height))
    for group, item, a, b in table.iter_rows():
        at = [names.index(f"g{group}:{item}:{name}") for name in "ab"]
        change[np.ix_(at, at)] = np.array([[1, 0], [-b, -a]]) / 1.7
    labels = [name[1:].replace(":b", ":d") for name in names]
    other = table.select("group", "item", a=pl.col("a") / 1.7, d=-pl.col("a") * pl.col("b") / 1.7)
    other_vcov = pd.DataFrame(change @ vcov[:, 1:].to_numpy() @ change.T, labels, labels)
    expected = linking_error(link_groups(table, method="haebara", vcov=vcov))
    found = linking_error(link_groups(other, method="haebara", D=1.7), vcov=other_vcov)
    assert_allclose([found.sampling, found.corrected], [expected.sampling, expected.corrected], atol=1e-10)


def changed(column, value, item="I00"):
    cell = (pl.col("group") == "2") & (pl.col("item") == item)
    return simulated(mixed=True).table.with_columns(pl.when(cell).then(value).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.concat([TABLE, TABLE[:1]]), "of group 1 is listed more than once"),
        (changed("b", None), "Item I00 of group 2 .* lacks its slope or location"),
        (changed("a", 0), "Item I00 of group 2 has the slope 0"),
        (changed("b", np.inf), "infinite"),
        (changed("c", 20), "c outside"),
        (changed("c", 0.2, "I02"), "both guessing and partial credit"),
        (changed("tau3", 0, "I02"), "Item I02 has 3 categories in group 1 but 4 in group 2"),
        (changed("tau1", 2, "I02"), "thresholds whose mean is not 0"),
        (changed("tau2", None, "I05"), "skips a step"),
        (changed("item", None), "no group or no item"),
        (TABLE.with_columns(b=pl.lit("1,5")), 'b = "1,5", which is not a number'),
        (TABLE.with_columns(d=1), "Use one form"),
        (TABLE.rename({"c": "g"}), "Name it `c`"),
        (TABLE.drop("a"), "set fixed_scale"),
        (TABLE.filter(group="1"), "at least two groups"),
        (TABLE.with_columns(testlet="group"), "in the testlets 1 and 2"),
    ],
)
def test_a_faulty_table_is_refused_by_name(frame, message):
    with pytest.raises(IrtError, match=message):
        link_groups(frame)
