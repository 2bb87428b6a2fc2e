"""The answers to the questions that the study declares and publishes."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from trendlink.flows.report.blocks import Block, Section, folded
from trendlink.flows.report.distribution import statistic_names
from trendlink.flows.report.groups import group_name, group_names
from trendlink.flows.report.language import capital, noop, ntr, stored, tr
from trendlink.flows.report.scope import Scope, ViewRow, Views, cycles_of, setting
from trendlink.flows.report.series import Panel, series_of
from trendlink.schemas.published import ALL

MOST_UNFOLDED, MOST_ROWS = 30, 1000
_FACTOR = re.compile(r"(?:\[[^\]]*\]|[^:])+")  # of an interaction
_CATEGORY = re.compile(r"(?:C\(([^,()]+)[^\[]*|([^\[]+))\[(?:T\.)?(.*)\]")  # as C(region, 'north')[T.south]
_TERMS = {
    "intercept": noop("Intercept"),
    "r2": noop("Share of the variance explained"),
    "correlation": noop("Correlation"),
}


def withheld(views: Views) -> list[str]:
    """The declared questions that do not say `publish = true`."""
    declared = views["settings"].filter(pl.col("subject").str.starts_with("answer "), setting="question")
    return [
        name
        for name in declared["subject"].str.strip_prefix("answer ")
        if name not in views["answers"]["name"]
    ]


def questions(scope: Scope) -> Iterator[Block]:
    """`scope` says whose answers: a jurisdiction's stand beside the averages'."""
    rows = scope.views["answers"]
    if scope.jurisdiction is not None:
        rows = rows.filter(pl.col("jurisdiction").is_in([scope.jurisdiction, *scope.averages]))
    for own in rows.partition_by("name"):
        yield Section(capital(stored(own["name"][0].replace("_", " "))), list(_answer(scope, own)))


def _answer(scope: Scope, rows: pl.DataFrame) -> Iterator[Block]:
    name, question, analysis = rows["name", "question", "analysis"].row(0)
    is_regression = "~" in question
    if question.lstrip().startswith("logit("):
        text = noop("The logistic regression {question}. Its coefficients are in logits.")
    elif is_regression:
        text = noop(
            "The regression {question}. A coefficient is the difference in the outcome that goes with one "
            "unit more of its term, or with its category. It does not show a cause."
        )
    else:
        text = noop("Statistics of {question}.")
    other = [] if analysis == scope.analysis else [tr("It rests on the analysis {name}.", name=analysis)]
    yield " ".join([tr(text, question=tr("“{name}”", name=question)), *other])
    changes = scope.views["answer_changes"].filter(name=name)
    is_adjusted = rows["p_adjusted"].count() + changes["p_adjusted"].count() > 0
    # A regression's term may have any name, even that of a share.
    rows, changes = (
        each.with_columns(
            statistic=("term " if is_regression else "") + pl.col("term"),
            p_value="p_adjusted" if is_adjusted else "p_value",
        )
        for each in (rows, changes)
    )
    is_level = (pl.col("term") == "intercept") & pl.col("versus").is_null()  # nobody asks whether that is 0
    rows = rows.with_columns(pl.when(~is_level).then("p_value"))
    # The jurisdictions stand together in each figure.
    rows = pl.concat(rows.partition_by("group_value", "versus", "term"))
    namer = _Names(scope, rows, len(setting(scope.views, f"answer {name}", "differences") or ()) > 1)
    # The share at the highest level is also that at or above it.
    series = list({each.name: each for each in series_of(rows, changes, namer.of)}.values())
    table = Panel(scope, series[:MOST_ROWS], cycles_of(rows)).table(
        tr("The answer to {name}", name=stored(name.replace("_", " "))), tr("Figure")
    )
    key = [table.key]
    if rows["statistic"].str.starts_with("share_").any():
        key.append(tr("Shares are in per cent."))
    if is_adjusted:
        key.append(tr("The tests are adjusted for their number."))
    if (more := len(series) - MOST_ROWS) > 0:
        key.append(ntr("The export has {n} more row.", "The export has {n} more rows.", more))
    yield folded(replace(table, key=" ".join(key)), MOST_UNFOLDED)


class _Names:
    """Names a row by its jurisdiction, its cell and its term, with the groups' labels."""

    def __init__(self, scope: Scope, rows: pl.DataFrame, is_double: bool) -> None:
        self.is_double, self.statistics = is_double, statistic_names(rows)
        self.labels = {
            name: group_names(scope.views, name) for name in scope.views["estimates"]["grouping"].unique()
        }

    def of(self, row: ViewRow) -> str:
        parts = [] if row["jurisdiction"] == ALL else [stored(row["jurisdiction"])]
        if row["versus"] is not None:
            text = (
                noop("difference of differences ({one} against {other})")
                if self.is_double
                else noop("{one} over {other}")
            )
            parts.append(tr(text, one=self._cell(row, "group_value"), other=self._cell(row, "versus")))
        elif row["grouping"] != ALL:
            parts.append(self._cell(row, "group_value"))
        return " · ".join([*parts, self._term(row)])

    def _label(self, grouping: str, value: str) -> str:
        return self.labels.get(grouping, {}).get(value) or group_name(grouping, value)

    def _cell(self, row: ViewRow, column: str) -> str:
        groupings, values = row["grouping"].split("/"), row[column].split("/")
        if len(groupings) != len(values):
            return self._label(row["grouping"], row[column])
        return ", ".join(map(self._label, groupings, values))

    def _term(self, row: ViewRow) -> str:
        if row["term"] in _TERMS:
            return tr(_TERMS[row["term"]])
        if row["statistic"] == row["term"]:
            return self.statistics[row["term"]]
        return " × ".join(map(self._factor, _FACTOR.findall(row["term"])))

    def _factor(self, text: str) -> str:
        if (match := _CATEGORY.fullmatch(text)) is None:
            return stored(text)
        variable = (match[1] or match[2]).strip("`")
        label = self._label(variable, match[3])
        return label if label.startswith(f"{variable} ") else f"{stored(variable)}: {label}"
