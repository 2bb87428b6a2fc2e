"""model = "auto" in a study, and its exported item parameters as the bank of another."""

import polars as pl
import pytest

from support.irt import make_groups, make_items
from trendlink.flows import open_warehouse, update
from trendlink.flows.cli import main

pytestmark = pytest.mark.slow
# The first eight items are multiple choice. I01 is too easy to show its guessing.
ITEMS = {
    name: item | {"b": item["b"] / 2 + 0.7}
    for name, item in make_items(16, partial_credit=2, guessing=8).items()
}
ITEMS["I01"]["b"] = -2.0
KEYED = [name for name, item in ITEMS.items() if item["c"]]


def write(folder, frames, rest=""):
    folder.mkdir(exist_ok=True)
    rows = [(name, len(item["tau"]), 5 if name in KEYED else None) for name, item in ITEMS.items()]
    pl.DataFrame(rows, ["item", "max_score", "options"], orient="row").write_csv(folder / "items.csv")
    text = '[data]\nperson = "id"\n'
    for name, frame in frames.items():
        frame.with_row_index("id").write_csv(folder / f"{name}.csv")
        text += f'[[cycles]]\nname = "{name}"\nfile = "{name}.csv"\n'
    (folder / "study.toml").write_text(text + rest)
    return folder


@pytest.fixture(scope="module")
def frames():
    # In the second cycle nobody can tell guessing from the data, since few persons are weak.
    return make_groups(ITEMS, 2500, [0, 1.5])


@pytest.fixture(scope="module")
def study(frames, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("auto"), frames)
    update(folder)
    return folder


def test_items_keep_the_models_of_their_format_and_first_cycle(study):
    with open_warehouse(study) as warehouse:
        guessed = warehouse.table("item_parameters").filter(model="3PL")
        assert [guessed.filter(cycle=cycle)["item"].sort().to_list() for cycle in "12"] == [KEYED, KEYED]
        assert warehouse.table("analyses")["summary"][0].startswith("2PL/3PL/GPCM, ")


def test_the_internal_export_is_a_bank_that_gives_the_last_cycle_back(study, frames, tmp_path):
    assert main(["export", str(study), "--internal", "--out", str(tmp_path / "export")]) == 0
    exported = tmp_path / "export" / "item_parameters.csv"
    assert pl.read_csv(exported)["D"].unique().to_list() == [1]
    banked = write(
        tmp_path / "banked", {"2": frames["2"]}, '[analyses.main]\ncalibration = "fixed"\nbank = "bank.csv"\n'
    )
    exported.rename(banked / "bank.csv")
    again, before = (
        update(folder).trend.filter(cycle="2")["mean", "sd"].row(0) for folder in (banked, study)
    )
    assert again == pytest.approx(before, abs=0.5)
