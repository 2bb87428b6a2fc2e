"""The options of a question to plausible values: of `analyze`, and of a study's [answers] tables."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from irt_core.options.population import NotNegative, Percentiles, Versus
from irt_core.options.validation import Count, Number, Options, Text, as_list, expecting, sorted_set

_Moments = Annotated[
    tuple[Literal["mean", "sd"], ...],
    BeforeValidator(as_list),
    expecting('"mean", "sd" or both. Percentiles and shares have the options percentiles and levels'),
]
_Levels = Annotated[
    tuple[Number, ...], AfterValidator(sorted_set), expecting("a list of scores, as in [400, 550]")
]
_Names = Annotated[
    tuple[Text, ...],
    BeforeValidator(as_list),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    Field(max_length=3),
    expecting("up to three of the groupings in by"),
]


@dataclass(frozen=True)
class QuestionOptions(Options):
    # Of a single variable. Without any of the three, its mean.
    statistics: _Moments = ()
    percentiles: Percentiles = ()
    levels: _Levels = ()
    # The groupings whose groups are compared. Several give differences of differences.
    differences: _Names = ()
    versus: Versus = ()
    adjust: Literal["none", "holm", "bh"] = "none"
    percentile_method: Literal["midpoint", "step"] = "midpoint"
    percentile_errors: Literal["woodruff", "replicates"] = "woodruff"
    # Whether quantile groups are cut again under each replicate. None: wherever the design has replicates.
    cuts: Literal["replicates", "fixed"] | None = None
    # The sampling variance is the mean over this many of the first plausible values. None: over all.
    sampling_values: Count | None = None
    min_persons: NotNegative = 0
    min_schools: NotNegative = 0

    @classmethod
    def of(cls, **keys: Any) -> "QuestionOptions":
        return cls(**cls.validated(keys, beside=("values", "design", "by", "jurisdiction", "schools")))

    def settings(self) -> dict[str, Any]:
        """Every option as JSON can hold it, and as `of` takes it."""
        lists = {key: list(value) for key, value in asdict(self).items() if isinstance(value, tuple)}
        return asdict(self) | lists | {"versus": dict(self.versus)}
