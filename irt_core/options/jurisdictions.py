"""The options of an analysis of several jurisdictions, and the averages over them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from irt_core.options.validation import Options, Text, expecting, sorted_set

JurisdictionNames = Annotated[
    tuple[Text, ...], AfterValidator(sorted_set), expecting("a list of jurisdictions")
]


@dataclass(frozen=True)
class JurisdictionOptions(Options):
    unique: Literal["auto", "rmsd", "none"] = "auto"  # the search for items' own parameters in a jurisdiction
    placed: JurisdictionNames = ()  # put on the scale, and kept out of the calibration

    @classmethod
    def of(cls, **keys: Any) -> "JurisdictionOptions":
        return cls(**cls.validated(keys))


@dataclass(frozen=True)
class Average(Options):
    members: JurisdictionNames = ()  # by default those that the reference cycle's calibration has
    weights: Literal["equal", "population"] = "equal"

    @classmethod
    def of(cls, **keys: Any) -> "Average":
        return cls(**cls.validated(keys))
