"""Validation of options by pydantic, and the wording of its errors for Python calls and the study file."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, WrapValidator
from pydantic_core import ErrorDetails, PydanticCustomError

from irt_core._base.errors import IrtError

LONGEST_VALUE = 80

_REMEDIES = {
    "dict_type": 'Give a table, as in { name = "value" }',
    "tuple_type": "Give a list in square brackets",
    "string_type": "Give text in quotes",
    "string_too_short": "Give a name that is not empty",
    "float_type": "Give a number, without quotes",
    "int_type": "Give a whole number",
    "bool_type": "Give true or false",
}


def expecting(description: str) -> WrapValidator:
    """The last annotation of a compound type: any error within it becomes "Give <description>"."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("expected", "Give {what}", {"what": description}) from None

    return WrapValidator(validate)


def as_text(value: Any) -> Any:
    """A name such as 2019 needs no quotes."""
    return str(value) if type(value) is int else value


def as_list(value: Any) -> Any:
    """A single value stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def sorted_set(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


def _as_int(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Switch = Annotated[bool, Field(strict=True)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0), expecting("a number above 0")]
Whole = Annotated[int, Field(strict=True), BeforeValidator(_as_int)]
Count = Annotated[Whole, Field(ge=1), expecting("a whole number of at least 1")]
Text = Annotated[str, BeforeValidator(as_text)]
Positives = Annotated[
    tuple[Positive, ...],
    Field(min_length=1),
    BeforeValidator(as_list),
    expecting("a number above 0, or a list of such"),
]
ItemNames = Annotated[tuple[Text, ...], AfterValidator(sorted_set), expecting("a list of item names")]


def checked(key: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the annotated type, or refuse it under the name `key`."""
    try:
        # numpy's and pandas' scalars and arrays count as the Python values that they hold.
        return _adapter(annotation).validate_python(value.tolist() if hasattr(value, "tolist") else value)
    except ValidationError as error:
        raise _refusal(*explain(key, error.errors()[0])) from None


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first of `keys` that is not among the `known` options."""
    known = list(dict.fromkeys(known))
    if unknown := sorted(set(keys) - set(known)):
        raise _refusal(*_unknown(unknown[0], unknown[0], known))


def explain(key: str, error: ErrorDetails, known: Iterable[str] = ()) -> tuple[str, str]:
    """One of pydantic's errors as the rule that `key` breaks (a clause) and a remedy (whole sentences).

    `known` lists the keys that are allowed beside `key`, from which a misspelt one gets its suggestion.
    """
    kind = error["type"]
    if kind == "extra_forbidden":
        return _unknown(key, str(error["loc"][-1]), list(known))
    if kind == "missing":
        return f"the option {key} is missing", "Add it."
    if kind == "value_error":
        return f"{key} {error['ctx']['error']}", "Correct it."
    value = _shown(error["input"])
    if kind == "literal_error":
        return f"{key} = {value} is unknown", f"Use {error['ctx']['expected']}."
    return f"{key} cannot be {value}", f"{_REMEDIES.get(kind, error['msg'].replace('Input', 'It'))}."


def listed(names: Iterable[str], most: int = 20) -> str:
    """Names for a message, cut short where they are many."""
    every = list(names)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """'Did you mean "x"? ', or nothing."""
    by_fold = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), list(by_fold), n=1, cutoff=0.75)
    return f'Did you mean "{by_fold[close[0]]}"? ' if close else ""


@dataclass(frozen=True)
class Options:
    """Resolved options, whose fields' annotations validate what a user states. Build them with `of`."""

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    @classmethod
    def validated(cls, keys: Mapping[str, Any], beside: Iterable[str] = ()) -> dict[str, Any]:
        """The stated options as their fields' types. None counts as not stated.

        `beside` names the caller's other arguments, which a misspelt key may have meant.
        """
        types = {field.name: field.type for field in fields(cls)}
        refuse_unknown(keys, [*types, *(name for name in beside if name not in keys)])
        return {key: checked(key, value, types[key]) for key, value in keys.items() if value is not None}


def refuse_unused(keys: Iterable[str], context: str) -> None:
    """Refuse options that are left over after those that apply have been taken."""
    if unused := sorted(keys):
        raise IrtError(f"{unused[0]} has no effect {context}. Remove it.")


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _unknown(key: str, name: str, known: list[str]) -> tuple[str, str]:
    remedy = suggestion(name, known).strip() or f"The options here are {', '.join(known)}."
    return f"the option {key} is unknown", remedy


def _shown(value: Any) -> str:
    text = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return text if len(text) <= LONGEST_VALUE else text[:LONGEST_VALUE] + "..."


def _refusal(rule: str, remedy: str) -> IrtError:
    # A rule that starts with an option's name keeps that name's case.
    sentence = "The" + rule.removeprefix("the") if rule.startswith("the ") else rule
    return IrtError(f"{sentence}. {remedy}")
