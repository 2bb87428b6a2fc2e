"""Releases: versions that were published to the world, whose figures no update may move unnoticed."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trendlink.flows.audit.figures import PLACE, counts_by_view, described, moved, published_figures
from trendlink.flows.warehouse.files import now
from trendlink.flows.warehouse.results import Results, append, open_results, publishing
from trendlink.flows.warehouse.store import writing
from trendlink.schemas.problems import Problem, Refusal, some

TOLERANCE = 0.001  # of the scale's SD, or of a share
MOST_LISTED = 20
_REVISE = 'Undo the change or, to publish a revision, update with --revise "the reason".'


@dataclass(frozen=True)
class Release:
    name: str
    version: int

    def __str__(self) -> str:
        return f'Version {self.version} is released as "{self.name}".'


def release_newest(warehouse: Path, name: str) -> Release:
    if not name.strip():
        raise Refusal(Problem(rule="the release has no name", fix='Give one, such as "report 2023".'))
    if name.isdecimal():
        fix = f'Add a word, as in "report {name}".'
        raise Refusal(Problem(rule=f'the name "{name}" could be taken for a version\'s number', fix=fix))
    with open_results(warehouse):
        pass  # It refuses a warehouse without a version before anything is created.
    with (
        writing(warehouse) as store,
        store.scratch() as scratch,
        publishing(warehouse, scratch) as draft,
    ):
        results = Results(draft, 0).at(None)
        if len(taken := results.view("releases").filter(name=name)):
            rule = f'version {taken["version"][0]} is released as "{name}" already'
            raise Refusal(Problem(rule=rule, fix="A release never changes. Choose another name."))
        row = {"version": results.version, "name": name, "released_at": now()}
        append(draft, {"releases": pl.DataFrame([row])})
    return Release(name, results.version)


def require_releases_kept(new: Results) -> None:
    """Refuse a version that moves a released figure from its value at the last release or revision."""
    releases = new.view("releases")
    if releases.is_empty():
        return
    revisions = new.query("SELECT version FROM stored.versions WHERE revision_reason IS NOT NULL")
    accepted = new.at(max([*releases["version"], *revisions["version"]]))
    frozen = published_figures(accepted)
    if accepted.version not in releases["version"]:
        released = pl.concat(published_figures(new.at(version)) for version in set(releases["version"]))
        frozen = frozen.join(released, on=PLACE, how="semi", nulls_equal=True, maintain_order="left")
    was, headline = (
        results.view("analyses").filter("is_headline")["analysis"][0] for results in (accepted, new)
    )
    if headline != was:
        rule = f'the headline would be the analysis "{headline}", and that of the release is "{was}"'
        raise Refusal(Problem(rule=rule, fix=_REVISE))
    changed = moved(frozen, published_figures(new), TOLERANCE)
    lines = [described(row) for row in changed.head(MOST_LISTED).rows(named=True)]
    if len(changed) > MOST_LISTED:
        lines.append(f"In all: {counts_by_view(changed)}.")
    if lines:
        rule = f"the update would move figures that are released as {some(releases['name'])}"
        raise MovedFigures(Problem(rule=rule, fix=_REVISE), lines)


class MovedFigures(Refusal):
    """A refusal with its list of figures, which are not released and so stay out of logs."""

    def __init__(self, problem: Problem, lines: list[str]) -> None:
        super().__init__(problem)
        self.args, self.listing = (problem, lines), "".join(f"\n  {line}" for line in lines)

    def __str__(self) -> str:
        return super().__str__() + self.listing
