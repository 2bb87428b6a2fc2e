"""Unchanged files of other software and of the IEA, against independent copies of their values."""

import numpy as np
import polars as pl
import pytest

import irt_core
from irt_core.data.bank import standard_bank
from support import SHARED_DATA, needs_shared_data
from trendlink.flows.ingest.readers.parameters import read_parameter_tables

pytestmark = needs_shared_data
FORMATS = SHARED_DATA / "parameter-formats"


def as_bank(path, sheet=None, D=None, rows=slice(None)):
    table, metric = read_parameter_tables({"1": path}, D, sheet)
    return standard_bank(table[rows], table["item"].to_list(), metric)


@pytest.mark.parametrize(
    ("source", "converted", "sheet", "D"),
    [
        ("timss2011-aut/T11_G4_ItemParameters.xlsx", "timss2011-aut/bank.csv", "MAT", None),
        ("naep-primer/bank_as_published.csv", "naep-primer/bank.csv", None, 1.7),
    ],
)
def test_a_published_table_gives_the_converted_bank(source, converted, sheet, D):
    expected = pl.read_csv(SHARED_DATA / converted, infer_schema_length=None).sort("item")
    ours = as_bank(SHARED_DATA / source, sheet, D).filter(pl.col("item").is_in(expected["item"].to_list()))
    ours = ours.select(expected.columns)
    np.testing.assert_allclose(ours.drop("item").fill_null(0), expected.drop("item").fill_null(0), atol=1e-6)


def test_timss_2007_links_to_2011():
    files = {
        "2007": FORMATS / "iea/T07_ItemParameters_Overall.xls",
        "2011": FORMATS / "iea/T11_G8_ItemParameters.xlsx",
    }
    link = irt_core.link_groups(read_parameter_tables(files, None, "G8-MAT")[0])
    assert link.parameters.present.all(axis=0).sum() == 95  # the ids that both workbooks have
    assert (link.mu[1], link.sigma[1]) == pytest.approx((0, 1), abs=0.25)


@pytest.mark.parametrize(
    ("file", "sheet", "item", "values"),
    [
        ("P16_IRTItemParameters.xlsx", None, "R21K07C", (0.68234, 0.14279, 0.11885)),
        ("P21_ItemParameters_Paper.xlsx", None, "RP21K07", (0.7766, 0.1011, 0.2289)),
        ("P21_ItemParameters_Digital.xlsx", "Paper Items", "RP21K07", (0.7814, -0.1247, 0.2266)),
    ],
)
def test_the_workbooks_of_pirls(file, sheet, item, values):
    a, b, tau = as_bank(FORMATS / "iea" / file, sheet).filter(item=item)["a", "b", "tau1"].row(0)
    assert (a / 1.7, b, -tau) == pytest.approx(values)


@pytest.mark.parametrize("run", ["pcm1_3d", "twodim"])
def test_conquests_two_files_agree(run):
    exported, shown = (as_bank(FORMATS / f"conquest/{run}.{suffix}") for suffix in ("prm", "shw"))
    assert exported["item"].equals(shown["item"])
    np.testing.assert_allclose(exported.drop("item"), shown.select(exported.columns).drop("item"), atol=6e-4)


def test_flexmirt_gives_the_values_that_it_prints():
    bank = as_bank(FORMATS / "flexmirt/3PLM_example-prm.txt")
    assert bank.filter(item="v2")["a", "b", "c"].row(0) == pytest.approx((1.27, -2.17, 0.12), abs=0.005)
    assert len(as_bank(FORMATS / "flexmirt/2PLM_example-prm.txt")) == 12


def test_parscale_and_flexmirt_agree_on_one_data_set_and_their_graded_items_are_refused():
    files = FORMATS / "parscale/parscale_sample.PAR", FORMATS / "flexmirt/flexmirt_sample-prm.txt"
    tables = [read_parameter_tables({"1": file}, 1.0)[0] for file in files]
    parscale, flexmirt = (table.filter(pl.col("c") > 0) for table in tables)
    assert np.median(parscale["a"] / flexmirt["a"]) == pytest.approx(1, abs=0.05)
    assert np.median(abs(parscale["b"] + flexmirt["d1"] / flexmirt["a"])) < 0.05
    for file in files:
        with pytest.raises(irt_core.IrtError, match=r'model "graded" \(as do 4 more'):
            as_bank(file, D=1.0)
