"""What Prefect may record of an error. Any exception's text could quote a student's row or an answer key."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from trendlink.schemas.problems import Problem, Refusal

T = TypeVar("T")


class Redacted(Refusal):
    """A refusal or another error, without any value from a data file. `original` is for the terminal."""

    def __init__(
        self, text: str, problems: tuple[Problem, ...] = (), original: Exception | None = None
    ) -> None:
        super().__init__(*problems)
        self.args, self.original = (text, problems), original

    def __str__(self) -> str:
        return str(self.args[0])

    def without_values(self) -> str:
        return str(self)


class RedactedRun(Redacted):
    """Prefect pickles a failed flow's exception into its folder, so the pickle leaves the original out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


def redacting(call: Callable[[], T], kind: type[Redacted]) -> T:
    try:
        return call()
    except Exception as error:
        redacted = kind(*_recordable(error), error)
    # Raised out here, so that the original is not chained to it.
    raise redacted


def _recordable(error: Exception) -> tuple[str, tuple[Problem, ...]]:
    if isinstance(error, Refusal):
        return error.without_values(), tuple(problem.without_values() for problem in error.problems)
    if isinstance(error, OSError):
        return str(error), ()
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}."
    return f"{text} `trendlink update --direct` shows its text.", ()
