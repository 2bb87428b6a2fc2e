"""The example's report, against the views that it is made from."""

import os
import shutil

import polars as pl
import pytest

from support.report import report, shown
from support.warehouse import change_key, trendlink, update, view

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TREND = "Mean and standard deviation (SD) in each cycle"


@pytest.fixture(scope="module")
def page(example, tmp_path_factory):
    return report(example, tmp_path_factory.mktemp("report") / "new" / "report.html")


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_browser_shows_the_figures_without_an_error_or_a_request(example, page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        tab, requests, complaints = browser.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.goto(page.path.as_uri())
        table = tab.get_by_role("table", name=TREND)
        for cycle, mean, sd in view(example, "trend")["cycle", "mean", "sd"].rows():
            cells = table.get_by_role("row", name=cycle).last.inner_text().split()
            assert {cycle, shown(mean, 0), shown(sd, 0)} <= set(cells)
        for width in (1366, 360):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            sizes = tab.locator("svg").evaluate_all("all => all.map(svg => svg.getBoundingClientRect())")
            assert len(sizes) == len(page.charts) > 10
            assert all(size["width"] > 300 and size["height"] > 100 for size in sizes)
        assert tab.pdf().startswith(b"%PDF")
        browser.close()
    assert (requests, complaints) == ([page.path.as_uri()], [])


def test_page_is_whole_in_itself(page):
    ids = [own["id"] for _, own in page.elements if "id" in own]
    targets = [own["href"] for _, own in page.elements if "href" in own]
    targets += [own["clip-path"][4:-1] for _, own in page.elements if "clip-path" in own]
    assert len(ids) == len(set(ids))
    assert set(targets) <= {f"#{name}" for name in ids}
    assert not {"script", "link", "img", "image", "iframe"} & {tag for tag, _ in page.elements}
    assert "default-src 'none'" in page.source
    assert "S2017-" not in page.source


def test_sentences_and_errors_are_those_of_the_view(example, page):
    changes = view(example, "changes").filter(grouping="all", statistic="mean").rows(named=True)
    rows = page.tables["The change of the mean between each pair of cycles, and its errors"][1:]
    assert {row["p_value"] < 0.05 for row in changes} == {True, False}
    for row, cells in zip(changes, rows, strict=True):
        span, clear = f"{row['from_cycle']} to {row['to_cycle']}", row["lower"] * row["upper"] > 0
        interval = f"{shown(row['lower'], 0, '+')} to {shown(row['upper'], 0, '+')}"
        change = shown(row["estimate"], 0, "+")
        errors = [shown(row[f"{kind}_error"]) for kind in ("standard", "linking", "total")]
        assert cells[:6] == [span, change + "*" * clear, interval, *errors]
        moved = f"{'rose' if row['estimate'] > 0 else 'fell'} by {change[1:]}"
        claim = f"the mean {moved} points, which is" if clear else f"the change of {change} points is not"
        assert f"From {span} {claim} distinguishable from zero (95% interval {interval})." in page.text


@pytest.mark.parametrize(
    ("caption", "name", "factor", "figure"),
    [
        ("Mean by sex", "girl", 1, ("girl", None, "mean")),
        ("Gaps between the means by sex", "boy minus girl", 1, ("boy", "girl", "mean")),
        ("Percentiles of the population", "90th", 1, ("all", None, "p90")),
        (
            "Per cent at each level, with changes in percentage points",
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


def test_gap_is_told_in_the_right_direction(page):
    assert "the mean for girl was" in page.text


def test_summary_says_how_far_the_methods_lie_apart(example, page):
    changes = view(example, "sensitivity").filter(cycle="2023")["change"]
    error = view(example, "trend")["linking_error"][-1]
    width = shown(round(changes.max()) - round(changes.min()), 0)
    spread = f"up to {width} points apart, where the linking error is {shown(error)}"
    assert spread in page.text.partition("How to read this report")[0]
    rows = page.tables["The mean's change from 2017 under each method"][2:]
    assert [row[2].split()[0] for row in rows] == [shown(change, 0, "+") for change in changes]


def test_link_names_its_items_and_the_testlet_that_matters_most(example, page):
    linked = view(example, "item_parameters").pivot("cycle", index="item", values="linked_b")
    common = linked["item", "2020", "2023"].drop_nulls().rows()
    rows = page.tables["The common items of 2023"][1:]
    # An item of 750 persons is published in steps of 0.05.
    rounded = [(item, *(shown(round(20 * b) / 20, 2) for b in both)) for item, *both in common]
    assert [(row[0], row[2], row[3]) for row in rows] == rounded
    (chart,) = (texts for texts in page.charts if "Difficulty in 2023" in texts)
    assert {item for item, *_ in common} <= set(chart)
    shifts = view(example, "unit_influence").with_columns(pl.col("mean_shift").round())
    most = shifts.row(shifts["mean_shift"].abs().arg_max(), named=True)
    way = "higher" if most["mean_shift"] > 0 else "lower"
    assert (
        f"Without testlet {most['unit']} in the link, the mean of {most['cycle']} would be "
        f"{shown(abs(most['mean_shift']), 0)} points {way}."
    ) in page.text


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
