"""Two versions side by side: what differs in their inputs, and which figures moved."""

from dataclasses import asdict, dataclass, fields

import polars as pl

from trendlink.flows.audit.causes import Cause, causes
from trendlink.flows.audit.figures import PLACE, moved, published_figures
from trendlink.flows.warehouse.results import Results, select_rows
from trendlink.schemas.problems import Problem, Refusal

NOISE = 1e-8  # of the scale's SD: a smaller difference is rounding


@dataclass(frozen=True, eq=False)
class VersionDiff:
    old: int
    new: int
    causes: tuple[Cause, ...]
    revisions: tuple[tuple[int, str], ...]  # the revisions between the two, with their reasons
    moved: pl.DataFrame  # as `figures.moved` gives them
    n_new: int  # figures that only the new version has

    @property
    def table(self) -> pl.DataFrame:
        """One row for each cause and each moved figure."""
        schema = {field.name: pl.String for field in fields(Cause)}
        listed = pl.DataFrame(map(asdict, self.causes), schema)
        listed = listed.rename({"before": "setting_before", "after": "setting_after"})
        return pl.concat([listed, self.moved.with_columns(kind=pl.lit("figure"))], how="diagonal")


def diff(
    results: Results,
    old: int | str | None = None,
    new: int | str | None = None,
    *,
    jurisdiction: str | None = None,
) -> VersionDiff:
    """By default `new` is the newest version, and `old` the one before it."""
    if old is None and results.version == 1:
        raise Refusal(Problem(rule="there is only one version", fix="Compare after the next update."))
    first, second = results.at(results.version - 1 if old is None else old), results.at(new)
    before, after = published_figures(first), published_figures(second)
    if jurisdiction is not None:
        select_rows(pl.concat([before, after]), jurisdiction=jurisdiction)  # which refuses an unknown name
        before, after = (rows.filter(jurisdiction=jurisdiction) for rows in (before, after))
    revisions = results.query(
        "SELECT version, revision_reason FROM history.versions WHERE version > ? AND version <= ?",
        *sorted([first.version, second.version]),
    )
    return VersionDiff(
        first.version,
        second.version,
        tuple(causes(first.view, second.view)),
        tuple(revisions.drop_nulls().rows()),
        moved(before, after, NOISE),
        len(after.drop_nulls("value").join(before, on=PLACE, how="anti", nulls_equal=True)),
    )


def version_list(results: Results) -> pl.DataFrame:
    """Every version, with the names of its releases."""
    return results.query("""
        SELECT version, created_at, (SELECT string_agg(name, ', ' ORDER BY released_at)
            FROM history.releases AS r WHERE r.version = v.version) AS releases,
            v.* EXCLUDE (version, created_at)
        FROM history.versions AS v ORDER BY version
    """)
