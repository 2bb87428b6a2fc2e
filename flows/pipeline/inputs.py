"""All that an update starts from: the study, its item table and banks, and the hashes of its files."""

import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from irt_core._base.threads import in_threads
from trendlink.flows.ingest.readers import read_bank, read_item_table
from trendlink.flows.ingest.readers.decisions import read_decisions
from trendlink.flows.ingest.readers.published import read_published_tables
from trendlink.flows.pipeline.history import CycleHistory, cycle_histories, released_jurisdictions
from trendlink.flows.warehouse.files import sha256_of
from trendlink.flows.warehouse.results import Results
from trendlink.flows.warehouse.store import Store
from trendlink.flows.warehouse.system import changed_at, is_open_for_writing
from trendlink.schemas import limits
from trendlink.schemas.decisions import Decisions
from trendlink.schemas.items import ItemTable
from trendlink.schemas.problems import Problem, Problems, Refusal, some
from trendlink.schemas.published import LINKING_ERRORS, PUBLISHED
from trendlink.schemas.results import TABLES
from trendlink.schemas.study import Study, load_study

if TYPE_CHECKING:
    from trendlink.flows.pipeline.deliveries import Earlier

HASHES = "hashes.json"
CLOCK_TICK = 3.0  # seconds: a file can change again within this time and keep its time stamps


class InputFile(NamedTuple):
    hash: str
    n_bytes: int
    stamp: list[int] | None  # what tells that it has not changed since it was hashed


class Carried(NamedTuple):
    """Released rows of the two views, which a version keeps as they are."""

    estimates: pl.DataFrame
    changes: pl.DataFrame

    @classmethod
    def none(cls) -> "Carried":
        tables = (TABLES[name].columns for name in cls._fields)
        return cls(
            *(pl.DataFrame(schema={key: column.dtype for key, column in table.items()}) for table in tables)
        )

    def of(self, **scope: str) -> "Carried":
        return Carried(*(rows.filter(**scope) if len(rows) else rows for rows in self))


class Delivery(NamedTuple):
    """One jurisdiction's data on a domain in a cycle."""

    score_id: str  # of the stored step
    unique: tuple[str, ...]  # the items that decisions made unique in it


Superseded = dict[str, dict[str, Delivery]]  # by domain and jurisdiction


@dataclass(frozen=True, eq=False)
class Inputs:
    study: Study
    items: ItemTable
    banks: dict[str, pl.DataFrame]  # by analysis
    files: dict[str, InputFile]  # by the name that the study gives them
    references: dict[str, str]  # by domain: the cycles that earlier versions have pinned
    reusable: dict[str, InputFile] = field(default_factory=dict)  # the hashes that the next update may trust
    recomputation: str | None = None  # the mark of the last --recompute, which enters every id
    decisions: Decisions = field(default_factory=Decisions)
    histories: dict[str, CycleHistory] = field(default_factory=dict)  # by cycle
    published: pl.DataFrame = field(default_factory=PUBLISHED.to_frame)
    linking_errors: pl.DataFrame = field(default_factory=LINKING_ERRORS.to_frame)
    carried: Carried = field(default_factory=Carried.none)
    # By cycle: its jurisdictions when it was first released. Later ones stay out of its calibration.
    released: dict[str, list[str]] = field(default_factory=dict)
    # By cycle: the deliveries that its calibration keeps, though there are newer ones.
    superseded: dict[str, Superseded] = field(default_factory=dict)
    # If set, `carried` and `superseded` are yet to be compared with the data. Planning does that.
    earlier: "Earlier | None" = None

    @cached_property
    def file_hashes(self) -> dict[str, list[str]]:
        """Those of each cycle's files, sorted: what tells one delivery from another."""
        return {
            cycle.name: sorted(self.files[name].hash for name in cycle.paths) for cycle in self.study.cycles
        }

    def parts(self) -> dict[str, Any]:
        """As a step's parts, from which `restored` gives the same plan without any of the files."""
        return {
            "study": self.study.to_json(),
            "items": self.items.model_dump_json(),
            "banks": self.banks,
            "files": {name: [file.hash, file.n_bytes] for name, file in self.files.items()},
            "references": self.references,
            "published": (self.published, self.linking_errors),
            "carried": tuple(self.carried),
            "released": self.released,
            "superseded": self.superseded,
            "decisions": self.decisions.model_dump_json(),
            "histories": {cycle: history.model_dump_json() for cycle, history in self.histories.items()},
        }

    @classmethod
    def restored(cls, results: Results, store: Store) -> "Inputs":
        """A version's inputs, under the settings that it resolved: today's defaults may be others."""
        step_id = results.view("versions")["study_id"][0]
        study = Study.from_json(store.load(step_id, "study"))
        analyses = {}
        for name, settings in results.view("analyses")["analysis", "settings"].rows():
            # Resolved settings only say whether there is a bank, and a study names its file.
            keys = json.loads(settings) | {"bank": study.banks.get(name)}
            analyses[name] = {key: value for key, value in keys.items() if value is not None}
        population = results.view("settings").filter(subject="population")["setting", "value"].rows()
        resolved = {
            "analysis_keys": analyses,
            "population_keys": {key: json.loads(text) for key, text in population},
        }
        later: dict[str, Any] = {}  # the parts that format 2 lacks
        if "decisions" in store.check(step_id).digests:
            later["decisions"] = Decisions.model_validate_json(store.load(step_id, "decisions"))
            histories = store.load(step_id, "histories").items()
            later["histories"] = {cycle: CycleHistory.model_validate_json(text) for cycle, text in histories}
        if "published" in store.check(step_id).digests:
            later["published"], later["linking_errors"] = store.load(step_id, "published")
            later["carried"] = Carried(*store.load(step_id, "carried"))
            later["released"] = store.load(step_id, "released")
        if "superseded" in store.check(step_id).digests:
            later["superseded"] = {
                cycle: {
                    domain: {name: Delivery(*each) for name, each in own.items()}
                    for domain, own in domains.items()
                }
                for cycle, domains in store.load(step_id, "superseded").items()
            }
        return cls(
            study.model_copy(update=resolved),
            ItemTable.model_validate_json(store.load(step_id, "items")),
            store.load(step_id, "banks"),
            {
                name: InputFile(hashed, size, None)
                for name, (hashed, size) in store.load(step_id, "files").items()
            },
            store.load(step_id, "references"),
            **later,
        )


class Unsettled(Refusal):
    """A file may still be arriving."""


def gather(
    path: Path,
    store: Store,
    last: Results | None,
    remove: Collection[str] = (),
    settle: float | None = None,
    threads: int = 1,
) -> Inputs:
    """`remove` names cycles and files that may be gone. Each file must have rested for `settle` seconds."""
    study = load_study(path)
    Problems(_vanished(study, last, remove)).refuse_any()
    known, started = _remembered(store), time.time_ns()
    paths = paths_of(study)
    Problems(_too_large(study, paths)).refuse_any()

    def hashed(name: str) -> InputFile:
        stamp, file = stamp_of(paths[name]), known.get(name)
        if settle is not None and (
            started - min(stamp[1:3]) < settle * 1e9 or is_open_for_writing(paths[name])
        ):
            raise Unsettled(
                Problem(file=name, rule="it may still be arriving", fix="A later run will take it.")
            )
        return file if file and file.stamp == stamp else InputFile(sha256_of(paths[name]), stamp[0], stamp)

    files = dict(zip(paths, in_threads(hashed, paths, threads), strict=True))
    items = read_item_table(study)
    decisions = read_decisions(study, items)
    banks = {name: bank for name in study.banks if (bank := read_bank(study, name)) is not None}
    reusable = {
        name: file
        for name, file in files.items()
        if file.stamp and file.stamp[2] < started - CLOCK_TICK * 1e9
    }
    published, linking_errors = read_published_tables(study, items)
    small = (study.file.name, *(name for _, name in study.tables))
    require_unchanged(study.folder, {name: files[name] for name in small})
    files[study.items] = files[study.items]._replace(hash=store.keyed(files[study.items].hash))
    references = dict(last.view("scales").select("domain", "reference").rows()) if last else {}
    recomputation = last.view("versions")["recomputation"][0] if last else None
    inputs = Inputs(study, items, banks, files, references, reusable, recomputation, decisions)
    histories = cycle_histories(last, store, inputs.file_hashes, items)
    released = released_jurisdictions(last) if last and study.has_jurisdictions else {}
    return replace(
        inputs, histories=histories, published=published, linking_errors=linking_errors, released=released
    )


def remember_hashes(store: Store, inputs: Inputs) -> None:
    """Store the files' hashes. Hashing a gigabyte again would be most of an update with nothing new."""
    if inputs.reusable != _remembered(store):
        store.write_text(HASHES, json.dumps(inputs.reusable))


def paths_of(study: Study) -> dict[str, Path]:
    small = {name: study.folder / name for name in (study.file.name, *(name for _, name in study.tables))}
    data = {name: path for cycle in study.cycles for name, path in cycle.paths.items()}
    if not small[study.items].is_file():
        read_item_table(study)  # which refuses in the reader's words
    return small | data


def stamp_of(path: Path) -> list[int]:
    """Size, time of modification, time of change and inode."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, changed_at(status), status.st_ino]


def require_unchanged(folder: Path, files: dict[str, InputFile]) -> None:
    """Refuse a file that has changed since it was hashed: its result would be stored under a wrong id."""
    rule, fix = "it changed while it was being read", "Update again when it is complete."
    Problems(
        Problem(file=name, rule=rule, fix=fix)
        for name, file in files.items()
        if not (folder / name).exists() or stamp_of(folder / name) != file.stamp
    ).refuse_any()


def _too_large(study: Study, paths: dict[str, Path]) -> Iterator[Problem]:
    data = {name for cycle in study.cycles for name in cycle.paths}
    for name, path in paths.items():
        limit = limits.FILE_BYTES if name in data else limits.SETTINGS_BYTES
        if path.stat().st_size > limit:
            fix = (
                "Split the cycle into several files." if name in data else "Check that it is the right file."
            )
            yield Problem(file=name, rule=f"it is larger than the limit of {limit // 2**20:,} MiB", fix=fix)


def _remembered(store: Store) -> dict[str, InputFile]:
    try:
        return {
            name: InputFile(*file) for name, file in json.loads((store.private / HASHES).read_bytes()).items()
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _vanished(study: Study, last: Results | None, remove: Collection[str]) -> Iterator[Problem]:
    before: dict[str, list[str]] = {}
    for cycle, file in last.view("inputs").select("cycle", "file").drop_nulls().rows() if last else ():
        before.setdefault(cycle, []).append(file)
    now, gone = {cycle.name: cycle.paths for cycle in study.cycles}, {}
    for cycle, files in before.items():
        if cycle not in now:
            gone[cycle] = f'the published cycle "{cycle}", from {some(files)}, is no longer in the study'
        elif len(now[cycle]) < len(files):
            # A file under another name is a replacement, and one that is merely unlisted is a choice.
            lost = (file for file in files if not (study.folder / file).exists())
            gone |= {file: f'the file {file} of the published cycle "{cycle}" has vanished' for file in lost}
    for name, rule in gone.items():
        if name not in remove:
            fix = f'Put it back or, to go on without it, update once with --remove "{name}".'
            yield Problem(rule=rule, fix=fix)
    for name in remove:
        if name not in gone:
            fix = "Take the cycle or file out of the study first, or leave the option out."
            raise Refusal(Problem(rule=f'--remove names "{name}", which has not left the study', fix=fix))
