"""The report on jurisdictions, and every kind of report in a browser."""

import shutil

import polars as pl
import pytest

from support.report import rendered, shown, views_of, with_rows
from support.warehouse import trendlink, view

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
STATES = ["North", "East", "South", "West"]
MEAN = {"domain": "math", "grouping": "all", "statistic": "mean"}
# The texts that leave their chart, or run into each other.
MISPLACED = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
  const box = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
  const boxes = texts.map(text => text.getBoundingClientRect());
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1.5
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
  const leaves = a => a.left < box.left - 1 || a.right > box.right + 1 || a.top < box.top - 1
    || a.bottom > box.bottom + 1;
  return texts.filter((_, k) => leaves(boxes[k]) || boxes.slice(k + 1).some(other => meet(boxes[k], other)))
    .map(text => text.textContent);
})"""


@pytest.fixture(scope="module")
def views(programme):
    return views_of(programme)


@pytest.fixture(scope="module")
def eighty(views):
    """Each of the four jurisdictions twenty times, under long names."""
    copies = pl.DataFrame({"copy": [f" Province of the Federation {k}" for k in range(20)]})

    def copied(rows, column):
        is_member = pl.col(column).is_in(STATES)
        more = rows.filter(is_member).join(copies, how="cross").with_columns(pl.col(column) + pl.col("copy"))
        return pl.concat([more.drop("copy"), rows.filter(~is_member.fill_null(False))])

    many = {
        name: copied(rows, "jurisdiction") for name, rows in views.items() if "jurisdiction" in rows.columns
    }
    return views | many | {"comparisons": copied(many["comparisons"], "versus")}


def test_ranking_and_comparisons_are_those_of_the_views(programme, views):
    page = rendered(views)
    means = view(programme, "estimates").filter(**MEAN, cycle="2023").sort("estimate", descending=True)
    (chart,) = [texts for texts in page.charts if "Mean in 2023" in texts][:1]
    assert [text for text in chart if text in STATES] == [
        name for name in means["jurisdiction"] if name in STATES
    ]
    compared = view(programme, "comparisons").filter(
        pl.col("from_cycle").is_null(), domain="math", cycle="2023"
    )
    rows = page.tables["How the jurisdictions compare in 2023"][1:]
    assert [row[0] for row in rows] == [name for name in means["jurisdiction"] if name != "Average"]
    for name, _, ranks, from_average, alike in rows:
        own = compared.filter(jurisdiction=name)
        assert {*filter(None, alike.split(", "))} == {
            *own.filter(pl.col("p_holm") >= 0.05, ~pl.col("versus_average"))["versus"]
        }
        assert {int(rank) for rank in ranks.split("–")} == {own["best_rank"][0], own["worst_rank"][0]}
        difference, p_value = own.filter("versus_average")["estimate", "p_value"].row(0)
        assert from_average.split()[0] == shown(difference, 0, "+") + "*" * (p_value < 0.05)
    assert "Since 2019 the mean has risen in East and fallen in North." in page.summary
    assert "“boys” was above that of “girls” in 4 jurisdictions" in page.summary  # and their average
    assert (
        "The means of 2011, 2015 and 2019 stand as they were published, apart from rounding." in page.summary
    )


def test_one_jurisdiction_stands_against_the_average(programme, views, tmp_path):
    page = rendered(views, jurisdiction="South")
    own = view(programme, "comparisons").filter(
        domain="math", jurisdiction="South", versus="Average", cycle="2023"
    )
    difference = own.filter(pl.col("from_cycle").is_null())["estimate"].item()
    assert f"In 2023 it was {-difference:.0f} points below “Average”." in page.summary
    assert "Its rank among 4 jurisdictions was 4." in page.summary
    assert {"South", "Average"} <= set(page.charts[0])
    assert page.tables["The other jurisdictions against South in 2023"][1][:2] == [
        "Significantly higher",
        "3",
    ]
    assert [row[0] for row in page.tables["The mean on each subscale"][1:]] == [
        "Math: geometry",
        "Math: number",
    ]
    assert page.tables["Findings with a decision"][1][-1].endswith("printed in a practice book in 2022.")
    slope = (
        view(programme, "answers").filter(jurisdiction="South", term="ses", cycle="2023")["estimate"].item()
    )
    (row,) = (row for row in page.tables["The answer to social gradient"] if row[0] == "South · ses")
    assert row[2].startswith(f"{slope:.0f}*")
    words = "report", programme, "--out", tmp_path / "a.html", "--jurisdiction", "Sout"
    assert "South" in trendlink(*words, status=1).err


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("sex[T.2]", "sex: boys"),
        ("C(sex, '2')[T.1]:ses", "sex: girls × ses"),
        ("books[T.3]", "books 3"),
        ("share_below_poverty", "share_below_poverty"),
    ],
)
def test_term_of_a_regression_is_named_by_its_labels(views, term, name):
    slope = views["answers"].filter(jurisdiction="South", term="ses", cycle="2023")["estimate"].item()
    page = rendered(with_rows(views, "answers", {"term": "ses"}, term=term), jurisdiction="South")
    rows = {row[0]: row for row in page.tables["The answer to social gradient"]}
    assert rows[f"South · {name}"][2].startswith(f"{slope:.0f}*")


def test_jurisdiction_that_has_left_is_marked_against_its_own_last_mean(views):
    blank = dict.fromkeys(("estimate", "lower", "upper", "p_value"))
    views = with_rows(views, "estimates", {"jurisdiction": "East", "cycle": "2023"}, **blank)
    views = with_rows(views, "changes", {"jurisdiction": "East", "to_cycle": "2023"}, **blank)
    views = with_rows(views, "changes", {"jurisdiction": "East", "to_cycle": "2019"}, p_value=0.01)
    chart = next(texts for texts in rendered(views).charts if "East" in texts and "North" not in texts)
    assert any(text.endswith("*") for text in chart)


def test_a_computed_mean_among_published_ones_is_not_called_published(views):
    views = with_rows(views, "estimates", {"jurisdiction": "East", "cycle": "2019"}, source="computed")
    assert "Some means of 2011, 2015 and 2019 stand as they were published" in rendered(views).summary


def test_suppressed_jurisdiction_is_neither_ranked_nor_counted(views):
    hidden = dict.fromkeys(("estimate", "lower", "upper", "p_value")) | {"reason_code": "too_few_persons"}
    hidden["reason"] = "suppressed: fewer than 30 persons"
    views = with_rows(views, "estimates", {"jurisdiction": "East", "cycle": "2023"}, **hidden)
    views = with_rows(views, "changes", {"jurisdiction": "East", "to_cycle": "2023"}, **hidden)
    others = views["comparisons"].filter(pl.col("jurisdiction") != "East", pl.col("versus") != "East")
    page = rendered(views | {"comparisons": others})
    assert "East" not in page.summary
    assert "East" not in str(page.tables["How the jurisdictions compare in 2023"])
    assert any({"East", "suppressed"} <= set(texts) for texts in page.charts)
    assert "The mean of 2023 is not shown." in rendered(views, jurisdiction="East").summary


def test_eighty_jurisdictions_are_all_shown_in_a_small_file(eighty):
    page = rendered(eighty)
    assert len(page.tables["How the jurisdictions compare in 2023"]) == 1 + 80
    assert sum("2011" in texts and "Province" in " ".join(texts) for texts in page.charts) == 80
    assert "risen in 20 jurisdictions and fallen in 20 jurisdictions" in page.summary
    assert len(page.source.encode()) < 1_500_000


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_browser_shows_whole_labels_on_any_screen_and_saves_by_keyboard(
    example_views, views, eighty, tmp_path
):
    from playwright.sync_api import sync_playwright

    wordy = with_rows(
        example_views, "estimates", {"group_value": "north"}, group_label="WIDE-" * 12 + "東京" * 9
    )
    pages = [rendered(eighty), rendered(views, jurisdiction="South"), rendered(wordy)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        tab, requests, complaints = browser.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        path = tmp_path / "report.html"
        for page in pages:
            path.write_text(page.source, encoding="utf-8")
            tab.set_viewport_size({"width": 1366, "height": 700})
            tab.goto(path.as_uri())
            assert tab.evaluate("document.getElementById('s1').getBoundingClientRect().bottom") <= 700
            tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            # A phone, and the width of print on A4.
            for media, width in (("screen", 360), ("print", 680)):
                tab.emulate_media(media=media)
                tab.set_viewport_size({"width": width, "height": 700})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
            tab.emulate_media(media="screen")
            assert tab.evaluate(MISPLACED) == []
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")  # skips the contents
        tab.keyboard.press("Tab")
        with tab.expect_download() as download:
            tab.keyboard.press("Enter")
        assert download.value.suggested_filename == "the-mean-in-each-cycle.svg"
        assert download.value.path().read_text("utf-8") == page.files["Save as SVG: The mean in each cycle"]
        browser.close()
    assert ({url for url in requests if not url.startswith("data:")}, complaints) == ({path.as_uri()}, [])
