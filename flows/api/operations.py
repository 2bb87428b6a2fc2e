"""`check`, `update`, `verify`, `release` and `erase`. Each takes a study's path, and raises `Refusal`.

Progress goes to the logger `trendlink`, at the level INFO.
"""

from collections.abc import Collection
from pathlib import Path

from trendlink.flows.audit.erasure import Erasure, erase_versions
from trendlink.flows.audit.releases import Release, release_newest
from trendlink.flows.pipeline.publish import UpdateResult, run_update
from trendlink.flows.pipeline.reproduce import Verification, verify_version
from trendlink.flows.pipeline.run import Runner
from trendlink.flows.pipeline.trial import CheckResult, check_study
from trendlink.flows.warehouse.results import warehouse_folder


def check(
    study: Path | str = ".", *, warehouse: Path | str | None = None, threads: int | None = None
) -> CheckResult:
    """Run the update's plan without publishing, and store nothing.

    Bad input is refused. Findings are returned, and `stops` says whether one would stop `update`.
    """
    return check_study(Path(study), warehouse_folder(study, warehouse), Runner(threads))


def update(
    study: Path | str = ".",
    *,
    warehouse: Path | str | None = None,
    revise: str | None = None,
    remove: Collection[str] = (),
    recompute: bool = False,
    threads: int | None = None,
) -> UpdateResult:
    """Compute the steps that are not stored yet and publish a version, without Prefect.

    `revise` is the reason for moving released figures. `remove` names published cycles or files that have
    left the study. `recompute` computes every step again, under today's methods.
    """
    folder = warehouse_folder(study, warehouse)
    return run_update(Path(study), folder, Runner(threads), revise=revise, remove=remove, recompute=recompute)


def verify(
    study: Path | str = ".",
    *,
    warehouse: Path | str | None = None,
    version: int | str | None = None,
    threads: int | None = None,
) -> Verification:
    """Check that a version is as it was published, and compute it again from the warehouse alone."""
    return verify_version(warehouse_folder(study, warehouse), version, Runner(threads))


def release(study: Path | str, name: str, *, warehouse: Path | str | None = None) -> Release:
    """Freeze the newest version's figures as published."""
    return release_newest(warehouse_folder(study, warehouse), name.strip())


def erase(
    study: Path | str, versions: Collection[int | str], reason: str, *, warehouse: Path | str | None = None
) -> Erasure:
    """Delete the private data that only these old versions use, and those that no version uses."""
    versions = [versions] if isinstance(versions, int | str) else versions
    return erase_versions(warehouse_folder(study, warehouse), versions, reason)
