"""The manual's commands and code run, and its reference pages are whole."""

import re

import pytest

from support import ROOT
from support.docs import PAGES, blocks, run_page
from support.views_page import views_page
from support.warehouse import view
from trendlink.flows.cli import parsers

GUIDE = ROOT / "docs" / "operations.md"


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != GUIDE], ids=name_of)
def test_page_runs(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.long
def test_operators_guide_leads_from_the_first_cycle_to_a_restored_revision(tmp_path):
    printed, study = run_page(GUIDE, tmp_path), tmp_path / "reading"
    assert view(study, "trend", 1)["cycle"].to_list() == ["2017"]
    assert view(study, "versions", 2)["prefect_run"][0]
    assert view(study, "releases")["version", "name"].rows() == [(2, "report-2023")]
    assert view(study, "versions", 3)["revision_reason"][0]
    assert "that are released as report-2023" in printed
    assert "changed the key or codes of item R33 in 2023" in printed
    assert "Version 2 is verified" in printed


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_views_page_is_current():
    assert (ROOT / "docs" / "views.md").read_text() == views_page(), "run: python tests/support/views_page.py"


@pytest.mark.parametrize("command", parsers()[1])
def test_commands_page_has_every_option(command):
    page = (ROOT / "docs" / "commands.md").read_text()
    shared = page.split("\n## ")[0]
    (section,) = re.findall(rf"(?ms)^## {command}$.*?(?=^## |\Z)", page)
    options = set(re.findall(r"--[a-z-]+", parsers()[1][command].format_usage()))
    assert options - set(re.findall(r"--[a-z-]+", shared + section)) == set()
