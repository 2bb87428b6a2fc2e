"""From a stored cycle and the item table's rules to a Sample."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from irt_core import sampling
from irt_core._base.arrays import IntArray, ScoreArray
from irt_core.data.sample import MISSING, Responses, Sample
from trendlink.flows.ingest.readers.cells import in_id_order
from trendlink.flows.ingest.stored import RawCycle, read_stored
from trendlink.schemas.items import ItemTable, Rules
from trendlink.schemas.problems import Problem, Problems, Refusal, some

OMITTED, NOT_REACHED = -2, -3
OUTCOMES = {"not_administered": MISSING, "omitted": OMITTED, "not_reached": NOT_REACHED}


@dataclass(frozen=True, eq=False)
class ScoredCycle:
    """One domain of a cycle: all its persons, by id, and the items that anyone was given, by name."""

    sample: Sample  # without items where the cycle does not have the domain
    outcomes: ScoreArray  # (n_persons, n_items): the score, MISSING, OMITTED or NOT_REACHED
    ids: pl.Series  # several id columns are joined by "/"
    groups: pl.DataFrame  # text, one column for each grouping; null where unknown
    covariates: pl.DataFrame  # the conditioning columns: numbers, or text for categories
    schools: IntArray | None
    codes: pl.DataFrame  # item, code, n, outcome: gives the keys away

    def persons(self) -> pl.DataFrame:
        return pl.DataFrame({"person": self.ids, "weight": self.sample.design.weights})


def score_cycle(cycle_file: Path, rules: Rules) -> ScoredCycle:
    """Score one domain of a stored cycle by `ItemTable.rules`. An undeclared code is refused."""
    return score(read_stored(cycle_file, rules["items"]), rules)


def score(raw: RawCycle, rules: Rules) -> ScoredCycle:
    codes = coded_outcomes(raw.codes, rules)
    items = tuple(codes.filter(pl.col("outcome") != MISSING)["item"].unique().sort())
    given = codes.filter(pl.col("item").is_in(items))
    # Responses to other items land in a spare cell past the end.
    n_persons, n_items, at = len(raw.persons), len(items), given["code_id"].to_numpy()
    column, outcome = np.full(len(raw.codes), -1), np.full(len(raw.codes), MISSING, np.int8)
    column[at], outcome[at] = given["item"].rle_id().to_numpy(), given["outcome"].to_numpy()
    cells = np.full(n_persons * n_items + 1, MISSING, np.int8)
    for batch in raw.responses.iter_slices(2**18):
        code_ids = batch["code_id"].to_numpy()
        columns = column[code_ids]
        places = batch["person"].to_numpy().astype(np.int64) * n_items + columns
        cells[np.where(columns < 0, -1, places)] = outcome[code_ids]
    outcomes = cells[:-1].reshape(n_persons, n_items)

    max_scores = np.array([rules["items"][item]["max_score"] for item in items], np.int64)
    kinds = [kind for kind in ("omitted", "not_reached") if OUTCOMES[kind] in given["outcome"]]
    wrong = {use: [kind for kind in kinds if own[kind] == "wrong"] for use, own in rules["missing"].items()}

    def responses(use: str) -> Responses:
        scores = np.maximum(outcomes, MISSING) if kinds else outcomes
        for kind in wrong[use]:
            scores[outcomes == OUTCOMES[kind]] = 0
        return Responses(items, scores, max_scores)

    persons = raw.persons
    schools = _with_role(persons, "school")
    return ScoredCycle(
        sample=Sample(
            responses("calibration"),
            _design(raw, rules["same_persons"]),
            scoring=None if wrong["scoring"] == wrong["calibration"] else responses("scoring"),
            senate=_numbered(_with_role(persons, "senate")),
        ),
        outcomes=outcomes,
        ids=_with_role(persons, "id").select(pl.concat_str(pl.all(), separator="/")).to_series(),
        groups=_with_role(persons, "group"),
        covariates=_with_role(persons, "number", "category"),
        schools=_numbered(schools if schools.width else _with_role(persons, "cluster")),
        codes=given.select("item", "code", "n", "outcome"),
    )


def coded_outcomes(codes: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """The codes of the rules' items, each with its outcome."""
    codes = codes.filter(pl.col("item").is_in(list(rules["items"])))
    meanings = {item: _meanings(rule) for item, rule in rules["items"].items()}
    outcomes = [
        _outcome(code, meanings[item], bool(rules["items"][item]["scores"]))
        for item, code in codes.select("item", "code").iter_rows()
    ]
    codes = codes.with_columns(outcome=pl.Series(outcomes, dtype=pl.Int8))
    problems = Problems()
    undeclared = codes.filter(pl.col("outcome").is_null()).sort("file", "row", "item")
    # One code that is undeclared for many items is one mistake.
    for _, cases in undeclared.group_by("code", maintain_order=True):
        case = cases.row(0, named=True)
        rule = rules["items"][case["item"]]
        scored = "has no such code" if rule["scores"] else f"is scored 0 to {rule['max_score']}"
        also = f" The same goes for {some(cases['item'][1:])}." if len(cases) > 1 else ""
        problems.append(
            Problem(
                **{key: case[key] for key in ("file", "row", "column")},
                value=case["code"],
                rule=f"item {case['item']} {scored}",
                fix="Correct the cell, or declare the code in the item table: "
                f"under `omitted`, `not_reached`, `not_administered` or `score_map`.{also}",
                others=int(cases["n"].sum()) - 1,
            )
        )
    problems.refuse_any()
    return codes


def require_items_found(item_table: ItemTable, found: Iterable[Iterable[str]]) -> None:
    """Refuse an item listed without a cycle that no cycle has. `found` has each cycle's items."""
    names = {item for items in found for item in items}
    if absent := [row for row in item_table.rows if row.cycle is None and row.item not in names]:
        rule = f"no cycle's file has the item {some(row.column for row in absent)}"
        fix = "Correct the name, or set `use` to 0 until a cycle has the item."
        raise Refusal(Problem(file=item_table.file, row=absent[0].row, rule=rule, fix=fix))


def _meanings(rule: Mapping[str, Any]) -> dict[str, int]:
    scores = rule["scores"] or {str(score): score for score in range(rule["max_score"] + 1)}
    return scores | {code: OUTCOMES[kind] for code, kind in rule["missing"].items()}


def _outcome(code: str, meanings: Mapping[str, int], is_mapped: bool) -> int | None:
    """A map's 01 also covers the 1 that a numeric column makes of it. Without a map, 01 is no score."""
    if code in meanings or not re.fullmatch("[0-9]+", code):
        return meanings.get(code)
    alike = {outcome for other, outcome in meanings.items() if other.lstrip("0") == code.lstrip("0")}
    return alike.pop() if len(alike) == 1 and is_mapped else None


def _with_role(persons: pl.DataFrame, *roles: str) -> pl.DataFrame:
    parts = [(column, *column.name.partition(":")) for column in persons]
    return pl.DataFrame([column.alias(name or role) for column, role, _, name in parts if role in roles])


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
