"""What a version was made from, and how."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trendlink.flows.report.blocks import Block, Bullets, Cell, Folded, Quote, Section, Table, section
from trendlink.flows.report.methods import paragraph, references
from trendlink.flows.report.scope import Scope, Views, listed


def methods(scopes: Sequence[Scope]) -> Iterator[Block]:
    """One paragraph for each analysis or, where its domains differ in what it says, one for each kind."""
    domains: dict[tuple[str, str], list[str]] = defaultdict(list)
    for scope in scopes:
        domains[scope.analysis, paragraph(scope)].append(scope.domain)
    for (analysis, text), names in domains.items():
        alone = sum(name == analysis for name, _ in domains) == 1
        title = f"Analysis {analysis}{'' if alone else f', for {listed(names)}'}"
        yield Section(title, [Quote(text)]) if len(domains) > 1 else Quote(text)
    yield from section("References", [Bullets(references(text for _, text in domains))])


def releases(views: Views) -> list[str]:
    return views["releases"].filter(version=views["versions"]["version"][0])["name"].to_list()


def provenance(views: Views) -> Iterator[Block]:
    version = views["versions"].row(0, named=True)
    facts = {
        "Version": str(version["version"]),
        "Release": listed(releases(views)) or "This version has not been released.",
        "Published": f"{version['created_at']:%Y-%m-%d %H:%M} UTC",
        "What changed": version["summary"],
        "Reason for the revision": version["revision_reason"],
        "Software": f"trendlink {version['trendlink_version']}, code {version['code_version']}",
        "Libraries": ", ".join(" ".join(pair) for pair in json.loads(version["libraries"]).items()),
    }
    yield Table("This version", [], [[name, value] for name, value in facts.items() if value])
    inputs = views["inputs"]["file", "role", "cycle", "hash"].rows()
    yield Table(
        "Input files",
        ["File", "Holds", "SHA-256"],
        [[file, f"{role} {cycle or ''}", digest] for file, role, cycle, digest in inputs],
        "The item table's hash is keyed, so that it does not give the answer keys away.",
    )
    settings = views["settings"].filter(~pl.col("subject").str.starts_with("item "))
    rows = [
        [
            of_subject["subject"][0],
            _in_words({name: json.loads(value) for name, value in of_subject["setting", "value"].rows()}),
        ]
        for of_subject in settings.partition_by("subject")
    ]
    yield Table("Settings, with the defaults filled in", ["Of", "Settings"], rows)
    calibrations = (
        views["calibrations"]
        .filter("is_headline")
        .join(
            views["trend"].filter("is_headline").drop_nulls("n_persons"),
            on=["domain", "cycle"],
            how="semi",
            maintain_order="left",
        )
    )
    counts = calibrations[
        "domain", "cycle", "n_items", "n_persons", "n_without_response", "n_replicates"
    ].rows()
    head = ["Domain", "Cycle", "Items", "Persons", "Left out for having no response", "Replicate weights"]
    body = [
        [domain, cycle, *(Cell("–" if n is None else f"{n:,}") for n in numbers)]
        for domain, cycle, *numbers in counts
    ]
    yield Folded(Table("Items and persons in each calibration", head, body))


def _in_words(settings: dict[str, Any]) -> str:
    filled = ((name, value) for name, value in settings.items() if value not in ([], {}))
    return "; ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in filled)
