"""The study file as it is written: its tables, keys and defaults."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from irt_core.options.validation import Number, Switch, Whole, as_list, as_text, expecting
from trendlink.schemas.spelling import BLANKS, label, tidy

DECISIONS_FILE = "decisions.csv"


def _usable(name: str) -> str:
    if "\0" in name:
        raise ValueError("holds a control character")
    return name


def _require_no_pattern(names: Iterable[str], remedy: str) -> None:
    """polars takes a column's name for a pattern if it is * or stands between ^ and $."""
    if patterns := [name for name in names if re.fullmatch(r"\*|\^.*\$", name, re.S)]:
        raise ValueError(f'cannot have the name "{patterns[0]}", which reads as a pattern. {remedy}')


def _span(value: Any) -> tuple[int, int]:
    """The first and last character that "9-20", 9 or [9, 20] means."""
    text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    ends = re.fullmatch(r"\s*([0-9]{1,6})\s*(?:[-–]\s*([0-9]{1,6})\s*)?", text)
    if not ends or not 1 <= int(ends[1]) <= int(ends[2] or ends[1]):
        raise ValueError('must give the first and last character, counted from 1, as in "9-20"')
    return int(ends[1]), int(ends[2] or ends[1])


def _by_domain(value: Any) -> Any:
    """A study without domains has one, which is named all."""
    return value if isinstance(value, dict) else {"all": value}


def _switch_or_column(value: Any) -> bool | str:
    if not (isinstance(value, bool) or (isinstance(value, str) and value.strip())):
        raise ValueError("must be true, false, or the item table's column for the timed parts of a form")
    return value


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1000),
    BeforeValidator(as_text),
    AfterValidator(_usable),
]
Label = Annotated[Name, AfterValidator(tidy)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]
Span = Annotated[tuple[int, int], BeforeValidator(_span)]
CategoryValue = Annotated[Name, AfterValidator(label)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Replicates(Settings):
    method: Literal["fay", "jk2-half", "jk2-full", "supplied"]
    columns: Names = ()  # names, or patterns with * and ?
    factor: Number | None = None  # Fay's factor (0.5 if absent), or that of the supplied variance formula
    zone: Name | None = None
    half: Name | None = None
    check_factor: Switch = True

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        needs = {"fay": ["columns"], "supplied": ["columns", "factor"]}.get(self.method, ["zone", "half"])
        takes = [*needs, "factor", "check_factor"] if "columns" in needs else needs
        given = [key for key, value in self if value != type(self).model_fields[key].default]
        if absent := [key for key in needs if key not in given]:
            raise ValueError(f'needs {" and ".join(absent)} for the method "{self.method}"')
        if idle := [key for key in given if key not in ("method", *takes)]:
            raise ValueError(f'takes no {" or ".join(idle)} with the method "{self.method}"')
        if self.method == "fay" and not 0 <= self.fay_factor < 1:
            raise ValueError("needs a Fay factor of at least 0 and below 1")
        if self.method == "supplied" and self.factor is not None and self.factor <= 0:
            raise ValueError("needs a positive factor")
        return self

    @property
    def fay_factor(self) -> float:
        return 0.5 if self.factor is None else self.factor


class Long(Settings):
    item: Name
    response: Name


class Conditioning(Settings):
    numbers: Names = ()
    categories: Names = ()

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if len({*self.numbers, *self.categories}) < len(self.numbers) + len(self.categories):
            raise ValueError("names a column twice")
        _require_no_pattern((*self.numbers, *self.categories), "Give the column another name with `rename`")
        return self


class Intervals(Settings):
    """Groups by the values of a column of numbers."""

    column: Name
    quantiles: Annotated[Whole, Field(ge=2, le=100)] | None = None  # how many groups of equal weight
    cuts: tuple[Number, ...] = ()  # or the lower end of each group but the first

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if bool(self.quantiles) == bool(self.cuts) or any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError("needs either quantiles or rising cuts")
        return self


Cross = Annotated[tuple[Name, ...], Field(min_length=2, max_length=5)]
Grouping = Annotated[
    Name | Cross | Intervals,
    expecting(
        'a column, a list of two to five columns to cross, { column = "ESCS", quantiles = 4 } with 2 to 100 '
        'groups, or { column = "AGE", cuts = [14, 16] } with rising cuts'
    ),
]


class Layout(Settings):
    """What the columns of a cycle's files mean."""

    jurisdiction: Name | None = None  # ids, schools and replicates count within it
    language: Name | None = None
    person: Names = ()
    weight: Name | None = None
    cluster: Names = ()
    school: Names = ()
    senate: Name | None = None
    form: Name | None = None
    groups: dict[Label, Grouping] = {}
    conditioning: Conditioning = Field(default_factory=Conditioning)
    background: Names = ()  # names, or patterns with * and ?
    replicates: Replicates | None = None
    long: Long | None = None
    positions: dict[Label, Span] = {}  # the columns of a fixed-width file
    rename: dict[Label, Label] = {}  # from a column's name in the files to that in the study
    labels: dict[Label, dict[CategoryValue, Label]] = {}  # by column and value
    catalog: Name | None = None  # SAS's file of value labels
    sheet: Name | None = None
    encoding: Name | None = None
    decimal: Literal[".", ","] | None = None
    blanks: Names = BLANKS

    @property
    def group_columns(self) -> dict[str, str]:
        """The columns of categories behind the groupings, by role: group:NAME, or crossed:PLACE:NAME."""
        columns = {}
        for name, grouping in sorted(self.groups.items()):
            if isinstance(grouping, str):
                columns[f"group:{name}"] = grouping
            elif isinstance(grouping, tuple):
                columns |= {f"crossed:{at}:{name}": column for at, column in enumerate(grouping)}
        return columns

    @field_validator("groups")
    @classmethod
    def _usable_names(cls, groups: dict[str, Any]) -> dict[str, Any]:
        if "all" in groups:
            raise ValueError('cannot name a grouping "all", which stands for the whole population')
        _require_no_pattern(groups, "Give the grouping another name")
        return groups

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            b"a".decode(encoding or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise ValueError('must name an encoding, such as "utf-8" or "cp1252"') from None
        return encoding


class Data(Layout):
    files: Names = ()
    students: Names = ()

    @model_validator(mode="before")
    @classmethod
    def _false_is_default(cls, keys: Any) -> Any:
        """TOML has no null, so a cycle drops a key of [data] with `false`."""
        if not isinstance(keys, dict):
            return keys
        defaults = {
            key: field.get_default(call_default_factory=True) for key, field in Data.model_fields.items()
        }
        return {key: defaults.get(key, value) if value is False else value for key, value in keys.items()}


class ListedCycle(Data):
    name: Label | None = None
    file: Names = ()
    published_values: Annotated[dict[Label, Names], BeforeValidator(_by_domain)] = {}
    equivalent_to: Label | None = None


class Levels(Settings):
    levels: tuple[Number, ...] = ()

    @field_validator("levels")
    @classmethod
    def _rising(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if any(low >= high for low, high in pairwise(levels)):
            raise ValueError("must rise from each level to the next")
        return levels


class Scale(Levels):
    mean: Number = 0.0
    sd: Annotated[Number, Field(gt=0)] = 1.0
    reference: Label | None = None  # None: the first cycle, until a first version pins it
    subscales: Names = ()  # columns of the item table, each of whose values is a subscale


class Composite(Levels):
    weights: Annotated[dict[Label, Annotated[Number, Field(gt=0)]], Field(min_length=1)]  # by domain


class Scales(Scale):
    published: Name | None = None
    linking_errors: Name | None = None
    domains: dict[Label, Scale] = {}
    composites: dict[Label, Composite] = {}


class Treatments(Settings):
    """How omitted and not-reached answers are scored."""

    omitted: Literal["wrong", "ignore", "fractional"] = "wrong"
    not_reached: Literal["wrong", "ignore"] = "ignore"


class Missing(Treatments):
    blank: Literal["not_administered", "omitted"] = "not_administered"
    derive_not_reached: Annotated[Any, AfterValidator(_switch_or_column)] = False
    calibration: Treatments = Field(default_factory=Treatments)
    scoring: Treatments = Field(default_factory=Treatments)


def _by_name(groupings: Any) -> Any:
    """A list of groupings names each by its text."""
    if isinstance(groupings, dict):
        return groupings
    return {str(grouping): grouping for grouping in as_list(groupings)}


class DeclaredQuestion(Settings):
    """An [answers.NAME] table. Its other keys are the question's options."""

    model_config = ConfigDict(extra="allow")

    question: Name
    by: Annotated[dict[Name, Name], BeforeValidator(_by_name)] = {}
    analysis: Label | None = None  # None: the headline
    publish: Switch = False  # whether the report and a public export have its answer

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class StudyFile(Settings):
    name: Label | None = None
    items: Name = "items.csv"
    decisions: Name | None = None  # None: DECISIONS_FILE, if it exists
    same_persons: Switch = False
    figures_to_prefect: Switch = False
    questions: Names = ()
    data: Data = Field(default_factory=Data)
    cycles: tuple[ListedCycle, ...] = ()
    scale: Scales = Field(default_factory=Scales)
    missing: Missing = Field(default_factory=Missing)
    analyses: dict[Label, dict[str, Any]] = {}
    averages: dict[Label, dict[str, Any]] = {}
    population: dict[str, Any] = {}
    answers: dict[Label, DeclaredQuestion] = {}


def overlaid(base: Settings, over: Settings, keys: type[Settings]) -> dict[str, Any]:
    """The fields of `keys`, from `over` where the user wrote them there and else from `base`."""
    return {key: getattr(over if key in over.model_fields_set else base, key) for key in keys.model_fields}
