"""The private part of a warehouse: each finished step's result, under its id."""

import hmac
import json
import logging
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Self
from zipfile import BadZipFile, ZipFile

from filelock import FileLock, Timeout

from trendlink.flows.warehouse import codec, system
from trendlink.flows.warehouse.files import put_in_place, sha256_of
from trendlink.flows.warehouse.manifest import RESULTS, SECRET, History, Manifest, lost_results
from trendlink.flows.warehouse.results import newest
from trendlink.schemas.problems import Problem, Refusal, some

logger = logging.getLogger(__name__)

PATIENCE = 60  # seconds that a writer waits for another
SEAL_LENGTH = 64
DRAFTS = ".drafts"  # what a killed writer leaves here, the next one deletes
OVERLAY = ".overlay-"
_DAMAGE = (BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class StepRecord:
    """What is known of a finished step without loading its result."""

    digests: dict[str, str]  # of each part of the result; they name the steps that build on it
    facts: dict[str, Any]  # the little that a plan needs of the result
    made: dict[str, Any]  # when, by which code and libraries, and in which Prefect run


@dataclass(frozen=True)
class Store:
    """A step is a zip file of its parts. Its last bytes are a keyed hash of its id and all the rest."""

    private: Path
    secret: bytes
    base: Path | None = None  # of an overlay: the private folder whose steps it reads, and never changes

    @classmethod
    def of(cls, warehouse: Path) -> Self:
        """A warehouse that is not there yet gets a secret, which `writing` keeps."""
        private, manifest = warehouse / "private", Manifest.read(warehouse)
        if manifest and not (warehouse / RESULTS).exists():
            manifest.require_kept(warehouse, None)
        if (warehouse / SECRET).exists():
            store = cls(private, _read_secret(warehouse / SECRET))
            _require_own_secret(store, manifest)
            if manifest is None:
                _require_stored_versions(store)
            return store
        if any(private.glob("steps/*")):
            raise _wrong_secret(warehouse / SECRET, "it is missing")
        if (warehouse / RESULTS).exists():
            rule = "the warehouse has its results but not its private folder"
            fix = "Results can be read without it. For anything else, restore private/ from a backup."
            raise Refusal(Problem(file=str(warehouse), rule=rule, fix=fix))
        return cls(private, secrets.token_bytes(32))

    def __repr__(self) -> str:
        return f"Store({self.private})"

    def keyed(self, value: Any) -> str:
        """A hash that cannot be matched by trying the few values of an answer key."""
        return hmac.new(self.secret, codec.digest(value).encode(), sha256).hexdigest()

    def step_file(self, step_id: str) -> Path:
        return self._located(Path("steps", step_id))

    def cycle_file(self, step_id: str) -> Path:
        return self._located(Path("cycles", f"{step_id}.duckdb"))

    def files(self) -> list[Path]:
        """Every stored step and cycle. A file's stem is its step's id."""
        return [*self.private.glob("steps/*"), *self.private.glob("cycles/*")]

    @contextmanager
    def overlay(self) -> Iterator[Self]:
        """A store that has this one's steps, and forgets its own. Those stay in private/, if it exists."""
        with TemporaryDirectory(
            prefix=OVERLAY, dir=self.private if self.private.is_dir() else None
        ) as folder:
            overlay = replace(self, private=Path(folder), base=self.private)
            overlay.make_folders()
            yield overlay

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the warehouse's own disk, so that a draft can be renamed into place."""
        folder = self.private / DRAFTS / secrets.token_hex(8)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def record(self, step_id: str) -> StepRecord | None:
        """None unless the step is finished."""
        try:
            with ZipFile(self.step_file(step_id)) as archive:
                record = StepRecord(**json.loads(archive.read("record.json")))
        except FileNotFoundError:
            return None
        except _DAMAGE:
            raise self._altered(self.step_file(step_id)) from None
        return record if "cycle_file" not in record.facts or self.cycle_file(step_id).exists() else None

    def save(
        self, step_id: str, parts: Mapping[str, Any], facts: dict[str, Any], made: dict[str, Any]
    ) -> None:
        with self.scratch() as folder:
            with ZipFile(folder / "step", "w") as archive:
                trees = {name: codec.encode(value, archive) for name, value in parts.items()}
                record = StepRecord({name: codec.digest(tree) for name, tree in trees.items()}, facts, made)
                archive.writestr("parts.json", json.dumps(trees))
                archive.writestr("record.json", json.dumps(asdict(record)))
                archive.comment = bytes(SEAL_LENGTH)
            with (folder / "step").open("r+b") as file:
                file.write(self._seal(step_id, file))
            self._require_seal(step_id, folder / "step")
            put_in_place(folder / "step", self.private / "steps" / step_id, system.OWNER)

    def load(self, step_id: str, part: str) -> Any:
        return self.opened(step_id).load(part)

    def opened(self, step_id: str) -> "OpenStep":
        """For loading several parts. The file is closed with the last reference to it."""
        with self.naming_damage(step_id):
            archive = ZipFile(self.step_file(step_id))
            return OpenStep(self, step_id, archive, json.loads(archive.read("parts.json")))

    @contextmanager
    def naming_damage(self, step_id: str) -> Iterator[None]:
        try:
            yield
        except (OSError, *_DAMAGE):
            self.check(step_id)  # which refuses if the fault is the file's
            raise

    def check(self, step_id: str) -> StepRecord:
        """Refuse a step whose files are not, byte for byte, as they were written."""
        path = self.step_file(step_id)
        if not path.exists():
            raise self._lost(path)
        self._require_seal(step_id, path)
        if (record := self.record(step_id)) is None:
            raise self._lost(self.cycle_file(step_id))
        if "cycle_file" in record.facts and sha256_of(self.cycle_file(step_id)) != record.facts["cycle_file"]:
            raise self._altered(self.cycle_file(step_id))
        return record

    def discard(self, step_id: str) -> None:
        """Only for a step that no version names."""
        for path in (self.step_file(step_id), self.cycle_file(step_id)):
            if path.is_relative_to(self.private):
                path.unlink(missing_ok=True)

    def make_folders(self) -> None:
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("steps", "cycles"):
            (self.private / name).mkdir(exist_ok=True)

    def write_text(self, name: str, text: str) -> None:
        with self.scratch() as folder:
            (folder / name).write_text(text, encoding="utf-8")
            put_in_place(folder / name, self.private / name, system.OWNER)

    def _located(self, name: Path) -> Path:
        return self.base / name if self.base and (self.base / name).exists() else self.private / name

    def _seal(self, step_id: str, file: BinaryIO) -> bytes:
        """The keyed hash of a step's id and content. The file is left at the start of its stored seal."""
        content, left = sha256(), os.fstat(file.fileno()).st_size - SEAL_LENGTH
        while left > 0 and (block := file.read(min(left, 2**20))):
            content.update(block)
            left -= len(block)
        return self.keyed([step_id, content.hexdigest()]).encode()

    def is_sealed(self, step_id: str, path: Path) -> bool:
        with path.open("rb") as file:
            return self._seal(step_id, file) == file.read()

    def _require_seal(self, step_id: str, path: Path) -> None:
        if not self.is_sealed(step_id, path):
            raise self._altered(self.step_file(step_id))

    def _altered(self, path: Path) -> Refusal:
        fix = "Restore it from a backup. Or delete it, and the next update makes it again if it needs it."
        return Refusal(Problem(file=self._shown(path), rule="the stored file was altered", fix=fix))

    def _lost(self, path: Path) -> Refusal:
        fix = "Restore it from a backup. The next update makes it again only if it needs it."
        return Refusal(Problem(file=self._shown(path), rule="the stored file is missing", fix=fix))

    def _shown(self, path: Path) -> str:
        return Path("private", *path.parts[-2:]).as_posix()


@dataclass(frozen=True)
class OpenStep:
    store: Store
    step_id: str
    archive: ZipFile
    trees: dict[str, Any]  # by part

    def load(self, part: str) -> Any:
        with self.store.naming_damage(self.step_id):
            return codec.decode(self.trees[part], self.archive)


def _read_secret(path: Path) -> bytes:
    text = path.read_bytes().strip()
    if not re.fullmatch(b"[0-9a-f]{64}", text):
        raise _wrong_secret(path, "it is damaged" if text else "it is empty")
    return bytes.fromhex(text.decode())


def _require_own_secret(store: Store, manifest: Manifest | None) -> None:
    """Under another secret every id would be new, and every stored version would look altered."""
    path = store.private.parent / SECRET
    if manifest and manifest.secret_hash == sha256_of(path):
        return
    steps = sorted(store.private.glob("steps/*"), key=lambda step: step.stat().st_size)
    if (steps or manifest) and not any(store.is_sealed(step.name, step) for step in steps):
        raise _wrong_secret(path, "it is not the secret that this warehouse was written with")


def _wrong_secret(path: Path, rule: str) -> Refusal:
    fix = "Restore it from a backup. Results can be read without it."
    return Refusal(Problem(file=str(path), rule=rule, fix=fix))


def _require_stored_versions(store: Store) -> None:
    """Format 2 has no manifest, but each of its versions stored its study just before it was published."""
    studies = {}
    for path in store.private.glob("steps/*"):
        with suppress(Refusal):
            if (record := store.record(path.name)) and "study" in record.digests and not record.facts:
                studies[path.name] = record.made["computed_at"]
    if not studies:
        return
    with newest(store.private.parent) as results:
        known = History.of(results.connection).study_ids if results else []
    last = max((studies[name] for name in known if name in studies), default="")
    if later := [f"private/steps/{name}" for name, time in studies.items() if time > last]:
        rule = "it is an older copy, or another warehouse's" if known else "it is missing"
        rule += ", and private/ holds versions that it lacks"
        raise lost_results(store.private.parent, rule, some(later, len(later)))


def private_folder(warehouse: Path) -> Path:
    """Make private/ if need be. A copy made without permissions must not stay open to others."""
    private = warehouse / "private"
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    system.restrict(private, 0o700)
    if (results := warehouse / RESULTS).exists() and results.stat().st_mode & 0o007:
        system.restrict(results, system.GROUP)
    return private


@contextmanager
def writing(warehouse: Path) -> Iterator[Store]:
    """The warehouse's one writer. The system releases the lock however the process ends."""
    Store.of(warehouse)
    private = warehouse / "private"
    made = [folder for folder in (private, warehouse) if not folder.exists()]
    lock = FileLock(private_folder(warehouse) / "lock", mode=system.OWNER_WRITES)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for another update of this warehouse.")
            lock.acquire(timeout=PATIENCE)
    except Timeout:
        rule, fix = "another update is writing to this warehouse", "Try again when it has finished."
        raise Refusal(Problem(file=str(warehouse), rule=rule, fix=fix)) from None
    try:
        store = Store.of(warehouse)
        store.make_folders()
        shutil.rmtree(private / DRAFTS, ignore_errors=True)
        if not (warehouse / SECRET).exists():
            store.write_text("secret", store.secret.hex())
        yield store
    finally:
        shutil.rmtree(private / DRAFTS, ignore_errors=True)
        # A first update that has stored nothing leaves nothing.
        if private in made and not (warehouse / RESULTS).exists() and not any(private.glob("*/*")):
            shutil.rmtree(private, ignore_errors=True)
            if warehouse in made:
                with suppress(OSError):
                    warehouse.rmdir()
        lock.release()
