"""Recognises the columns for ids, forms, weights, replicates and groups."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import polars as pl

from trendlink.flows.draft.names import COUNTRIES, FAY, FORMS, HALVES, PERSONS, SCHOOLS, SEXES, WEIGHTS, ZONES
from trendlink.flows.draft.profile import Profile
from trendlink.schemas.problems import some
from trendlink.schemas.spelling import folded


def programme(profiles: Sequence[Profile]) -> str | None:
    if any(file.named("CNTSTUID", "StIDStd", "W_FSTUWT") for file in profiles):
        return "PISA"
    if any(file.named("IDSTUD") and file.named("IDBOOK", "IDCNTRY", "TOTWGT") for file in profiles):
        return "TIMSS"
    if any(file.named("ORIGWT") and file.named("SRWT01") for file in profiles):
        return "NAEP"
    return None


def jurisdiction_columns(cycles: Collection[Sequence[Profile]]) -> Sequence[str]:
    """The names to look for, if every cycle's files name the countries and have several between them.

    A name that all cycles have is taken alone, since two columns code the same country differently.
    """
    shared = [name for name in COUNTRIES if all(any(file.named(name) for file in each) for each in cycles)]
    candidates, countries = shared[:1] or COUNTRIES, set[str]()
    for files in cycles:
        columns = [file.labels(column).to_series() for file in files if (column := file.named(*candidates))]
        if not columns:
            return ()
        countries.update(*(column.drop_nulls().unique() for column in columns))
    return candidates if len(countries) > 1 else ()


def data_keys(
    files: Sequence[Profile], students: Sequence[Profile], jurisdictions: Sequence[str], questions: list[str]
) -> dict[str, Any]:
    """The [data] keys of one cycle. What is unsure is added to `questions`."""
    first, described = files[0], students or files

    def named(names: Sequence[str]) -> str | None:
        return described[0].named(*names) if all(file.named(*names) for file in described) else None

    def stacked(profiles: Sequence[Profile], *names: str) -> pl.DataFrame:
        frames = [file.labels(*(file.named(name) or name for name in names)) for file in profiles]
        return pl.concat(frame.rename(dict(zip(frame.columns, names, strict=True))) for frame in frames)

    def ask(question: str) -> None:
        questions.append(f"{described[0].path.name}: {question}")

    keys: dict[str, Any] = {}
    school, country = named(SCHOOLS), named(jurisdictions or COUNTRIES)
    if country and jurisdictions:
        keys["jurisdiction"] = country
    country = country if country and stacked(described, country).n_unique() > 1 else None
    if first.long:
        keys["long"] = {"item": first.long.item, "response": first.long.response}
    if positions := first.table.source.positions:
        keys["positions"] = {name: f"{start}-{end}" for name, (start, end) in positions.items()}
    if encoding := first.table.source.encoding:
        keys["encoding"] = encoding
    if person := named(PERSONS):
        each_once = [first.long.item] if first.long and not students else []
        for ids in _wider_ids(person, school, country):
            rows = stacked(described, *ids, *each_once)
            if rows.n_unique() == len(rows):
                ids = [name for name in ids if name != keys.get("jurisdiction")]  # ids count within it
                keys["person"] = ids if len(ids) > 1 else person
                break
        else:
            keys["person"] = person
            ask(f"the ids in {person} repeat. Which columns tell persons apart? List them under `person`.")
    elif first.long or students:
        ask("which column has the persons' ids? Name it under `person`.")

    if all(file.named(*FORMS) for file in files):
        form = str(first.named(*FORMS))
        if all(file.named(form) for file in files) and len(stacked(files, form).drop_nulls().unique()) > 1:
            keys["form"] = form

    others = [column.name for column in described[0].columns.values() if column.counts is None]
    weighty = [name for name in others if re.search(r"weight|wgt|wt$|(^|_)wt?_", name, re.I)]
    if weight := named(WEIGHTS):
        keys["weight"] = weight
    elif weighty:
        ask(f"is one of {some(weighty)} the sampling weight? If so, name it under `weight`.")
    if school and (schools := stacked(described, school)).n_unique() > 1:
        nested = country and stacked(described, country, school).n_unique() > schools.n_unique()
        keys["cluster"] = [country, school] if nested and not jurisdictions else school
    stem = next((stem for stem in FAY if named([f"{stem}1"])), None)
    zone, half = named(ZONES), named(HALVES)
    if stem and weight:
        keys["replicates"] = {"method": "fay", "columns": f"{stem}*", "factor": 0.5}
    elif weight and named(["SRWT01"]):
        keys["replicates"] = {"method": "supplied", "columns": "SRWT*", "factor": 1}
    elif zone and half:
        keys["replicates"] = {"method": "jk2-full", "zone": zone, "half": half}
        questions.append(
            "Is the jackknife jk2-full (TIMSS from 2015, PIRLS from 2016), as drafted, or jk2-half?"
        )
    elif len(repeated := [name for name in others if re.search(r"(rep|brr|jk|wt|wgt).*\d$", name, re.I)]) > 9:
        ask(f"are {some(repeated, 3)} replicate weights? If so, declare them under `replicates`.")
    groupings = {"sex": named(SEXES), "country": None if jurisdictions else country}
    groups = {name: column for name, column in groupings.items() if column}
    return keys | ({"groups": groups} if groups else {})


def id_columns(file: Profile, keys: Mapping[str, Any]) -> list[str]:
    """The columns under a cycle's `person`, as this file spells them."""
    person = keys.get("person", [])
    return [name for name in map(file.named, [person] if isinstance(person, str) else person) if name]


def is_used(column: str, keys: Mapping[str, Any]) -> bool:
    """Whether a cycle's keys give this column a role."""
    replicates = keys.get("replicates", {})
    named = [keys.get(key) for key in ("jurisdiction", "person", "weight", "cluster", "form")]
    named += [*keys.get("groups", {}).values(), replicates.get("zone"), replicates.get("half")]
    is_named = any(column == name or (isinstance(name, list) and column in name) for name in named)
    return is_named or fnmatchcase(folded(column), folded(replicates.get("columns", "")))


def _wider_ids(person: str, school: str | None, country: str | None) -> Iterator[list[str]]:
    """The id alone and then with the columns within which it may restart."""
    for wider in ([], [country], [school], [country, school]):
        yield [name for name in (*wider, person) if name]
