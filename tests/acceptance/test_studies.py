"""`update` on the six third-party studies, against the results of other software."""

import json
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest

from support import SHARED_DATA, needs_shared_data
from support.inputs import with_omissions_as_zeros
from support.warehouse import finished, own_prefect, started, update
from trendlink.flows.warehouse.results import open_results

pytestmark = [needs_shared_data, pytest.mark.long]

MM, MGM = "mean_mean_chain", "mean_geometric_mean_chain"
PISA = [
    ("pisa-tur", analysis, domain, f"{domain}_{model}", link)
    for analysis, model, link in (("as_expected", "gpcm", MGM), ("rasch", "pcm", MM))
    for domain in ("reading", "math", "science")
]
CASES = [
    *PISA,
    ("eat-trends", "main", "reading", "reading_rasch", MM),
    ("eat-trends", "main", "listening", "listening_rasch", MM),
    ("datadif", "main", None, "two_pl", MGM),
    ("kb36", "main", None, "two_pl", MGM),
    ("timss-nzl", "main", None, "pcm", MM),
    ("timss-tur-mode", "main", None, "gpcm", MGM),
]


def name_of(case):
    return "-".join(filter(None, case[:3]))


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    @cache
    def warehouse(study):
        folder = tmp_path_factory.mktemp(study) / "warehouse"
        words = with_omissions_as_zeros(SHARED_DATA / study, folder.parent / "study"), "--warehouse", folder
        if study == "pisa-tur":
            ran = finished(started("update", *words, env=own_prefect(folder.parent / "prefect")))
            assert ran.status == 0, ran.err
        else:
            update(*words)
        return folder

    def read(study, name):
        with open_results(warehouse(study)) as results:
            return results.view(name)

    return read


class Case:
    """An analysis of a domain beside what is expected of it, both in SDs of the first cycle."""

    def __init__(self, views, study, analysis, domain, name, link):
        self.views, self.study, self.analysis = views, study, analysis
        self.domain = domain or views(study, "scales")["domain"].item()
        self.expected = json.loads((SHARED_DATA / study / "expected.json").read_text())["analyses"][name]
        self.cycles, self.link = self.expected["cycles"], self.expected["links"][link]
        self.logits = self.expected["calibration"][self.cycles[0]]["latent_sd"]
        self.origin, self.points = views(study, "scales").filter(domain=self.domain)["mean", "sd"].row(0)

    def view(self, name):
        return self.views(self.study, name).filter(analysis=self.analysis, domain=self.domain)

    def by_pair(self, column):
        rows = self.view("linking_errors").filter(statistic="mean")["from_cycle", "to_cycle", column].rows()
        return {f"{later} minus {earlier}": value / self.points for earlier, later, value in rows}


@pytest.fixture
def case(request, views):
    return Case(views, *request.param)


def test_pisa_runs_as_a_flow_and_publishes_three_domains(views):
    assert views("pisa-tur", "versions")["prefect_run"][0]
    trend = views("pisa-tur", "trend").filter("is_headline")
    assert trend["domain", "cycle"].rows() == [
        (domain, cycle) for domain in ("math", "reading", "science") for cycle in ("2009", "2012", "2015")
    ]
    assert trend["total_error"].null_count() == 0


@pytest.mark.parametrize("domain", ["reading", "science"])
def test_pisas_default_trend_is_within_two_total_errors_of_the_official_one(views, domain):
    expected = json.loads((SHARED_DATA / "pisa-tur" / "expected.json").read_text())
    official = expected["official_from_plausible_values"][domain]
    trend = views("pisa-tur", "trend").filter("is_headline", domain=domain)
    assert trend.height == 3
    for cycle, change, error in trend["cycle", "change", "total_error"][1:].rows():
        assert error < 15  # so that a wide interval cannot pass
        assert (
            abs(change - (official[cycle]["mean"]["estimate"] - official["2009"]["mean"]["estimate"]))
            < 2 * error
        )


@pytest.mark.parametrize("case", CASES, ids=name_of, indirect=True)
def test_means_and_sds(case):
    trend = case.view("trend")
    assert trend["cycle", "n_persons"].rows() == [
        (cycle, case.expected["calibration"][cycle]["n_students"]) for cycle in case.cycles
    ]
    for ours, theirs in ((trend["mean"] - case.origin, "mu"), (trend["sd"], "sigma")):
        expected = [case.link[theirs][cycle] / case.logits for cycle in case.cycles]
        assert (ours / case.points).to_list() == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("case", CASES, ids=name_of, indirect=True)
def test_raw_linking_errors(case):
    listed = case.link.get("linking_error_testlet", case.link["linking_error_item"])
    items = case.view("item_parameters").filter("in_link")
    own = {cycle: set(items.filter(cycle=cycle)["item", "unit"].rows()) for cycle in case.cycles}
    units = [len({unit for _, unit in own[earlier] & own[later]}) for earlier, later in pairwise(case.cycles)]
    found, n = case.by_pair("raw"), listed["n_units"]
    for s, t in combinations(range(len(case.cycles)), 2):
        # The file's jackknife factor counts the units of the whole chain, and ours those of each step.
        factors = [np.sqrt((m - 1) / m * n / (n - 1)) for m in units[s:t]]
        pair = f"{case.cycles[t]} minus {case.cycles[s]}"
        ratio = found[pair] / (listed["mu_difference"][pair] / case.logits)
        assert 0.96 * min(factors) <= ratio <= 1.04 * max(factors), pair


@pytest.mark.parametrize("case", [PISA[0], *PISA[3:]], ids=name_of, indirect=True)
def test_sampling_errors_of_changes_under_recalibration(case):
    listed = case.link["standard_error_brr_recalibrated"]["mu_difference"]
    expected = {pair: error / case.logits for pair, error in listed.items()}
    assert case.by_pair("standard_error") == pytest.approx(expected, rel=0.03)


def test_a_weak_item_leaves_the_link_with_its_reason(views):
    weak = views("pisa-tur", "item_parameters").filter("is_headline", pl.col("a") < 0.3)
    assert weak["b"].abs().max() > 20  # logits, which would wreck a link
    assert not weak["in_link"].any()
    assert weak["excluded_because"].str.contains("slope").all(ignore_nulls=False)
