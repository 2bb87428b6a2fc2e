"""What a version was made from, and how."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trendlink.flows.report import cells
from trendlink.flows.report.blocks import Block, Bullets, Folded, Quote, Row, Section, Table, folded, section
from trendlink.flows.report.language import current, listed, stored, tr
from trendlink.flows.report.methods import paragraph
from trendlink.flows.report.references import references
from trendlink.flows.report.scope import Scope, Views
from trendlink.schemas.published import ALL


def methods(scopes: Sequence[Scope]) -> Iterator[Block]:
    """A paragraph for each analysis, or for each kind of its domains. Other analyses are folded."""
    kinds: dict[tuple[str, str], list[Scope]] = defaultdict(list)
    for scope in scopes:
        kinds[scope.analysis, paragraph(scope)].append(scope)
    for (analysis, text), own in kinds.items():
        domains = (
            listed(scope.title for scope in own) if sum(name == analysis for name, _ in kinds) > 1 else ""
        )
        if analysis != scopes[0].analysis:
            yield Folded(
                ": ".join(filter(None, [tr("Analysis {name}", name=analysis), domains])), [Quote(text)]
            )
        else:
            yield Section(domains, [Quote(text)]) if domains else Quote(text)
    # By the English texts, since a translation may write its citations otherwise.
    yield from section(tr("References"), [Bullets(references(text for _, text in current().used))])


def releases(views: Views) -> list[str]:
    return views["releases"].filter(version=views["versions"]["version"][0])["name"].to_list()


def provenance(views: Views) -> Iterator[Block]:
    version = views["versions"].row(0, named=True)
    facts = {
        tr("Version"): str(version["version"]),
        tr("Release"): listed(releases(views)) or tr("This version has not been released."),
        tr("Computed"): f"{version['created_at']:%Y-%m-%d %H:%M} UTC",
        tr("What changed"): stored(version["summary"]),
        tr("Reason for the revision"): stored(version["revision_reason"] or ""),
        tr("Software"): f"trendlink {version['trendlink_version']} ({version['code_version']})",
        tr("Libraries"): ", ".join(" ".join(pair) for pair in json.loads(version["libraries"]).items()),
    }
    yield Table(
        tr("This version"),
        [tr("Fact"), tr("Value")],
        [[name, value] for name, value in facts.items() if value],
    )
    inputs = views["inputs"]["file", "role", "cycle", "hash"].rows()
    yield folded(
        Table(
            tr("Input files"),
            [tr("File"), tr("Holds"), "SHA-256"],
            [
                [file, " ".join(map(stored, filter(None, [role, cycle]))), digest]
                for file, role, cycle, digest in inputs
            ],
            tr("The item table's hash is keyed, so that it does not give the answer keys away."),
        )
    )
    settings = views["settings"].filter(~pl.col("subject").str.starts_with("item "))
    rows = [
        [
            own["subject"][0],
            _in_words({name: json.loads(value) for name, value in own["setting", "value"].rows()}),
        ]
        for own in settings.partition_by("subject")
    ]
    yield folded(Table(tr("Settings, with the defaults filled in"), [tr("Of"), tr("Settings")], rows))
    yield folded(_calibrations(views["calibrations"].filter("is_headline")))


def _calibrations(rows: pl.DataFrame) -> Table:
    counts = rows["domain", "cycle", "note", "n_items", "n_persons", "n_without_response", "n_replicates"]
    has_notes = bool(rows["note"].count())
    body: list[Row] = [
        [
            ", ".join(stored(name) for name in (domain, cycle) if name != ALL),
            *map(cells.count, numbers),
            *([stored(note or "")] if has_notes else []),
        ]
        for domain, cycle, note, *numbers in counts.rows()
    ]
    head = [
        tr("Cycle"),
        tr("Items"),
        tr("Persons"),
        tr("Left out for having no response"),
        tr("Replicate weights"),
    ]
    return Table(tr("Items and persons in each calibration"), head + [tr("Technical note")] * has_notes, body)


def _in_words(settings: dict[str, Any]) -> str:
    filled = ((name, value) for name, value in settings.items() if value not in ([], {}))
    return "; ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in filled)
