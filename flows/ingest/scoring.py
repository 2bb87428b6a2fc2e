"""From a stored cycle and the item table's rules to a Sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import compress

import numpy as np
import polars as pl

from irt_core import sampling
from irt_core._base.arrays import BoolArray, IntArray, ScoreArray
from irt_core.data.sample import MISSING, Responses, Sample
from irt_core.reporting.groups import QuantileGrouping
from trendlink.flows.ingest import omissions
from trendlink.flows.ingest.groups import SEPARATOR, cross_combinations, quantile_indices, reporting_groups
from trendlink.flows.ingest.outcomes import NOT_REACHED, OMITTED, OUTCOMES, coded_outcomes, other_outcomes
from trendlink.flows.ingest.readers.identifiers import in_id_order
from trendlink.flows.ingest.stored import RawCycle
from trendlink.schemas.cycle import role_of
from trendlink.schemas.items import Rules
from trendlink.schemas.spelling import form_key

__all__ = ["NOT_REACHED", "OMITTED", "ScoredCycle", "coded_outcomes", "group_labels", "items_read", "score"]

BATCH = 2**18  # responses


@dataclass(frozen=True, eq=False)
class ScoredCycle:
    """One domain of a cycle: all its persons, by id, and the items that anyone was given, by name."""

    sample: Sample  # without items where the cycle does not have the domain
    outcomes: ScoreArray  # (n_persons, n_items): the score, MISSING, OMITTED or NOT_REACHED
    absent: BoolArray  # (n_persons,): gave no answer in any domain; all their outcomes are MISSING
    ids: pl.Series  # several id columns are joined by "/"
    forms: pl.Series | None  # as spelling.form_key gives them; null where unknown
    strata: pl.Series | None  # the values of the column `senate`
    languages: pl.Series | None
    groups: pl.DataFrame  # text, one column for each grouping; null where unknown
    quantiles: dict[
        str, QuantileGrouping
    ]  # the numbers behind those of the groupings that are quantile groups
    crosses: dict[str, pl.DataFrame]  # the combinations of each cross, with a column for each role
    covariates: pl.DataFrame  # the conditioning columns: numbers, or text for categories
    schools: IntArray | None
    codes: pl.DataFrame  # code_id, item, form (null: every form), code, n, outcome: gives the keys away
    positions: pl.DataFrame  # form (OTHER_FORMS: any that no row names), item, position; where it is stated
    value_labels: (
        pl.DataFrame
    )  # role ("group", "category", ...), grouping, value, label, file: the files' own

    def persons(self) -> pl.DataFrame:
        return pl.DataFrame({"person": self.ids, "weight": self.sample.design.weights})


def items_read(rules: Rules) -> frozenset[str]:
    """The items whose responses `score` needs."""
    return frozenset({*rules["items"], *rules["other_items"]})


def score(raw: RawCycle, rules: Rules) -> ScoredCycle:
    """Score one domain of a cycle by `ItemTable.rules`. An undeclared code is refused."""
    codes, others = coded_outcomes(raw.codes, rules), other_outcomes(raw.codes, rules)
    if "jurisdiction" in raw.persons.columns:
        # The table of codes is that of the whole cycle, and a jurisdiction has only some of them.
        counts = np.bincount(raw.responses["code_id"].to_numpy(), minlength=len(raw.codes))
        codes, others = (
            each.with_columns(n=counts[each["code_id"].to_numpy()]).filter(pl.col("n") > 0)
            for each in (codes, others)
        )
    items, outcomes, absent = _outcomes(raw, codes, others, rules)
    calibration, scoring = (rules["missing"][use] for use in ("calibration", "scoring"))
    kinds = [kind for kind in ("omitted", "not_reached") if calibration[kind] != scoring[kind]]
    rules_differ = any((outcomes == OUTCOMES[kind]).any() for kind in kinds)
    persons, design = raw.persons, _design(raw, rules["same_persons"])
    schools = _with_role(persons, "school")
    positions = [
        (form, item, rule["position"])
        for item in items
        for form, rule in rules["items"][item]["forms"].items()
        if rule["position"]
    ]
    role = pl.col("role").str.splitn(":", 2).struct.rename_fields(["role", "grouping"]).struct.unnest()
    return ScoredCycle(
        sample=Sample(
            _responses(items, outcomes, rules, "calibration"),
            design,
            scoring=_responses(items, outcomes, rules, "scoring") if rules_differ else None,
            senate=_numbered(_with_role(persons, "senate")),
        ),
        outcomes=outcomes,
        absent=absent,
        ids=_with_role(persons, "id").select(pl.concat_str(pl.all(), separator="/")).to_series(),
        forms=persons["form"].replace({form: form_key(form) for form in raw.forms}) if raw.forms else None,
        strata=persons.get_column("senate", default=None),
        languages=persons.get_column("language", default=None),
        groups=reporting_groups(persons, design.weights),
        quantiles=quantile_indices(persons),
        crosses=cross_combinations(persons),
        covariates=_with_role(persons, "number", "category", "language"),
        schools=_numbered(schools if schools.width else _with_role(persons, "cluster")),
        codes=codes.filter("on_form", pl.col("item").is_in(items)).select(
            "code_id", "item", "form", "code", "n", "outcome"
        ),
        positions=pl.DataFrame(
            positions, {"form": pl.String, "item": pl.String, "position": pl.Int64}, orient="row"
        ),
        value_labels=raw.value_labels.select(role, "value", "label", "file").with_columns(
            pl.col("grouping").fill_null(pl.col("role"))  # senate has one column, and so no name
        ),
    )


def group_labels(scored: ScoredCycle, stated: Mapping[str, Mapping[str, str]]) -> pl.DataFrame:
    """grouping, group_value, group_label: the label `stated` for its role, or else a file's."""
    in_files = scored.value_labels.select(pl.format("{}:{}", "role", "grouping"), "value", "label").reverse()
    by_role = {(role, value): text for role, value, text in in_files.iter_rows()}
    by_role |= {(role, value): text for role, texts in stated.items() for value, text in texts.items()}
    labels = {
        (role.removeprefix("group:"), value): text
        for (role, value), text in by_role.items()
        if role_of(role) == "group"
    }
    for name, combinations in scored.crosses.items():
        for values in combinations.iter_rows():
            texts = [by_role.get(part, part[1]) for part in zip(combinations.columns, values, strict=True)]
            if texts != list(values):
                labels[name, SEPARATOR.join(values)] = ", ".join(texts)
    schema = dict.fromkeys(("grouping", "group_value", "group_label"), pl.String)
    return pl.DataFrame([(*key, text) for key, text in sorted(labels.items())], schema, orient="row")


def _outcomes(
    raw: RawCycle, codes: pl.DataFrame, others: pl.DataFrame, rules: Rules
) -> tuple[tuple[str, ...], ScoreArray, BoolArray]:
    """The domain's items that anyone was given, their outcomes, and who is absent."""
    items = _given(codes)
    if omissions.needs_whole_test(rules):
        columns, by_name = (*items, *_given(others)), rules["items"] | rules["other_items"]
        outcomes = _matrix(raw, pl.concat([codes, others]), columns, omissions.BLANK)
        present = outcomes.max(axis=1, initial=MISSING) >= 0
        omissions.settle(outcomes, {name: by_name[name] for name in columns}, present, raw, rules)
        outcomes = np.ascontiguousarray(outcomes[:, : len(items)])
    else:
        outcomes = _matrix(raw, codes, items, MISSING)
        present = outcomes.max(axis=1, initial=MISSING) >= 0
        if len(others) and not present.all():
            is_answer = np.zeros(len(raw.codes), bool)
            is_answer[others.filter(pl.col("outcome") >= 0)["code_id"].to_numpy()] = True
            present[raw.responses["person"].to_numpy()[is_answer[raw.responses["code_id"].to_numpy()]]] = True
    if (outcomes[~present] != MISSING).any():
        outcomes[~present] = MISSING
        is_given = (outcomes != MISSING).any(axis=0)
        items, outcomes = tuple(compress(items, is_given)), np.ascontiguousarray(outcomes[:, is_given])
    return items, outcomes, ~present


def _given(codes: pl.DataFrame) -> tuple[str, ...]:
    return tuple(codes.filter("on_form", pl.col("outcome") != MISSING)["item"].unique().sort())


def _matrix(raw: RawCycle, codes: pl.DataFrame, items: Sequence[str], blank: int) -> ScoreArray:
    """(n_persons, n_items): the outcome of each cell's code, or `blank`."""
    codes = codes.filter("on_form", pl.col("item").is_in(items))
    n_persons, n_items, at = len(raw.persons), len(items), codes["code_id"].to_numpy()
    column, outcome = np.full(len(raw.codes), -1), np.full(len(raw.codes), MISSING, np.int8)
    column[at], outcome[at] = (
        codes["item"].cast(pl.Enum(items)).to_physical().to_numpy(),
        codes["outcome"].to_numpy(),
    )
    # Responses to other items land in a spare cell past the end.
    cells = np.full(n_persons * n_items + 1, blank, np.int8)
    for batch in raw.responses.iter_slices(BATCH):
        code_ids = batch["code_id"].to_numpy()
        columns = column[code_ids]
        places = batch["person"].to_numpy().astype(np.int64) * n_items + columns
        cells[np.where(columns < 0, -1, places)] = outcome[code_ids]
    return cells[:-1].reshape(n_persons, n_items)


def _responses(items: tuple[str, ...], outcomes: ScoreArray, rules: Rules, use: str) -> Responses:
    """The scores under the treatments of omitted and not-reached answers for calibration or for scoring."""
    max_scores = np.array([rules["items"][item]["max_score"] for item in items], np.int64)
    if outcomes.min(initial=MISSING) == MISSING:
        return Responses(items, outcomes, max_scores)
    scores = np.maximum(outcomes, MISSING)
    for kind, treatment in rules["missing"][use].items():
        if treatment != "ignore":
            scores[outcomes == OUTCOMES[kind]] = 0
    if rules["missing"][use]["omitted"] == "fractional":
        options = np.array([rules["items"][item]["options"] or np.inf for item in items])
        fractions = np.where(max_scores == 1, 1 / options, 0.0)
        if (omitted := (outcomes == OMITTED) & (fractions > 0)).any():
            return Responses(items, scores, max_scores, fractions, omitted)
    return Responses(items, scores, max_scores)


def _with_role(persons: pl.DataFrame, *roles: str) -> pl.DataFrame:
    parts = [(column, *column.name.partition(":")) for column in persons]
    return pl.DataFrame(
        [column.alias(name or f"({role})") for column, role, _, name in parts if role in roles]
    )


def _numbered(labels: pl.DataFrame) -> IntArray | None:
    """The different rows from 0, with numbers in their own order, whether or not they have leading zeros."""
    if not labels.width:
        return None
    order = labels.unique().sort(in_id_order(labels.columns)).with_row_index("number")
    return labels.join(order, labels.columns, maintain_order="left")["number"].to_numpy().astype(np.int64)


def _design(raw: RawCycle, same_persons: bool) -> sampling.SamplingDesign:
    persons, scheme = raw.persons, raw.replicates
    weights = persons["weight"].to_numpy() if "weight" in persons.columns else np.ones(len(persons))
    units = _with_role(persons, "id")
    if scheme is None and (clusters := _numbered(_with_role(persons, "cluster"))) is not None:
        design, units = sampling.clustered(weights, clusters), _with_role(persons, "cluster")
    elif scheme is None:
        design = sampling.independent(weights)
    elif scheme.method == "fay":
        design = sampling.fay(weights, _with_role(persons, "replicate").to_numpy(), scheme.fay_factor)
    elif scheme.method == "supplied":
        design = sampling.replicated(weights, _with_role(persons, "replicate").to_numpy(), scheme.factor or 0)
    else:
        halves = (persons["half"] == "1").to_numpy().astype(int)
        design = sampling.jackknife(
            weights, np.asarray(_numbered(persons.select("zone"))), halves, full=scheme.method == "jk2-full"
        )
    return replace(design, keys=_keys(units)) if same_persons else design


def _keys(units: pl.DataFrame) -> IntArray:
    """The same number for the same id in every cycle, also where one file has lost its leading zeros."""
    texts = units.select(pl.concat_str(pl.all().str.strip_chars_start("0"), separator="\x1f")).to_series()
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)
