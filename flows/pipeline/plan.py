"""The steps behind a version, each named by its inputs, its settings and the code.

A step is named by the content of its inputs, and not by the steps that made them. So a change that leaves
a cycle's scores or item parameters as they were stops there, and a step has no id until its inputs exist.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

from trendlink.flows.ingest import ingest_settings
from trendlink.flows.pipeline.code import code_version
from trendlink.flows.pipeline.inputs import Inputs
from trendlink.flows.warehouse.store import Record, Store
from trendlink.schemas.items import ONE_DOMAIN
from trendlink.schemas.problems import Problem, Refusal, some
from trendlink.schemas.spelling import folded
from trendlink.schemas.study import Cycle

# In the order in which they run, so that all input is checked before anything is fitted.
KINDS = ("scan", "read", "score", "calibrate", "link", "compare", "draw", "estimate", "tabulate")
CHECKING = KINDS[:3]
# No step needs the comparison of methods, so it runs beside the estimates.
_TURNS = {kind: KINDS.index("estimate" if kind == "compare" else kind) for kind in KINDS}


def label_of(kind: str | None, analysis: str | None, domain: str | None, cycle: str | None) -> str:
    words = [kind, None if domain == ONE_DOMAIN else domain, cycle, analysis and f"({analysis})"]
    return " ".join(word for word in words if word)


@lru_cache(maxsize=2**16)
def name_mark(store: Store, name: str) -> str:
    """Stands for a cell that may be a column's name, and may as well be a student's."""
    return store.keyed(folded(name))[:10]


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    kind: str
    analysis: str | None
    domain: str | None
    cycle: str | None
    id: str | None  # None while it waits for another step
    settings: dict[str, Any]  # may be published
    needs: dict[str, tuple[str, str]]  # for each role, the id of a step and the name of one of its parts
    parents: tuple[str, ...]  # the ids of all steps that it builds on
    files: tuple[str, ...]
    given: dict[str, Any]  # the objects that the id stands for; they can hold answer keys
    record: Record | None  # None until it is finished

    @property
    def label(self) -> str:
        return label_of(self.kind, self.analysis, self.domain, self.cycle)

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.facts if self.record else {}


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: Inputs
    steps: tuple[Step, ...]  # one that analyses share is listed for each, under one id
    cycles: dict[str, list[str]]  # those that have each domain
    references: dict[str, str]  # by domain

    @property
    def is_done(self) -> bool:
        return all(step.record for step in self.steps)

    def next_steps(self) -> list[Step]:
        """The missing steps of the earliest turn that has any. They are independent of each other."""
        ready = {step.id: step for step in reversed(self.steps) if step.id and not step.record}
        first = min((_TURNS[step.kind] for step in ready.values()), default=None)
        return [
            step for step in self.steps if ready.get(step.id or "") is step and _TURNS[step.kind] == first
        ]

    def find(self, kind: str, analysis: str, domain: str) -> list[Step]:
        """The steps of this kind behind an analysis of a domain, in the order of the cycles."""
        return [
            step
            for step in self.steps
            if step.kind == kind
            and step.analysis in (None, analysis)
            and step.domain in (None, domain)
            and step.cycle in (None, *self.cycles[domain])
        ]

    def __str__(self) -> str:
        lines = []
        for kind in KINDS:
            steps = [step for step in self.steps if step.kind == kind]
            missing = {step.id: step for step in steps if step.id and not step.record}
            names = (label_of(None, None, step.domain, step.cycle) for step in missing.values())
            named = some(dict.fromkeys(name for name in names if name))
            counts = {
                "stored": len({step.id for step in steps if step.record}),
                f"to compute ({named})" if named else "to compute": len(missing),
                "to follow, unless their inputs turn out as before": sum(step.id is None for step in steps),
            }
            if steps:
                lines.append(f"  {kind:<10} " + ", ".join(f"{n} {state}" for state, n in counts.items() if n))
        return "\n".join(lines)


def make_plan(inputs: Inputs, store: Store, read: Mapping[str, str] | None = None) -> Plan:
    """Plan as far as the stored steps allow. `read` has the ids of cycles whose files are not to be read."""
    planner, study = _Planner(inputs, store), inputs.study
    reads = [planner.read(cycle, (read or {}).get(cycle.name)) for cycle in study.cycles]
    scored = {domain: planner.score(reads, domain) for domain in inputs.items.domains}
    scored = {domain: own for domain, own in scored.items() if own}
    references = {domain: _reference(inputs, domain, own) for domain, own in scored.items()}
    for analysis in study.analyses:
        for domain, own in scored.items():
            planner.analyse(analysis, domain, own, references[domain])
    return Plan(inputs, tuple(planner.steps), {d: list(own) for d, own in scored.items()}, references)


def _reference(inputs: Inputs, domain: str, cycles: Mapping[str, Step]) -> str:
    named = inputs.study.scale(domain).reference
    reference = named or inputs.references.get(domain) or next(iter(cycles))
    if reference not in cycles:
        where = "[scale]" if domain == ONE_DOMAIN else f"[scale.domains.{domain}]"
        has = "is no longer in the study" if not named else f"has no item of the domain {domain}"
        fix = f"Name one of {some(cycles)} as reference under {where}."
        raise Refusal(Problem(rule=f'the reference cycle "{reference}" {has}', fix=fix))
    return reference


@dataclass
class _Planner:
    inputs: Inputs
    store: Store
    steps: list[Step] = field(default_factory=list)

    def add(
        self,
        kind: str,
        place: tuple[str | None, str | None, str | None],
        settings: dict[str, Any],
        needs: Mapping[str, tuple[Step, str]] = {},
        *,
        after: Iterable[Step] = (),
        files: Iterable[str] = (),
        unpublished: Any = None,
        known_id: str | None = None,
        **given: Any,
    ) -> Step:
        """`after` are steps whose facts have gone into the settings."""
        parents, files, step_id = [*(step for step, _ in needs.values()), *after], tuple(files), known_id
        if known_id is None and all(step.record for step in parents):
            digests = {role: step.record.digests[part] for role, (step, part) in needs.items() if step.record}
            hashes = [self.inputs.files[name].hash for name in files]
            step_id = self.store.keyed([kind, code_version(), settings, unpublished, digests, hashes])[:32]
        step = Step(
            kind,
            *place,
            step_id,
            settings,
            {role: (str(step.id), part) for role, (step, part) in needs.items()},
            tuple(dict.fromkeys(str(step.id) for step in parents)),
            files,
            given,
            self.store.record(step_id) if step_id else None,
        )
        self.steps.append(step)
        return step

    def read(self, cycle: Cycle, known_id: str | None) -> Step:
        place, table, scans = (None, None, cycle.name), self.inputs.items, []
        layout = cycle.model_dump(mode="json", exclude={"name", "folder"}, exclude_defaults=True)
        rows = list(table.of_cycle(cycle.name).values())
        given: dict[str, Any] = {
            "cycle": cycle,
            "hashed": {name: (path, self.inputs.files[name]) for name, path in cycle.paths.items()},
        }
        # A new cycle's items are looked for in the old files too. Their headers spare reading them again.
        if not (known_id or cycle.long or all(row.cycle for row in rows)):
            scans = [self.add("scan", place, layout, files=cycle.files, **given)]
            if names := set(scans[0].facts.get("names", ())):
                # Where no item is found, reading says what is wrong.
                rows = [
                    row for row in rows if row.cycle or name_mark(self.store, row.column) in names
                ] or rows
        table = table.model_copy(update={"rows": tuple(rows)})
        return self.add(
            "read",
            place,
            layout,
            after=scans,
            files=cycle.paths,
            unpublished=ingest_settings(cycle, table),
            known_id=known_id,
            items=table,
            **given,
        )

    def score(self, reads: list[Step], domain: str) -> dict[str, Step]:
        """The cycles that have the domain, or may have it."""
        scores = {}
        for read in reads:
            rules = self.inputs.items.rules(str(read.cycle), domain)
            found = set(read.facts["items"] if read.record else rules["items"])
            rules["items"] = {item: rule for item, rule in rules["items"].items() if item in found}
            if rules["items"]:
                settings = {key: value for key, value in rules.items() if key != "items"}
                place, needs = (None, domain, read.cycle), {"cycle": (read, "id")}
                step = self.add("score", place, settings, needs, unpublished=rules, rules=rules)
                if step.facts.get("items", True):
                    scores[str(read.cycle)] = step
        return scores

    def analyse(self, name: str, domain: str, scores: dict[str, Step], reference: str) -> None:
        study, table = self.inputs.study, self.inputs.items
        analysis, models, testlets = study.analyses[name], table.models(domain), table.testlets(domain)

        def of_items(described: dict[str, str], steps: Iterable[Step]) -> dict[str, str]:
            items = (item for step in steps for item in step.facts.get("items", ()))
            return {item: described[item] for item in items if item in described}

        def sample(cycle: str) -> dict[str, tuple[Step, str]]:
            return {f"{part}:{cycle}": (scores[cycle], part) for part in ("responses", "design")}

        fits = {}
        for cycle, score in scores.items():
            own = asdict(analysis.fit) | {"cycle": cycle, "models": of_items(models, [score])}
            step = self.add("calibrate", (name, domain, cycle), own, sample(cycle), options=analysis.fit)
            fits[f"fit:{cycle}"] = step, "fit"

        place = (name, domain, None)
        settings = analysis.settings() | {
            "cycles": list(scores),
            "reference": reference,
            "testlets": of_items(testlets, scores.values()),
            "models": of_items(models, scores.values()),
        }
        link = self.add(
            "link",
            place,
            settings,
            fits | {role: need for cycle in scores for role, need in sample(cycle).items()},
            files=[study.banks[name]] if name in study.banks else [],
            analysis=analysis,
            bank=self.inputs.banks.get(name),
        )
        self.add("compare", place, settings, fits, analysis=analysis)
        estimates = {}
        for cycle, score in scores.items():
            estimates[f"estimates:{cycle}"] = self.estimate(link, score, sample(cycle)), "estimates"
        settings = {"cycles": list(scores), "scale_sd": study.scale(domain).sd}
        self.add("tabulate", place, settings, estimates | {"errors": (link, "errors")})

    def estimate(self, link: Step, score: Step, sample: dict[str, tuple[Step, str]]) -> Step:
        """It depends on the link only through this cycle's item parameters, mean and SD."""
        study, cycle = self.inputs.study, str(score.cycle)
        place, options, scale = (
            (link.analysis, link.domain, cycle),
            study.population,
            study.scale(str(link.domain)),
        )
        draws = {"plausible_values": options.plausible_values, "seed": options.seed}
        needs = sample | {part: (score, part) for part in ("groups", "covariates")}
        draw = self.add("draw", place, draws, needs | {"parameters": (link, f"parameters:{cycle}")})
        own = link.facts.get(cycle, {"mean": 0.0, "sd": 1.0})
        settings = {
            "mean": scale.mean + scale.sd * own["mean"],
            "sd": scale.sd * own["sd"],
            "levels": list(scale.levels),
            "population": options.settings(),
        }
        needs = {part: (score, part) for part in ("design", "groups", "schools")}
        return self.add("estimate", place, settings, needs | {"values": (draw, "values")}, after=[link])
