"""An analysis: every choice between responses and a trend, checked before anything is fitted."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from math import isinf
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice
from irt_core.options.drift import DifOptions
from irt_core.options.fit import STRATEGIES, FitOptions
from irt_core.options.link import MOMENT_METHODS, ErrorOptions, LinkOptions
from irt_core.options.strategy import Strategy

CHOICES = {
    "calibration": STRATEGIES,
    "approach": ("chain", "joint", "joint_restricted"),
    "units": ("testlet", "item"),
    "dif": ("none", "purify"),
}
# These have other names in an analysis, or are set elsewhere.
_NOT_FLAT = {"method", "approach", "ref", "conventions"}
LINK_KEYS = ("link", *(field.name for field in fields(LinkOptions) if field.name not in _NOT_FLAT))
ERROR_KEYS = tuple(field.name for field in fields(ErrorOptions) if field.name not in _NOT_FLAT)
DRIFT_KEYS = tuple(key for key in DifOptions.keys() if key != "conventions")


@dataclass(frozen=True)
class Analysis:
    fit: FitOptions
    strategy: Strategy
    approach: str
    units: str
    dif: str
    drift: DifOptions
    link: LinkOptions | None  # None where the calibration itself gives the trend
    error_options: ErrorOptions
    scale_chosen: bool  # whether fixed_scale was set, and is not to follow from the items' models

    @property
    def model(self) -> str:
        return self.fit.model

    @property
    def calibration(self) -> str:
        return self.strategy.calibration

    @property
    def exclude(self) -> tuple[str, ...]:
        return self.strategy.exclude

    @property
    def named_items(self) -> dict[str, tuple[str, ...]]:
        """The options that list items."""
        anchor = tuple(self.link.anchor or ()) if self.link else ()
        return {"exclude": self.exclude, "free_items": self.strategy.free_items, "anchor": anchor}

    @property
    def summary(self) -> str:
        steps = [self.model.upper(), f"{self.calibration.replace('_', ' ')} calibration"]
        if self.calibration != "fixed":
            steps.append(f"{self.approach.replace('_', ' ')} {self.link.method if self.link else ''}".strip())
        return ", ".join(steps + ["purified"] * (self.dif == "purify"))

    def link_options(self, unit_slopes: bool) -> LinkOptions:
        """Where every slope is 1 the groups are in logits already, and only a shift remains to be found."""
        assert self.link is not None
        in_logits = unit_slopes and self.fit.free_sigma and not self.scale_chosen
        return replace(self.link, fixed_scale=True) if in_logits else self.link

    def settings(self) -> dict[str, Any]:
        """Every option under its flat name, with the defaults filled in, as JSON can hold them."""
        strategy, errors = asdict(self.strategy), asdict(self.error_options)
        link = asdict(self.link) if self.link else {}
        if link and not self.scale_chosen and self.calibration == "separate":
            link["fixed_scale"] = None
        flat = {
            **link,
            **errors,
            **asdict(self.drift),
            **(strategy.pop("penalty") or {}),
            **strategy,
            **asdict(self.fit),
            **{key: getattr(self, key) for key in CHOICES},
            "link": link.get("method"),
            "errors": errors["method"],
        }
        return {key: _plain(flat[key]) for key in sorted(flat.keys() - {"method", "ref"})}

    @classmethod
    def of(cls, *, bank: bool = False, **keys: Any) -> "Analysis":
        """Refuse an unknown option, and one that the chosen strategy cannot honour."""
        keys = {key: value for key, value in keys.items() if value is not None}
        fit = FitOptions.of(**_take(keys, FitOptions.keys()))
        conventions, approach_given = fit.conventions, keys.get("approach")
        calibration, approach, units, dif = (
            choice(key, keys.pop(key, allowed[0]), allowed) for key, allowed in CHOICES.items()
        )
        strategy = Strategy.of(calibration, conventions, bank=bank, **_take(keys, Strategy.keys(calibration)))
        if calibration == "common_slopes" or (calibration, conventions) == ("regularized", "irtlink"):
            approach = approach_given or "joint"
        _check_meaning(fit, calibration, approach, dif)

        drift_keys = _take(keys, DRIFT_KEYS)
        if drift_keys and dif == "none":
            raise IrtError(f'{min(drift_keys)} has no effect without dif = "purify". Set that, or remove it.')
        drift = DifOptions.of(conventions=conventions, **drift_keys)
        if bank and drift.needs_responses:
            raise IrtError('An item bank has no responses. Use the parameter RMSD, or dif_method = "wald".')

        link, scale_chosen = None, "fixed_scale" in keys
        if calibration in ("separate", "common_slopes"):
            link = _link(_take(keys, LINK_KEYS), calibration, approach, conventions)
            method, given = keys.pop("errors", None), _take(keys, ERROR_KEYS)
            errors = ErrorOptions.of(conventions=conventions, method=method, **given).for_link(link)
        elif keys.pop("errors", "jackknife") == "jackknife":
            errors = ErrorOptions.of(method="jackknife")
        else:
            # One Newton step overstates this error by up to a third: the likelihood is far from quadratic.
            raise IrtError(
                f'calibration = "{calibration}" has no link, and its linking error comes from refits. '
                'Use errors = "jackknife".'
            )
        for key in sorted(keys):
            raise IrtError(_unknown(key, calibration))
        return cls(fit, strategy, approach, units, dif, drift, link, errors, scale_chosen)


def _check_meaning(fit: FitOptions, calibration: str, approach: str, dif: str) -> None:
    if calibration == "fixed" and approach != "chain":
        raise IrtError('calibration = "fixed" adds one cycle after another. Remove approach.')
    if calibration == "common_slopes" and approach != "joint":
        raise IrtError(
            'calibration = "common_slopes" is one fit of all cycles, which a new cycle revises, so its '
            'approach is "joint". Remove approach.'
        )
    if calibration == "regularized" and dif == "purify":
        raise IrtError('calibration = "regularized" frees drifting items itself. Remove dif = "purify".')


def _link(keys: dict[str, Any], calibration: str, approach: str, conventions: str) -> LinkOptions:
    method = keys.pop("link", "haberman" if conventions == "irtlink" else None)
    if conventions == "irtlink" and method in ("haebara", "sl"):
        keys.setdefault("weights", "uniform")
    if calibration == "common_slopes":
        if keys.setdefault("fixed_scale", True) is not True:
            raise IrtError("Common slopes put the cycles on one scale already. Remove fixed_scale.")
        approach = "chain" if method in MOMENT_METHODS else approach
    return LinkOptions.of(conventions=conventions, approach=approach, method=method, **keys)


def _take(keys: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: keys.pop(name) for name in names if name in keys}


def _unknown(key: str, calibration: str) -> str:
    of_strategies = (name for strategy in STRATEGIES for name in Strategy.keys(strategy))
    known = {*CHOICES, "errors", *FitOptions.keys(), *LINK_KEYS, *ERROR_KEYS, *DRIFT_KEYS, *of_strategies}
    if key in known:
        return f'{key} is not an option of calibration = "{calibration}". Remove it.'
    close = get_close_matches(key, sorted(known), n=1)
    return f"{key} is not an option of an analysis. " + (
        f"Did you mean {close[0]}?" if close else "Remove it."
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(entry) for entry in value]
    return str(value) if isinstance(value, float) and isinf(value) else value
