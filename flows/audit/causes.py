"""Why two versions differ: their files, keys, settings and code."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trendlink.flows.warehouse.results import Results
from trendlink.schemas.problems import some


@dataclass(frozen=True)
class Cause:
    kind: str  # file, key, setting or code
    action: str  # added, removed or changed
    subject: str
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        values = f": {self.before or 'none'} -> {self.after or 'none'}" if self.action == "changed" else ""
        return f"{self.action} {self.subject}{values if self.kind != 'key' else ''}"


def causes(old: Results, new: Results) -> list[Cause]:
    return [*_settings(old, new), *_files(old, new), *_code(old, new)]


def summary(found: list[Cause]) -> str:
    """One sentence for each action."""
    by_action = defaultdict(list)
    for cause in found:
        by_action[cause.action].append(cause.subject)
    sentences = (f"{action.capitalize()} {some(subjects, 6)}." for action, subjects in by_action.items())
    return " ".join(sentences) or "Reordered the analyses, or listed items that no cycle of them has."


def _compared(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, str, Any, Any]]:
    for name in before | after:
        if (old := before.get(name)) != (new := after.get(name)):
            yield "added" if old is None else "removed" if new is None else "changed", name, old, new


def _settings(old: Results, new: Results) -> Iterator[Cause]:
    before, after = (dict[str, dict[str, str]]() for _ in range(2))
    for results, subjects in ((old, before), (new, after)):
        for subject, setting, value in results.view("settings").select("subject", "setting", "value").rows():
            subjects.setdefault(subject, {})[setting] = value
    # The list of cycles is news only where the cycles of both versions have changed their order.
    orders = [json.loads(own["study"].pop("cycles")) for own in (before, after)]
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


def _files(old: Results, new: Results) -> Iterator[Cause]:
    """The study file and the item table are told by their settings."""
    before, after = (
        {
            file: hashed[:12]
            for role, file, hashed in results.view("inputs")["role", "file", "hash"].rows()
            if role not in ("study", "items")
        }
        for results in (old, new)
    )
    for action, file, was, now in _compared(before, after):
        yield Cause("file", action, f"the file {file}", was, now)


def _code(old: Results, new: Results) -> Iterator[Cause]:
    def described(results: Results) -> dict[str, str]:
        row = results.view("versions").row(0, named=True)
        libraries = {f"the version of {name}": own for name, own in json.loads(row["libraries"]).items()}
        return {"trendlink's code": f"{row['trendlink_version']} ({row['code_version']})"} | libraries

    for action, subject, was, now in _compared(described(old), described(new)):
        yield Cause("code", action, subject, was, now)
