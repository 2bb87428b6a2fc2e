"""The methods paragraph and the link's part, under every kind of analysis."""

import re

import pytest

from support.report import publish, report, views_of
from support.warehouse import view
from trendlink.flows.report.language import Language, writing_in
from trendlink.flows.report.methods import paragraph
from trendlink.flows.report.references import references
from trendlink.flows.report.scope import Scope

# For each analysis: its keys, what the paragraph must say, and what it must not.
ANALYSES = {
    "plain": (
        {},
        [
            "separately",
            "bisquare",
            "the jackknife over the common items",
            "removed no item",
            "below 0.3",
        ],
        ["robust", "stretch", "Rasch"],
    ),
    "rasch": (
        {"model": "1pl", "link": "ms", "errors": "ajk"},
        ["Rasch", "mean-sigma", "did not stretch", "one-step"],
        ["two-parameter"],
    ),
    "guess": (
        {"model": "3pl", "link": "sl", "errors": "sandwich_osw"},
        ["beta(5, 17)", "Stocking-Lord", "sandwich estimator over the common"],
        ["jackknife"],
    ),
    "robust": (
        {"approach": "joint", "pow": 0.5, "n_draws": 50},
        ["all at once", "Haberman", "power 0.5", "bootstrap"],
        ["chain"],
    ),
    "none": (
        {"link": "mgm", "errors": "none"},
        ["mean-geometric-mean", "No linking error"],
        ["t distribution"],
    ),
    "zero": ({"link": "mm", "pow": 0, "n_draws": 50}, ["L0 loss of the ratio type"], ["power"]),
    "mad": ({"loss": "mad", "n_draws": 50}, ["2.7 scaled median absolute deviations"], ["L0"]),
    "purify": (
        {"dif": "purify", "exclude": ["A02"]},
        ["exceeded 0.05 and was significant at the level 0.01", "exclude", "To allow for the selection"],
        ["removed no item"],
    ),
    "wald": (
        {"dif": "purify", "dif_method": "wald", "alpha_adjust": "bonferroni", "approach": "joint_restricted"},
        ["Wald", "Bonferroni", "without revising"],
        ["RMSD"],
    ),
    "robust_z": (
        {"dif": "purify", "cutoff_type": "data_driven", "procedure": "one_step"},
        ["robust z beyond 2.7", "in one step"],
        ["bias-corrected"],
    ),
    "concurrent": (
        {"calibration": "concurrent", "free_items": ["A01"]},
        ["concurrently", "name as free"],
        ["separately", "linked"],
    ),
    "fixed": (
        {"calibration": "fixed"},
        ["(Kim, 2006) at their values from earlier cycles"],
        ["bank", "chain"],
    ),
    "bank": ({"calibration": "fixed", "bank": "bank.csv"}, ["item bank"], ["chain"]),
    "slopes": (
        {"calibration": "common_slopes", "link": "mm"},
        ["common slopes", "in a chain", "mean-mean"],
        ["separately"],
    ),
    "penalised": ({"calibration": "regularized"}, ["smooth Bayesian information criterion"], ["separately"]),
    "irtlink": (
        {"conventions": "irtlink"},
        ["conventions of irtlink", "Haberman", "n/(n − 1)"],
        ["slope below"],
    ),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyses")
    (folder / "bank.csv").write_text("item,a,b\nA03,1.2,-0.5\nA04,1.0,0.0\nA05,1.1,0.5\n")
    settings = {
        "analyses": {name: keys for name, (keys, *_) in ANALYSES.items()},
        "population": {"plausible_values": 2},
    }
    return publish(folder, ["a", "b", "c"], n=800, shifts={"A07": [0, 1.5, 1.5]}, settings=settings)


@pytest.fixture(scope="module")
def views(study):
    return views_of(study)


@pytest.mark.parametrize("name", ANALYSES)
def test_paragraph_says_what_was_done(views, name):
    _, said, unsaid = ANALYSES[name]
    with writing_in(Language()):
        text = paragraph(Scope(views, name, "all"))
    assert [
        words for words in [*said, "2 plausible values", "without sampling weights"] if words not in text
    ] == []
    assert [words for words in [*unsaid, "None", "reporting groups"] if words in text] == []
    assert len(references([text])) == len(set(re.findall(r"\([^()]+, \d{4}\)", text)))


@pytest.mark.slow
def test_chosen_analysis_is_shown_in_full_with_the_items_that_left(study, tmp_path):
    page = report(study, tmp_path / "report.html", "--analysis", "purify")
    assert "Analysis purify, which is not the study's headline analysis" in page.text
    methods = [row[0] for row in page.tables["The difference of each mean from that of a, by method"]]
    assert {f"Analysis {name}" for name in ANALYSES if name != "purify"} < set(methods)
    # The item drifts in the first step alone, and links the second.
    assert page.tables["Items that left the link, and why"][1:] == [
        ["A02", "a, b, c", "Listed in exclude."],
        ["A07", "a, b", "Flagged for drift."],
    ]
    left_out = [
        [row[0] for row in page.tables[f"The parameters of the common items of {c}"] if row[-1] == "no"]
        for c in "bc"
    ]
    assert left_out == [["A02", "A07"], ["A02"]]
    value = view(study, "item_drift").filter(analysis="purify", cycle="b", item="A07")["value"][-1]
    assert page.tables["The drift of each item in b"][1] == [
        "A07",
        f"{value:.2f}",
        "0.05",
        "yes",
    ]
