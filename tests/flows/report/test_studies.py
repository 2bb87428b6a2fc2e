"""Reports of studies that are not like the example."""

import re
from itertools import pairwise
from xml.etree import ElementTree

import polars as pl
import pytest

from support.report import publish, report, shown
from support.warehouse import trendlink, view

SHAPES = {f"{{http://www.w3.org/2000/svg}}{tag}" for tag in ("svg", "rect", "g", "path", "text")}
SCALE = {"scale": {"mean": 500, "sd": 100, "levels": [400, 500, 600]}}
TREND = "Mean and standard deviation (SD) in each cycle"


def reported(folder, *arguments, **keywords):
    return report(publish(folder, *arguments, **keywords), folder / "report.html")


@pytest.mark.slow
def test_one_cycle_without_groups_or_a_scale(tmp_path):
    page = reported(tmp_path, ["2020"])
    assert "The mean in 2020 was 0.00 points, which is set by the scale." in page.text
    assert "no earlier cycle to compare it with" in page.text
    assert not re.search("linking error|Groups by|Technical notes|Proficiency levels", page.text)
    assert len(page.tables["Percentiles of the population"]) == 1 + 5


@pytest.mark.slow
def test_command_says_how_to_get_labels_and_answers(tmp_path):
    publish(tmp_path, ["2020"], groups=[1, 2], settings={"answers": {"spread": {"question": "score"}}})
    printed = trendlink("report", tmp_path, "--out", tmp_path / "report.html").err
    assert "The groups of place have numbers and no labels" in printed
    assert "leaves out the answers to spread" in printed
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("place 1" in page, "Further questions" in page) == (True, False)


@pytest.mark.slow
def test_domain_that_a_cycle_lacks(tmp_path):
    domain = pl.when(pl.col("item") > "A05").then(pl.lit("science")).otherwise(pl.lit("math"))

    def without_science(cycle, table):
        return table.drop(table.columns[5:10]) if cycle == "b" else table

    page = reported(tmp_path, ["a", "b"], n=800, domain=domain, edit=without_science)
    head, math, science = page.tables["The mean on each scale"]
    assert head == ["Scale", "a", "b", "Change since a"]
    assert math[2].startswith(shown(view(tmp_path, "trend").filter(cycle="b")["mean"].item(), 2))
    assert science[2:] == ["–"] * 2
    assert "Science: The mean in a was" in page.summary
    assert page.text.count("The items of the link") == 1


@pytest.mark.slow
def test_users_text_stays_text(tmp_path):
    name, cycles = "</title><img src=x> {{ 7 * 7 }}", ["_$a$", '<b>"&amp;']
    groups = ["_hidden", "$x^2$ <script>", "東京 \\$ \\frac{"]
    page = reported(
        tmp_path, cycles, groups=groups, rename=lambda item: f"_${item}$<i>", settings={"name": name}
    )
    assert not {"img", "script", "i"} & {tag for tag, _ in page.elements}
    assert page.text.count(name) >= 2
    assert page.tables["Mean by place"][0][1:3] == cycles
    assert {row[0] for row in page.tables["Mean by place"][1:]} == set(groups)
    assert any({*groups, *cycles} <= set(texts) for texts in page.charts)
    items = set(view(tmp_path, "item_parameters")["item"])
    assert sum(items <= set(texts) for texts in page.charts) == 2  # influence and drift
    for label, file in page.files.items():
        assert "SVG" not in label or {each.tag for each in ElementTree.fromstring(file).iter()} <= SHAPES


@pytest.mark.slow
def test_suppressed_cycle_shows_its_reason_and_no_figure(tmp_path):
    settings = SCALE | {"population": {"min_persons": 150}}
    page = reported(tmp_path, ["a", "c"], settings=settings, edit=lambda c, t: t.head(143) if c == "c" else t)
    assert [cell.strip() for cell in page.tables[TREND][2]] == ["c", *["suppressed^a"] * 3, "", ""]
    assert "The mean of c is not shown. Suppressed: fewer than 150 persons." in page.summary
    assert not re.search("rose|fell|significant", page.summary)
    assert "a Suppressed: fewer than 150 persons." in page.text
    assert not any(cell == "143" for rows in page.tables.values() for row in rows for cell in row)


@pytest.mark.slow
def test_link_on_one_item_is_not_tested_and_a_later_reference_is_followed(tmp_path):
    def nearly_new(cycle, table):
        return table.rename({item: f"{item}z" for item in table.columns[1:10]}) if cycle == "c" else table

    page = reported(tmp_path, ["a", "b", "c"], edit=nearly_new, settings={"scale": {"reference": "b"}})
    trend = view(tmp_path, "trend")
    apart = shown(abs(trend["change"][2]), 2)
    assert f"It differs by {apart} points from the mean of b, which cannot be tested." in page.summary
    assert trend["reason"][2][1:] in page.summary
    assert page.tables[TREND][2][4:] == [f"{shown(trend['change'][2], 2, '+')}^a", " no figure^a"]
    assert page.tables["The difference of each mean from that of b, by method"][1][1] == shown(
        trend["change"][0], 2, "+"
    )


@pytest.mark.long
def test_sixty_groups_in_eight_cycles(tmp_path):
    cycles, groups = [str(2000 + 3 * k) for k in range(8)], [f"D{k}" for k in range(59)] * 4 + ["Tiny"]
    page = reported(
        tmp_path,
        cycles,
        n=2400,
        groups=groups,
        edit=lambda cycle, table: table.filter(pl.col("place") != "D7") if cycle == "2003" else table,
        settings=SCALE | {"population": {"plausible_values": 2}, "analyses": {"main": {"model": "1pl"}}},
    )
    rows = {row[0]: row[1:] for row in page.tables["Mean by place"][1:]}
    assert len(rows) == 60
    assert all("suppressed" in cell for cell in rows["Tiny"])
    assert "no figure" in rows["D7"][1]
    assert 'Group "D7" is absent in cycle 2003.' in page.text
    assert any(set(groups) <= {*left, *right} for left, right in pairwise(page.charts))
    # The groups were dealt at random, so a gap that seems to have changed is not singled out.
    assert "chance alone" in page.summary
    assert "The gap between" not in page.text

    assert "1,770 gaps" in page.text
    gaps = view(tmp_path, "estimates").filter(cycle="2021").drop_nulls("p_value")
    standings = page.tables["How each group compares with the others in 2021"][1:]
    above, same, below = (sum(int(row[k]) for row in standings if row[k].isdigit()) for k in (2, 3, 4))
    assert above == below == (gaps["p_value"] < 0.05).sum() > 0
    assert above + same + below == 2 * len(gaps)
    assert int(standings[0][2]) > int(standings[0][4]) == 0
    assert len(page.source) < 1_500_000
