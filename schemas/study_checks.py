"""Checks of a loaded study that no single key's type can make."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from irt_core._base.errors import IrtError
from irt_core.options.jurisdictions import Average, JurisdictionOptions
from irt_core.options.question import QuestionOptions
from trendlink.schemas.problems import some, suggestion
from trendlink.schemas.spelling import folded

if TYPE_CHECKING:
    from trendlink.schemas.study import Study

Faults = Iterator[tuple[str, str]]  # each as the rule and the fix of a Problem
_CORRECT_PATH = "Correct the path, which starts at the study file."


def option_faults(study: "Study") -> Faults:
    """Those of the analyses, the declared questions and [population]."""
    is_fractional = any(treatments.omitted == "fractional" for treatments in study.missing.values())
    for name, keys in study.analysis_keys.items():
        if is_fractional and keys.get("conventions") == "irtlink":
            rule = f'[analyses.{name}] follows irtlink, which has no omitted = "fractional"'
            yield rule, 'Remove its `conventions`, or set omitted = "wrong".'
        bank = keys.get("bank")
        if "bank" in keys and not (isinstance(bank, str) and study.has_file(bank)):
            yield f'the bank "{bank}" of [analyses.{name}] is no file', 'Give its path: bank = "bank.csv".'
        try:
            study.analysis(name)
        except IrtError as error:
            yield f"[analyses.{name}] cannot be used", str(error)
    for name, declared in study.answers.items():
        if declared.analysis not in (None, *study.analysis_keys):
            yield (
                f'[answers.{name}] names "{declared.analysis}", which is no analysis',
                f"Name one of {some(study.analysis_keys)}.",
            )
        if fixed := sorted({"min_persons", "min_schools"} & set(declared.options)):
            yield f"[answers.{name}] cannot set {fixed[0]}", "Set it under [population]."
        try:
            QuestionOptions.of(**declared.options)
        except IrtError as error:
            yield f"[answers.{name}] cannot be used", str(error)
    try:
        versus = study.population.versus
    except IrtError as error:
        yield "[population] cannot be used", str(error)
        return
    for grouping, _ in versus:
        if study.cycles and not any(grouping in cycle.groups for cycle in study.cycles):
            yield f'population.versus names "{grouping}", which is no grouping', "Use a name from `groups`."


def conflicts(study: "Study") -> Faults:
    """Keys that contradict each other or name what is not there. It needs every cycle's files found."""
    if study.decisions and not study.has_file(study.decisions):
        yield f'the decisions "{study.decisions}" are no file', _CORRECT_PATH
    yield from _continuation_faults(study)
    yield from _jurisdiction_faults(study)
    names = study.cycle_names
    for name, count in Counter(names).items():
        if count > 1:
            fix = "Rename one, or list the files of one cycle together: [[cycles]] with files = [...]."
            yield f'{count} cycles are named "{name}"', fix
    for scale in (study.common_scale, *study.domain_scales.values()):
        if scale.reference is not None and scale.reference not in names:
            yield f'the reference "{scale.reference}" is no cycle', f"Name one of {some(names)}."
    yield from _idle_labels(study)
    for cycle in study.cycles:
        needs = {"long": cycle.long, "students": cycle.students, "same_persons": study.same_persons}
        for key, value in needs.items():
            if value and not cycle.person:
                yield f"{key} needs the persons' ids", 'Name their column: person = "id".'
        if cycle.catalog and not study.has_file(cycle.catalog):
            yield f'the catalog "{cycle.catalog}" is no file', _CORRECT_PATH
        if cycle.replicates and cycle.replicates.columns and not cycle.weight:
            yield "replicate weights need the full weight", 'Name its column: weight = "W_FSTUWT".'


def _continuation_faults(study: "Study") -> Faults:
    """Those of published cycles and bridges."""
    for name in filter(None, [study.published, study.linking_errors]):
        if not study.has_file(name):
            yield f'no file is found at "{name}"', _CORRECT_PATH
    names, has_published = [cycle.name for cycle in study.cycles], study.published or study.published_values
    if not names:
        yield "no cycle has responses", 'Give one its file: file = "2019.csv".'
    if study.linking_errors and not has_published:
        yield (
            "linking_errors are those of published cycles, and there are none",
            "Name `published`, or remove it.",
        )
    for bridge, earlier in study.bridges.items():
        if earlier not in names[: names.index(bridge)]:
            rule = f'"{bridge}" is equivalent to "{earlier}", which is no earlier cycle with responses'
            yield rule, "List the sample with the old mode first, and give the one after it `equivalent_to`."
    for name, keys in study.analysis_keys.items():
        if keys.get("conventions") == "irtlink" and (has_published or study.bridges):
            rule = f"[analyses.{name}] follows irtlink, which has no published cycles and no bridges"
            yield rule, "Remove its `conventions`."


def _jurisdiction_faults(study: "Study") -> Faults:
    name_it = 'Name their column under [data], as in jurisdiction = "CNT", or remove it.'
    if not study.has_jurisdictions:
        stated = {key for keys in study.analysis_keys.values() for key in keys}
        stated &= set(JurisdictionOptions.keys())
        stated |= {"language" for cycle in study.cycles if cycle.language}
        stated |= {f"[averages.{name}]" for name in study.average_keys}
        yield from ((f"{key} needs jurisdictions", name_it) for key in sorted(stated))
        return
    if without := [cycle.name for cycle in study.cycles if not cycle.jurisdiction]:
        yield f"only some cycles have jurisdictions, and not {some(without)}", "Name the column in each."
    excluded = {
        "senate": (any(cycle.senate for cycle in study.cycles), "each has the same weight already"),
        "same_persons": (study.same_persons, "they are independent samples"),
    }
    for key, (is_stated, reason) in excluded.items():
        if is_stated:
            yield f"jurisdictions take no {key}: {reason}", f"Remove {key}, or jurisdiction."
    for name, keys in study.average_keys.items():
        try:
            Average.of(**keys)
        except IrtError as error:
            yield f"[averages.{name}] cannot be used", str(error)


def _idle_labels(study: "Study") -> Faults:
    """Labels for a column that no cycle reads as categories."""
    patterns = {pattern for cycle in study.cycles for pattern in cycle.background}
    columns = {
        column
        for cycle in study.cycles
        for column in (*cycle.group_columns.values(), *cycle.conditioning.categories)
    }
    for name in dict.fromkeys(name for cycle in study.cycles for name in cycle.labels):
        is_background = any(fnmatchcase(folded(name), folded(pattern)) for pattern in patterns)
        if not is_background and folded(name) not in map(folded, columns):
            rule = f'labels names "{name}", which is no column of `groups`, `conditioning` or `background`'
            yield rule, f"{suggestion(name, columns)}Use the column's name, after any `rename`."
