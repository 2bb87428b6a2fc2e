"""The options of a fit."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice, is_number
from irt_core.options.conventions import Conventions

# An item's highest score decides between the binary and the partial-credit member of a family.
FAMILIES = {"1pl": "1pl", "pcm": "1pl", "2pl": "2pl", "gpcm": "2pl", "3pl": "3pl"}
STRATEGIES = ("separate", "concurrent", "fixed", "common_slopes", "regularized")


def family(model: object) -> str:
    return FAMILIES[choice("model", model.lower() if isinstance(model, str) else model, FAMILIES)]


@dataclass(frozen=True)
class FitOptions:
    """All that a group's separate calibration depends on, besides its data."""

    model: str = "2pl"
    # With neither of these two the grid follows each group; otherwise it is used as it is given.
    theta_nodes: int | None = None
    theta_range: tuple[float, float] | None = None
    prior_c: tuple[float, float] = (5.0, 17.0)  # a beta prior on guessing, with its mode at 0.2
    prior_a: tuple[float, float] | None = None  # mean and SD of a normal prior on 3PL slopes
    conv: float = 1e-6
    maxit: int = 1000
    free_sigma: bool = True  # whether unit slopes come with an estimated SD
    covariance: str = "auto"  # the information for a simple random sample, else the sandwich
    conventions: str = "trendlink"

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    @classmethod
    def of(cls, **keys: Any) -> "FitOptions":
        for key in sorted(keys.keys() - set(cls.keys())):
            raise IrtError(
                f"{key} is not an option of a calibration. The options are {', '.join(cls.keys())}."
            )
        keys = {key: value for key, value in keys.items() if value is not None}
        rules = Conventions.named(keys.get("conventions", cls.conventions))
        keys["model"] = family(keys.get("model", cls.model))
        keys.setdefault("free_sigma", not rules.unit_sd)
        keys.setdefault("covariance", "information" if rules.information_as_covariance else "auto")
        if rules.fixed_grid or {"theta_nodes", "theta_range"} & keys.keys():
            keys = {"theta_nodes": 101, "theta_range": (-6, 6)} | keys
        for key in {"theta_range", "prior_c", "prior_a"} & keys.keys():
            pair = keys[key]
            if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(map(is_number, pair)):
                raise IrtError(f"{key} must be two numbers, not {pair!r}.")
            keys[key] = (float(pair[0]), float(pair[1]))
        options = cls(**keys)
        nodes, span, slope = options.theta_nodes, options.theta_range, options.prior_a
        for key, holds, rule in (
            ("theta_nodes", nodes is None or (type(nodes) is int and 5 <= nodes <= 2001), "from 5 to 2001"),
            ("theta_range", span is None or -50 <= span[0] < 0 < span[1] <= 50, "around 0, within ±50"),
            ("prior_c", min(options.prior_c) > 1, "two numbers above 1"),
            ("prior_a", slope is None or min(slope) > 0, "a positive mean and SD"),
            ("conv", is_number(options.conv) and 0 < options.conv <= 1e-3, "above 0 and at most 0.001"),
            ("maxit", type(options.maxit) is int and options.maxit > 0, "a positive whole number"),
            ("free_sigma", type(options.free_sigma) is bool, "true or false"),
            (
                "covariance",
                options.covariance in ("auto", "sandwich", "information"),
                "auto, sandwich or information",
            ),
        ):
            if not holds:
                raise IrtError(f"{key} must be {rule}, not {getattr(options, key)!r}.")
        return options


def check_priors(options: FitOptions, families: Collection[str]) -> None:
    if "3pl" not in families and (options.prior_a or options.prior_c != FitOptions.prior_c):
        raise IrtError("prior_a and prior_c belong to the 3PL, and no item has that model.")
