"""The example's report, against the views that it is made from."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import polars as pl
import pytest

from support.report import rendered, report, shown, with_rows
from support.warehouse import change_key, trendlink, update, view

TREND = "Mean and standard deviation (SD) in each cycle"
ERRORS = "The change of the mean between each pair of cycles, and its errors"


@pytest.fixture(scope="module")
def page(example, tmp_path_factory):
    return report(example, tmp_path_factory.mktemp("report") / "new" / "report.html")


def test_page_is_whole_in_itself(page):
    ids = [own["id"] for _, own in page.elements if "id" in own]
    targets = [own["href"] for _, own in page.elements if "href" in own and "download" not in own]
    assert len(ids) == len(set(ids))
    assert set(targets) <= {f"#{name}" for name in ids}
    assert not {"script", "link", "img", "image", "iframe"} & {tag for tag, _ in page.elements}
    assert "default-src 'none'" in page.source
    assert "S2017-" not in page.source


def test_summary_and_errors_are_those_of_the_view(example, page):
    changes = view(example, "changes").filter(grouping="all", statistic="mean").rows(named=True)
    for row, cells in zip(changes, page.tables[ERRORS][1:], strict=True):
        span, clear = f"{row['from_cycle']} to {row['to_cycle']}", row["lower"] * row["upper"] > 0
        interval = f"{shown(row['lower'], 0, '+')} to {shown(row['upper'], 0, '+')}"
        errors = [shown(row[f"{kind}_error"]) for kind in ("standard", "linking", "total")]
        assert cells[:6] == [span, shown(row["estimate"], 0, "+") + "*" * clear, interval, *errors]
    _, overall, recent = changes
    assert recent["p_value"] < 0.05 < overall["p_value"]
    mean = view(example, "trend")["mean"][-1]
    assert (
        f"The mean in 2023 was {mean:.0f} points. It fell by {-recent['estimate']:.0f} points from 2020 to "
        "2023. It does not differ significantly from the mean of 2017."
    ) in page.summary
    assert len(page.summary.split()) < 160


@pytest.mark.parametrize(
    ("caption", "name", "factor", "figure"),
    [
        ("Mean by sex", "girl", 1, ("girl", None, "mean")),
        ("Percentiles of the population", "90th percentile", 1, ("all", None, "p90")),
        (
            "Per cent at each level",
            "475 to 550",
            100,
            ("all", None, "share_at_475"),
        ),
        ("Per cent at or above each level", "475 and above", 100, ("all", None, "share_at_or_above_475")),
    ],
)
def test_population_tables_hold_the_views_figures(example, page, caption, name, factor, figure):
    keys = zip(("group_value", "versus", "statistic"), figure, strict=True)
    wanted = [pl.col(key).eq_missing(value) for key, value in keys]
    levels = view(example, "estimates").filter(wanted)["estimate", "standard_error", "p_value"].rows()
    changes = view(example, "changes").filter(*wanted, to_cycle="2023").reverse()
    expected = [
        f"{shown(factor * value, 0, '+' * (p is not None and round(factor * value) != 0))}"
        f"{'*' * (p is not None and p < 0.05)} ({shown(factor * error)})"
        for value, error, p in levels + changes["estimate", "total_error", "p_value"].rows()
    ]
    assert page.tables[caption][0][1:] == ["2017", "2020", "2023", "Change since 2020", "Change since 2017"]
    assert [name, *expected] in page.tables[caption]


def test_gap_has_the_leading_group_first(example, page):
    gap = view(example, "estimates").filter(group_value="boy", versus="girl", cycle="2023").row(0, named=True)
    (row,) = page.tables["Gaps between the means by sex"][1:]
    assert (row[0], row[3]) == ("girl over boy", f"+{-gap['estimate']:.0f}* ({gap['standard_error']:.1f})")
    assert f"the mean of “girl” was {-gap['estimate']:.0f} points above that of “boy”" in page.summary


def test_own_method_stands_once_among_the_methods(example, page):
    others = view(example, "sensitivity").filter(pl.col("method") != "bisquare chain", cycle="2023")
    rows = page.tables["The difference of each mean from that of 2017, by method"][1:]
    assert [row[0].lower() for row in rows] == ["this report", *others["method"].str.to_lowercase()]
    changes = [view(example, "trend")["change"][-1], *others["change"]]
    assert [row[2] for row in rows] == [shown(change, 0, "+") for change in changes]


def test_link_has_its_items_and_the_testlet_that_matters_most(example, page):
    linked = view(example, "item_parameters").pivot("cycle", index="item", values="linked_b")
    common = linked["item", "2020", "2023"].drop_nulls().rows()
    rows = page.tables["The parameters of the common items of 2023"][1:]
    # An item of 750 persons is published in steps of 0.05.
    rounded = [(item, *(shown(round(20 * b) / 20, 2) for b in both)) for item, *both in common]
    assert [(row[0], row[2], row[3]) for row in rows] == rounded
    (chart,) = (texts for texts in page.charts if "Difficulty in 2023" in texts)
    assert {row[0] for row in rows if row[-1] == "no"} == {"R23"} < set(chart)
    shifts = view(example, "unit_influence")
    most = shifts.row(shifts["mean_shift"].abs().arg_max(), named=True)
    head, first, *_ = page.tables["How each cycle's mean moves when a part of the link is left out"]
    assert (first[0], first[head.index(most["cycle"])]) == (most["unit"], shown(most["mean_shift"], 0, "+"))


def test_each_table_and_chart_has_its_file(example, page):
    tags = [tag for tag, _ in page.elements]
    links = [own["download"].rpartition(".")[2] for _, own in page.elements if "download" in own]
    assert (links.count("csv"), links.count("svg")) == (tags.count("table"), tags.count("figure"))
    for caption, rows in page.tables.items():
        assert len(page.saved(caption)) == len(rows)
    chart = ElementTree.fromstring(page.files["Save as SVG: Mean by sex"])
    assert {"Results: Mean by sex", "girl", "boy", "2023"} <= set(chart.itertext())
    head, *rows = page.saved(TREND)
    change = view(example, "changes").filter(grouping="all", statistic="mean").row(-1, named=True)
    saved = dict(zip(head, rows[1], strict=True))
    assert (saved["Cycle"], saved["Persons"], saved["Change to 2023: significant"]) == ("2020", "1500", "yes")
    assert float(saved["Change to 2023"]) == round(change["estimate"])
    assert float(saved["Change to 2023: total error"]) == round(change["total_error"], 1)


def test_formula_in_a_label_is_saved_as_text(example_views):
    label = '=HYPERLINK("x","ü, 100% #1")'
    page = rendered(with_rows(example_views, "estimates", {"group_value": "girl"}, group_label=label))
    assert page.tables["Mean by sex"][2][0] == label
    assert page.saved("Mean by sex")[2][0] == f"'{label}"
    assert page.files["Save as CSV: Mean by sex"].startswith("\ufeff")


@pytest.mark.slow
def test_report_loads_no_heavy_library(example, tmp_path):
    code = (
        "import sys; from trendlink.flows.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'numba', 'prefect', 'matplotlib', 'scipy', 'pandera'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, "report", example, "--out", tmp_path / "a.html"], check=True)


@pytest.mark.slow
def test_release_is_reported_as_it_was(page, published, tmp_path):
    trendlink("release", published, "spring")
    change_key(published)
    update(published, "--revise", "A second option is right")
    shutil.rmtree(published / "warehouse" / "private")
    out = tmp_path / "report.html"
    newest = report(published, out)
    assert newest.tables[TREND] != page.tables[TREND]
    assert ["Reason for the revision", "A second option is right"] in newest.tables["This version"]
    assert "Not released" in newest.text

    released = report(published, out, "--version", "spring")
    assert ["Release", "spring"] in released.tables.pop("This version")
    assert released.tables == {name: rows for name, rows in page.tables.items() if name != "This version"}
    assert released.charts == page.charts
    assert [row[2] for row in released.tables["Input files"][1:]] == view(published, "inputs", 1)[
        "hash"
    ].to_list()


def test_wrong_calls_are_refused_and_write_nothing(example, tmp_path):
    other, out = tmp_path / "index.html", tmp_path / "report.html"
    other.write_text("<p>The ministry's home page")
    assert "not a trendlink report" in trendlink("report", example, "--out", other, status=1).err
    assert (
        "print it from a browser" in trendlink("report", example, "--out", tmp_path / "a.pdf", status=2).err
    )
    assert "main" in trendlink("report", example, "--out", out, "--analysis", "mian", status=1).err
    assert 'no version "7"' in trendlink("report", example, "--out", out, "--version", 7, status=1).err
    assert "trendlink update" in trendlink("report", tmp_path, "--out", out, status=1).err
    assert os.listdir(tmp_path) == ["index.html"]
    assert other.read_text() == "<p>The ministry's home page"
