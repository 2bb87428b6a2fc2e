"""The options of a fit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from irt_core._base.errors import IrtError
from irt_core.options.conventions import Conventions, ConventionsName
from irt_core.options.validation import (
    Count,
    Number,
    Options,
    Positive,
    Switch,
    Whole,
    checked,
    expecting,
    refuse_unused,
)

# An item's highest score decides between the binary and the partial-credit member of a family.
FAMILIES = {"auto": "auto", "1pl": "1pl", "pcm": "1pl", "2pl": "2pl", "gpcm": "2pl", "3pl": "3pl"}
Family = Annotated[
    Literal["auto", "1pl", "pcm", "2pl", "gpcm", "3pl"],
    BeforeValidator(lambda model: model.lower() if isinstance(model, str) else model),
    AfterValidator(lambda model: FAMILIES[model]),
]
StrategyName = Literal["separate", "concurrent", "fixed", "common_slopes", "regularized"]

_Nodes = Annotated[Whole, Field(ge=5, le=2001), expecting("a whole number from 5 to 2001")]
_Range = Annotated[
    tuple[Annotated[Number, Field(ge=-50, lt=0)], Annotated[Number, Field(gt=0, le=50)]],
    expecting("two numbers around 0, within ±50"),
]
_AboveOne = Annotated[Number, Field(gt=1)]
_BetaPrior = Annotated[tuple[_AboveOne, _AboveOne], expecting("two numbers above 1")]
_NormalPrior = Annotated[tuple[Positive, Positive], expecting("a positive mean and SD")]
_LowestSlope = Annotated[Number, Field(gt=0, le=1), expecting("a number above 0 and at most 1")]
_Tolerance = Annotated[Number, Field(gt=0, le=1e-3), expecting("a number above 0 and at most 0.001")]


def family(model: object) -> str:
    return str(checked("model", model, Family))


@dataclass(frozen=True)
class FitOptions(Options):
    """All that a cycle's separate calibration depends on, besides its data."""

    model: Family = "auto"  # the 2PL and GPCM, with guessing for the items that have it
    # With neither of these two the grid adapts to each cycle; otherwise it is used as stated.
    theta_nodes: _Nodes | None = None
    theta_range: _Range | None = None
    prior_c: _BetaPrior = (5.0, 17.0)  # on guessing, with its mode at 0.2
    prior_a: _NormalPrior | None = None  # on 3PL slopes
    lower_a: _LowestSlope | None = None  # a bound on every estimated slope
    conv: _Tolerance = 1e-6
    maxit: Count = 1000
    free_sigma: Switch = True  # whether unit slopes come with an estimated SD
    # "auto": the inverse information for a simple random sample, else the sandwich
    covariance: Literal["auto", "sandwich", "information"] = "auto"
    conventions: ConventionsName = "trendlink"

    @classmethod
    def of(cls, **keys: Any) -> "FitOptions":
        stated = cls.validated(keys)
        rules = Conventions.named(stated.get("conventions", cls.conventions))
        stated.setdefault("model", "2pl" if stated.get("conventions") == "irtlink" else "auto")
        stated.setdefault("free_sigma", not rules.unit_sd)
        stated.setdefault("covariance", "information" if rules.information_as_covariance else "auto")
        if rules.fixed_grid or {"theta_nodes", "theta_range"} & stated.keys():
            stated = {"theta_nodes": 101, "theta_range": (-6.0, 6.0)} | stated
        options = cls(**stated)
        _refuse_auto(options, [options.model])
        return options


def check_priors(options: FitOptions, families: Collection[str]) -> None:
    """Refuse options that do not go with the models of the items."""
    _refuse_auto(options, families)
    if not {"3pl", "auto"} & set(families) and (options.prior_a or options.prior_c != FitOptions.prior_c):
        raise IrtError("prior_a and prior_c belong to the 3PL, and no item has that model.")


def check_bound(options: FitOptions, calibration: str) -> None:
    """Refuse a bound on the slopes where the fit cannot honour it."""
    if options.lower_a is not None and calibration == "regularized":
        refuse_unused(["lower_a"], 'under calibration = "regularized", whose search takes no bounds')


def _refuse_auto(options: FitOptions, families: Collection[str]) -> None:
    if "auto" in families and options.conventions == "irtlink":
        raise IrtError('irtlink has no model = "auto". Name a model, or remove conventions = "irtlink".')
