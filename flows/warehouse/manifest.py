"""private/manifest.json: which results were last published, so that lost or older ones are noticed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from trendlink.flows.warehouse.connection import Connection
from trendlink.schemas.problems import Problem, Refusal

RESULTS = "trends.duckdb"
MANIFEST = "private/manifest.json"
SECRET = "private/secret"


@dataclass(frozen=True)
class History:
    """What only ever grows in a file of results."""

    study_ids: list[str]  # of each version, in order
    n_releases: int
    n_erasures: int

    @classmethod
    def of(cls, connection: Connection) -> "History":
        query = """
            SELECT list(study_id ORDER BY version),
                (SELECT count(*) FROM stored.releases), (SELECT count(*) FROM stored.erasures)
            FROM stored.versions
        """
        [(study_ids, *counts)] = connection.execute(query).fetchall()
        return cls(study_ids or [], *counts)


@dataclass(frozen=True)
class Manifest:
    """It is replaced just after the results, so after a kill it can be behind them, and never ahead."""

    history: History
    results_hash: str
    secret_hash: str

    @classmethod
    def read(cls, warehouse: Path) -> "Manifest | None":
        """None for an analyst, who may not read it, and where no release since 0.3.0 has published."""
        try:
            stored = json.loads((warehouse / MANIFEST).read_bytes())
            return cls(**stored | {"history": History(**stored["history"])})
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except (ValueError, TypeError, KeyError):
            fix = "Restore it from a backup. Or delete it, and the next version writes it again."
            raise Refusal(Problem(file=str(warehouse / MANIFEST), rule="it is damaged", fix=fix)) from None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def require_kept(self, warehouse: Path, history: History | None) -> None:
        """Refuse results, or their absence, that lack something which was published here."""
        known = self.history
        if history is None:
            raise lost_results(warehouse, f"it is missing, and version {len(known.study_ids)} was published")
        if any(ours != theirs for ours, theirs in zip(known.study_ids, history.study_ids, strict=False)):
            rule = "it belongs to another warehouse than the folder private/ beside it"
            fix = "Restore both from the same backup."
            raise Refusal(Problem(file=str(warehouse / RESULTS), rule=rule, fix=fix))
        if (newest := len(history.study_ids)) < len(known.study_ids):
            rule = f"it is an older copy, which ends with version {newest} of {len(known.study_ids)}"
            raise lost_results(warehouse, rule)
        if history.n_releases < known.n_releases or history.n_erasures < known.n_erasures:
            raise lost_results(warehouse, "it is an older copy, from before the last release or erasure")


def lost_results(warehouse: Path, rule: str, witness: str = MANIFEST) -> Refusal:
    fix = (
        f"Restore the newest {RESULTS} from a backup. If it is lost for good, delete {witness} to go on "
        "without the later versions and releases; their numbers will then be used again."
    )
    return Refusal(Problem(file=str(warehouse / RESULTS), rule=rule, fix=fix))
