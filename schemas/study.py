"""A study with every cycle and default resolved, and how it is loaded from its file."""

import json
import tomllib
from collections.abc import Iterator
from functools import cached_property
from glob import glob
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from irt_core.options.analysis import Analysis
from irt_core.options.jurisdictions import Average, JurisdictionOptions
from irt_core.options.population import PopulationOptions
from irt_core.options.validation import explain
from trendlink.schemas import limits
from trendlink.schemas.problems import Problem, Problems, Refusal
from trendlink.schemas.spelling import PACKED, folded, natural, tidy
from trendlink.schemas.study_checks import conflicts, option_faults
from trendlink.schemas.study_file import (
    DECISIONS_FILE,
    Composite,
    Data,
    DeclaredQuestion,
    Layout,
    Levels,
    ListedCycle,
    Scale,
    Settings,
    StudyFile,
    Treatments,
    overlaid,
)

STUDY_FILE = "study.toml"


class Cycle(Layout):
    name: str
    folder: Path
    files: tuple[str, ...]  # the responses, relative to `folder`
    students: tuple[str, ...] = ()

    @property
    def paths(self) -> dict[str, Path]:
        """Every file that an ingest reads, under the name that the study gives it."""
        names = (*self.files, *self.students, *filter(None, [self.catalog]))
        return {name: self.folder / name for name in names}

    def labels_of(self, column: str) -> dict[str, str]:
        """The labels that the study gives to a column's values."""
        return next((labels for name, labels in self.labels.items() if folded(name) == folded(column)), {})


class Study(Settings):
    name: str
    file: Path
    items: str  # the item table, relative to `folder`
    decisions: str | None = None  # their file, likewise
    blanks: tuple[str, ...]  # what stands for an empty cell in the item table
    cycles: tuple[Cycle, ...]  # those with responses
    same_persons: bool
    questions: tuple[str, ...]  # what a draft leaves open; `read_item_table` refuses while there are any
    common_scale: Scale
    domain_scales: dict[str, Scale]
    missing: dict[str, Treatments]  # for "calibration" and for "scoring"
    analysis_keys: dict[str, dict[str, Any]]
    population_keys: dict[str, Any]
    blank: Literal["not_administered", "omitted"] = "not_administered"
    derive_not_reached: bool | str = False
    figures_to_prefect: bool = False
    published: str | None = None  # the file of published figures
    linking_errors: str | None = None  # that of their linking errors
    # The cycles that are published figures alone, with their places among all, from 0.
    without_files: dict[str, int] = Field(default_factory=dict)
    # The columns of published plausible values, by cycle and domain.
    published_values: dict[str, dict[str, tuple[str, ...]]] = Field(default_factory=dict)
    bridges: dict[str, str] = Field(default_factory=dict)  # each with the cycle that it is equivalent to
    composites: dict[str, Composite] = Field(default_factory=dict)
    answers: dict[str, DeclaredQuestion] = Field(default_factory=dict)
    average_keys: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def cycle_names(self) -> tuple[str, ...]:
        """All cycles in their order, with and without responses."""
        names = [cycle.name for cycle in self.cycles]
        for name, place in self.without_files.items():
            names.insert(place, name)
        return tuple(names)

    @property
    def tables(self) -> list[tuple[str, str]]:
        """The role and name of each file that is neither the study file nor a cycle's."""
        named = {
            "decisions": self.decisions,
            "published": self.published,
            "linking_errors": self.linking_errors,
        }
        banks = (("bank", name) for name in dict.fromkeys(self.banks.values()))
        return [("items", self.items), *banks, *((role, name) for role, name in named.items() if name)]

    def has_file(self, name: str) -> bool:
        return _matches(self.folder, name, set()) == [name]

    def scale(self, domain: str) -> Scale:
        return self.domain_scales.get(domain, self.common_scale)

    @cached_property
    def analyses(self) -> dict[str, Analysis]:
        """In the study's order: the first is the headline."""
        return {name: self.analysis(name) for name in self.analysis_keys}

    def analysis(self, name: str) -> Analysis:
        keys = self.analysis_keys[name]
        if self.has_jurisdictions:
            keys = {"unique": JurisdictionOptions.unique} | keys
        return Analysis.of(**(keys | {"bank": True} if "bank" in keys else keys))

    @property
    def has_jurisdictions(self) -> bool:
        return any(cycle.jurisdiction for cycle in self.cycles)

    @cached_property
    def averages(self) -> dict[str, Average]:
        return {name: Average.of(**keys) for name, keys in self.average_keys.items()}

    @property
    def banks(self) -> dict[str, str]:
        """The item bank of each analysis that has one, relative to `folder`."""
        return {name: keys["bank"] for name, keys in self.analysis_keys.items() if "bank" in keys}

    @cached_property
    def population(self) -> PopulationOptions:
        return PopulationOptions.of(**self.population_keys)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The study as it was loaded. No file is read."""
        return cls.model_validate(json.loads(text))


def study_file(path: Path | str) -> Path:
    """The study file that a command's argument means, be it the file or its folder."""
    path = Path(path).absolute()
    return path / STUDY_FILE if path.is_dir() else path


def load_study(path: Path | str) -> Study:
    file = study_file(path)
    written = _parsed(file)
    problems = Problems()
    listed = list(_cycles(written, file, problems))
    scale = written.scale
    study = Study(
        name=written.name or file.resolve().parent.name,
        file=file,
        items=written.items,
        decisions=written.decisions or (DECISIONS_FILE if (file.parent / DECISIONS_FILE).is_file() else None),
        blanks=written.data.blanks,
        cycles=tuple(cycle for _, cycle in listed if cycle),
        published=scale.published,
        linking_errors=scale.linking_errors,
        without_files={str(keys.name): place for place, (keys, cycle) in enumerate(listed) if cycle is None},
        published_values={
            cycle.name: keys.published_values for keys, cycle in listed if cycle and keys.published_values
        },
        bridges={cycle.name: keys.equivalent_to for keys, cycle in listed if cycle and keys.equivalent_to},
        same_persons=written.same_persons,
        figures_to_prefect=written.figures_to_prefect,
        questions=written.questions,
        common_scale=Scale(**overlaid(scale, scale, Scale)),
        domain_scales={
            name: Scale(**overlaid(scale, stated, Scale)) for name, stated in scale.domains.items()
        },
        composites={
            name: stated.model_copy(update=overlaid(scale, stated, Levels))
            for name, stated in scale.composites.items()
        },
        missing={
            use: Treatments(**overlaid(written.missing, getattr(written.missing, use), Treatments))
            for use in ("calibration", "scoring")
        },
        blank=written.missing.blank,
        derive_not_reached=written.missing.derive_not_reached,
        analysis_keys=written.analyses or {"main": {}},
        population_keys=written.population,
        answers=written.answers,
        average_keys=written.averages,
    )
    faults = [*option_faults(study), *([] if problems else conflicts(study))]
    problems.extend(Problem(file=file.name, rule=rule, fix=fix) for rule, fix in faults)
    problems.refuse_any()
    return study


def cycle_name(file: str | Path) -> str:
    """2019 for incoming/2019.csv.gz."""
    path = Path(file)
    return tidy(Path(path.stem).stem if path.suffix.lower() in PACKED else path.stem)


def _parsed(file: Path) -> StudyFile:
    def refusal(rule: str, fix: str) -> Refusal:
        return Refusal(Problem(file=file.name, rule=rule, fix=fix))

    if not file.is_file():
        fix = "Name a study's folder or file, or draft a study with `trendlink init FILES`."
        raise Refusal(Problem(file=str(file), rule="there is no such study file", fix=fix))
    if file.stat().st_size > limits.SETTINGS_BYTES:
        raise refusal("it is too large to be a study file", f"Name the study's {STUDY_FILE}.")
    try:
        return StudyFile.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise refusal(f"it cannot be read ({error.strerror})", "Check its permissions.") from None
    except UnicodeError:
        raise refusal("a study file is TOML, which is UTF-8 text", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fix = 'Mend that line. Text goes in straight quotes, and paths take forward slashes: "data/2019.csv".'
        raise refusal(f"it is not valid TOML: {error}", fix) from None
    except ValidationError as error:
        faults = [_explained(fault) for fault in error.errors()]
        raise Refusal(*(Problem(file=file.name, rule=rule, fix=fix) for rule, fix in faults)) from None


def _explained(error: ErrorDetails) -> tuple[str, str]:
    place = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    rule, fix = explain(key, error, _keys_at(place[:-1]))
    if error["type"] == "model_type":
        fix = f"Give a table with keys among {', '.join(_keys_at(place))}."
    elif (key, error["type"]) == ("cycles", "tuple_type"):
        fix = "Give [[cycles]] two brackets."
    return rule, fix


def _keys_at(place: tuple[str | int, ...]) -> list[str]:
    """The keys that the table at this place in the study file takes."""
    model: type[BaseModel] = StudyFile
    steps = iter(place)
    for step in steps:
        if step in model.model_fields:
            annotation = model.model_fields[str(step)].annotation
            for kind in (annotation, *get_args(annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    model = kind
            if step in ("domains", "composites", "answers"):
                next(steps, None)
    return list(model.model_fields)


def _cycles(written: StudyFile, file: Path, problems: Problems) -> Iterator[tuple[ListedCycle, Cycle | None]]:
    """Each cycle as it is written, and with its files found; None if it is published figures alone."""

    def fault(rule: str, fix: str) -> None:
        problems.append(Problem(file=file.name, rule=rule, fix=fix))

    def files_at(patterns: tuple[str, ...], but: set[Path]) -> tuple[str, ...]:
        names: list[str] = []
        for pattern in patterns:
            matches = _matches(folder, pattern, but)
            if not matches:
                fault(f'no file is found at "{pattern}"', "Correct the path, which starts at the study file.")
            names += matches
        return tuple(dict.fromkeys(names))

    folder, data, listed = file.parent, written.data, written.cycles
    banks = [keys["bank"] for keys in written.analyses.values() if isinstance(keys.get("bank"), str)]
    students = [name.replace("{cycle}", "*") for layout in (data, *listed) for name in layout.students]
    published = filter(None, [written.scale.published, written.scale.linking_errors])
    catalogs = [layout.catalog for layout in (data, *listed) if layout.catalog]
    settings = {
        file,
        *(
            folder / name
            for name in (written.items, written.decisions or DECISIONS_FILE, *banks, *catalogs, *published)
        ),
    }
    not_responses = settings | {folder / name for each in students for name in _matches(folder, each, set())}
    if bool(listed) == bool(data.files):
        rule = "the cycles are given twice" if listed else "the study has no cycles"
        fault(rule, 'Give either files = "..." under [data], or one [[cycles]] table for each cycle.')
        return
    if not listed:
        each_file = [(name, cycle_name(name)) for name in files_at(data.files, not_responses)]
        listed = tuple(ListedCycle(name=name, file=(path,)) for path, name in each_file)
    for number, entry in enumerate(listed, 1):
        if entry.name and written.scale.published and not (entry.file or entry.files):
            if idle := sorted(entry.model_fields_set - {"name"}):
                fault(
                    f'the cycle "{entry.name}" has no file, and so takes no {idle[0]}',
                    "Give its file, or remove that.",
                )
            yield entry, None
            continue
        if bool(entry.file) == bool(entry.files):
            fault(
                f"cycles[{number}] needs either file or files",
                'Give one of them: file = "2019.csv". '
                "A cycle without responses needs `published` under [scale].",
            )
            continue
        files = files_at(entry.file or entry.files, not_responses)
        if entry.name is None and len(files) > 1:
            fault(f"cycles[{number}] has several files and no name", 'Name it: name = "2019".')
        if files:
            name = entry.name or cycle_name(files[0])
            keys = overlaid(data, entry, Data)
            student_files = files_at(
                tuple(each.replace("{cycle}", name) for each in keys["students"]), settings
            )
            keys.update(files=files, students=student_files)
            if keys["jurisdiction"] and keys["person"]:
                keys["person"] = tuple(dict.fromkeys([keys["jurisdiction"], *keys["person"]]))
            yield entry, Cycle(**keys, name=name, folder=folder)


def _matches(folder: Path, pattern: str, but: set[Path]) -> list[str]:
    """The file of that name or else those that match it, less Office's lock files and `but`."""
    try:
        if (folder / pattern).is_file():
            return [pattern]
    except OSError:
        return []
    paths = map(Path, glob(pattern, root_dir=folder, recursive=True))
    names = [path.as_posix() for path in paths if (folder / path).is_file()]
    return sorted(
        (name for name in names if folder / name not in but and not Path(name).name.startswith("~$")),
        key=natural,
    )
