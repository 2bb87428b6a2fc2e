"""Each branch of the sentences, on the example's views with other figures put in."""

import re

import pytest

from support.report import rendered, with_rows

MEAN = {"grouping": "all", "statistic": "mean"}
RECENT = {"from_cycle": "2020", "to_cycle": "2023"}
GAP = {"group_value": "boy", "versus": "girl", "statistic": "mean"}
ERRORS = "The change of the mean between each pair of cycles, and its errors"
UNKNOWN = dict.fromkeys(("linking_error", "total_error", "lower", "upper", "p_value", "truncated")) | {
    "reason": "no linking error is published for this figure between 2020 and 2023",
    "reason_code": "no_linking_error",
}
SUPPRESSED = dict.fromkeys(("n_persons", "estimate", "standard_error", "lower", "upper", "p_value")) | {
    "reason": "suppressed: fewer than 30 persons",
    "reason_code": "too_few_persons",
}


def with_gap(views, before, now, p_change):
    """Boys less girls, with a standard error of 5 in 2020 and in 2023."""
    for cycle, gap in (("2020", before), ("2023", now)):
        p_value = 0.001 if abs(gap) > 10 else 0.5
        views = with_rows(views, "estimates", GAP | {"cycle": cycle}, estimate=gap, p_value=p_value)
    return with_rows(views, "changes", GAP | RECENT, estimate=now - before, p_value=p_change)


@pytest.mark.parametrize(
    ("before", "now", "p_change", "said", "word"),
    [
        (-15, -40, 0.01, "“girl” and “boy” has widened since 2020", "widened"),
        (15, 40, 0.01, "“boy” and “girl” has widened since 2020", "widened"),
        (0, -40, 0.01, "“girl” and “boy” has widened since 2020", "widened"),
        (-40, -15, 0.01, "“girl” and “boy” has narrowed since 2020", "narrowed"),
        (-40, 0, 0.01, "has narrowed since 2020", "narrowed"),
        (-20, 20, 0.01, "“boy” and “girl” has changed sign since 2020", "changed sign"),
        (-30, 2, 0.01, "has shifted in favour of “boy” since 2020", "shifted"),
        (2, -30, 0.01, "has shifted in favour of “girl” since 2020", "shifted"),
        (-20, 20, 0.06, "“boy” and “girl” has not changed significantly since 2020 or 2017", ""),
        (-15, -40, None, "Whether the gap between “girl” and “boy” has changed since 2020 cannot be", ""),
    ],
)
def test_gap_widens_narrows_or_changes_sign_only_if_the_tests_say_so(
    example_views, before, now, p_change, said, word
):
    page = rendered(with_gap(example_views, before, now, p_change))
    assert said in page.text
    assert page.tables["Gaps between the means by sex"][1][4].partition(")")[2].strip() == word
    assert re.findall(r"widened|narrowed|changed sign\b|shifted", page.summary) == [word] * bool(word)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"estimate": 1, "p_value": 0.04}, "It rose by 1 point from 2020 to 2023."),
        ({"estimate": 0, "p_value": 0.04}, "the mean changed significantly, but by less than its rounding."),
        (
            {"estimate": 25, "p_value": 0.05},
            "It does not differ significantly from the mean of 2020 or 2017.",
        ),
        (
            UNKNOWN | {"estimate": -25},
            "It differs by 25 points from the mean of 2020, which cannot be tested.",
        ),
        (UNKNOWN | SUPPRESSED, "Its change since 2020 cannot be given."),
    ],
)
def test_mean_is_said_to_move_only_if_the_test_says_so(example_views, values, said):
    summary = rendered(with_rows(example_views, "changes", MEAN | RECENT, **values)).summary
    assert said in summary
    assert "It fell" not in summary


def test_unknown_linking_error_is_explained_and_gives_no_test(example_views):
    page = rendered(with_rows(example_views, "changes", RECENT, **UNKNOWN))
    assert "may be chance. No linking error is published for this figure" in page.summary
    assert not re.search(
        "fallen|risen|uncertain by about .* 2020|not changed significantly since 2020", page.summary
    )
    assert "No gap's change since 2020 can be tested." in page.text
    change, interval, sampling, linking, total, _ = page.tables[ERRORS][3][1:]
    assert [float(change.replace("−", "-")) < 0, float(sampling) > 0] == [True, True]
    assert {interval, linking, total} == {" no figure^a"}
    assert not any(text.endswith("*") for text in page.charts[0])


def test_truncated_linking_error_claims_nothing_about_the_items(example_views):
    assert "set to 0" not in rendered(example_views).text.lower()
    page = rendered(with_rows(example_views, "changes", MEAN | RECENT, truncated=True, linking_error=0))
    assert "A linking error was set to 0, so a change may be less certain than it looks." in page.summary
    assert page.tables[ERRORS][3][4] == "0.0^a"
    assert "does not show that the items are free of drift" in page.text


def test_suppressed_group_is_in_no_claim(example_views):
    views = example_views
    for where in ({"group_value": "south"}, {"versus": "south"}):
        views = with_rows(views, "estimates", where | {"cycle": "2023"}, **SUPPRESSED)
        views = with_rows(views, "changes", where | {"to_cycle": "2023"}, **UNKNOWN | SUPPRESSED)
    page = rendered(views)
    assert "“south”" in rendered(example_views).summary
    assert "south" not in page.summary
    assert "No gap that can be tested has changed significantly since 2020." in page.summary
    assert "Some figures are suppressed" in page.summary
    assert page.tables["Mean by region"][3][3:] == [" suppressed^a"] * 3
    head, *rows = page.saved("Mean by region")
    assert [rows[2][head.index(name)] for name in ("2023", "2023: note")] == [
        "",
        "Suppressed: fewer than 30 persons.",
    ]


def test_published_carried_and_computed_cycles_are_told_apart(example_views):
    views = with_rows(example_views, "estimates", {"cycle": "2017"}, source="published")
    views = with_rows(
        views, "estimates", MEAN | {"cycle": "2017"}, estimate=499.6, standard_error=5.1, step=0.1
    )
    page = rendered(with_rows(views, "estimates", {"cycle": "2020"}, source="carried"))
    assert (
        "The means of 2017 stand as they were published, apart from rounding. "
        "The means of 2020 stand as they were released, "
        "under the methods of that time."
    ) in page.summary
    rows = page.tables["Mean and standard deviation (SD) in each cycle"][1:]
    assert [row[1] for row in rows] == ["published", "carried forward", "computed"]
    # Each mean has its own digits, and no more.
    assert rows[0][3] == "499.6 (5.1)"
    assert re.fullmatch(r"\d{3} \(\d\.\d\)", rows[2][3])
    assert page.tables["Mean by sex"][0][1:4] == ["2017^a", "2020^b", "2023"]
    assert "b Carried forward from a release" in page.text


def test_methods_that_disagree_are_a_caution(example_views):
    assert "linking method" not in rendered(example_views).summary
    views = with_rows(example_views, "sensitivity", {"method": "Haebara chain", "cycle": "2023"}, change=9)
    lowest = -views["sensitivity"].filter(cycle="2023")["change"].min()
    assert f"the change from 2017 to 2023 lies between −{lowest:.0f} and +9 points" in rendered(views).summary


def test_accepted_finding_is_a_caution_and_stands_with_its_reason(example_views):
    decision = "accept: the school confirmed it"
    page = rendered(with_rows(example_views, "findings", {"item": "R23"}, severity="stop", decision=decision))
    assert "The review found 1 sign of a fault in the data" in page.summary
    assert page.tables["Findings with a decision"][1][-1] == "Accepted. The school confirmed it."


def test_latest_cycle_that_is_a_bridge_is_no_change(example_views):
    where = {"subject": "cycle 2023", "setting": "weight"}
    page = rendered(with_rows(example_views, "settings", where, setting="equivalent_to", value='"2020"'))
    assert "The mean in 2020 was" in page.summary
    assert "2023 is a bridge: another sample of the population of 2020." in page.summary
    assert page.tables["Mean by sex"][0][1:] == ["2017", "2020", "2023 (bridge)", "Change since 2017"]
