"""Why two versions differ: their files, keys, settings, methods and code."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from trendlink.schemas.problems import some

ViewReader = Callable[[str], pl.DataFrame]  # a version's rows of a view, by its name


@dataclass(frozen=True)
class Cause:
    kind: str  # file, key, setting, method or code
    action: str  # added, removed or changed
    subject: str
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        values = f": {self.before or 'none'} -> {self.after or 'none'}" if self.action == "changed" else ""
        return f"{self.action} {self.subject}{values if self.kind != 'key' else ''}"


def causes(old: ViewReader, new: ViewReader) -> list[Cause]:
    return [*_settings(old, new), *_files(old, new), *_methods(old, new), *_code(old, new)]


def summary(listed: list[Cause]) -> str:
    """One sentence for each action."""
    by_action = defaultdict(list)
    # A cycle that comes or goes brings its items' rows along.
    cycles = tuple(
        f" in {cause.subject.removeprefix('cycle ')}"
        for cause in listed
        if cause.subject.startswith("cycle ")
    )
    for cause in listed:
        is_implied = cause.subject.startswith("item ") and cause.subject.endswith(cycles)
        if cause.action == "changed" or not is_implied:
            by_action[cause.action].append(cause.subject)
    sentences = (f"{action.capitalize()} {some(subjects, 6)}." for action, subjects in by_action.items())
    unchanged = "No file, key or setting changed, apart from the order of analyses or unused items."
    return " ".join(sentences) or unchanged


def _compared(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, str, Any, Any]]:
    for name in before | after:
        if (old := before.get(name)) != (new := after.get(name)):
            yield "added" if old is None else "removed" if new is None else "changed", name, old, new


def _settings(old: ViewReader, new: ViewReader) -> Iterator[Cause]:
    before, after = (dict[str, dict[str, str]]() for _ in range(2))
    for view, subjects in ((old, before), (new, after)):
        for subject, setting, value in view("settings").select("subject", "setting", "value").rows():
            subjects.setdefault(subject, {})[setting] = value
    # The list of cycles is news only where the cycles of both versions have changed their order.
    orders = [json.loads(subjects["study"].pop("cycles")) for subjects in (before, after)]
    kept = [", ".join(cycle for cycle in order if all(cycle in each for each in orders)) for order in orders]
    before["study"]["order of cycles"], after["study"]["order of cycles"] = kept
    for action, subject, were, are in _compared(before, after):
        if action != "changed":
            yield Cause("setting", action, subject)
            continue
        for _, setting, was, now in _compared(were, are):
            if setting == "scoring":
                yield Cause("key", action, f"the key or codes of {subject}", json.loads(was), json.loads(now))
            else:
                yield Cause("setting", action, f"{setting} of {subject}", was, now)


def _files(old: ViewReader, new: ViewReader) -> Iterator[Cause]:
    """The study file, the item table and the decisions are compared by their settings."""
    before, after = (
        {
            file: hashed[:12]
            for role, file, hashed in view("inputs")["role", "file", "hash"].rows()
            if role not in ("study", "items", "decisions")
        }
        for view in (old, new)
    )
    for action, file, was, now in _compared(before, after):
        yield Cause("file", action, f"the file {file}", was, now)


def _methods(old: ViewReader, new: ViewReader) -> Iterator[Cause]:
    before, after = (dict(view("lineage")["step", "method_version"].rows()) for view in (old, new))
    for action, step, was, now in _compared(before, after):
        if action == "changed":
            yield Cause("method", action, f"the method of the step {step}", str(was), str(now))
    if old("versions")["recomputation"][0] != new("versions")["recomputation"][0]:
        yield Cause("method", "recomputed", "every step")


def _code(old: ViewReader, new: ViewReader) -> Iterator[Cause]:
    def described(view: ViewReader) -> dict[str, str]:
        row = view("versions").row(0, named=True)
        libraries = {
            f"the version of {name}": version for name, version in json.loads(row["libraries"]).items()
        }
        return {"trendlink's code": f"{row['trendlink_version']} ({row['code_version']})"} | libraries

    for action, subject, was, now in _compared(described(old), described(new)):
        yield Cause("code", action, subject, was, now)
