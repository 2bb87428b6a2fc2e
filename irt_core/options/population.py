"""The settings of population results: a study's [population] table."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, GetPydanticSchema

from irt_core.options.validation import Number, Options, Text, Whole, expecting, sorted_set

Kind = Literal["mean", "sd", "percentiles", "levels"]
KINDS: tuple[str, ...] = get_args(Kind)

NotNegative = Annotated[Whole, Field(ge=0), expecting("a whole number of at least 0")]
Percentiles = Annotated[
    tuple[Annotated[Number, Field(ge=1, le=99)], ...],
    AfterValidator(sorted_set),
    expecting("a list of numbers from 1 to 99, as in [10, 90]"),
]
_Kinds = Annotated[tuple[Kind, ...], AfterValidator(lambda kinds: tuple(k for k in KINDS if k in kinds))]
# Stated as a table, and held as sorted pairs so that the options can be hashed.
Versus = Annotated[
    tuple[tuple[str, str], ...],
    GetPydanticSchema(lambda _, handler: handler(dict[Text, Text])),
    AfterValidator(lambda groups: tuple(sorted(groups.items()))),
    expecting('one group for a grouping, as in { region = "north" }'),
]


@dataclass(frozen=True)
class PopulationOptions(Options):
    plausible_values: Annotated[Whole, Field(ge=2), expecting("a whole number of at least 2")] = 10
    seed: NotNegative = 0
    percentiles: Percentiles = (10.0, 25.0, 50.0, 75.0, 90.0)
    min_persons: NotNegative = 30
    min_schools: NotNegative = 5
    gaps: _Kinds = ("mean",)  # the kinds of statistic that are compared between groups
    # (grouping, the group that its others are compared with). Other groupings compare every pair.
    versus: Versus = ()

    @classmethod
    def of(cls, **keys: Any) -> "PopulationOptions":
        return cls(**cls.validated(keys, beside=("groups", "covariates", "schools", "mean", "sd", "levels")))

    def settings(self) -> dict[str, Any]:
        """Every option as JSON can hold it, and as `of` takes it."""
        lists = {"percentiles": list(self.percentiles), "gaps": list(self.gaps)}
        return asdict(self) | lists | {"versus": dict(self.versus)}
