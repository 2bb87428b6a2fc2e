"""An analysis: every choice between responses and a trend, checked before anything is fitted."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from math import isinf
from typing import Any, Literal

from irt_core._base.errors import IrtError
from irt_core.options.drift import DifOptions
from irt_core.options.fit import FitOptions, StrategyName, check_bound
from irt_core.options.jurisdictions import JurisdictionOptions
from irt_core.options.link import MOMENT_METHODS, Approach, ErrorOptions, Estimator, LinkOptions, Method
from irt_core.options.strategy import STRATEGY_KEYS, Strategy
from irt_core.options.validation import Switch, checked, refuse_unknown, refuse_unused

Units = Literal["testlet", "item"]
DriftHandling = Literal["none", "purify"]

# These have other names in an analysis, or are set elsewhere.
_NOT_FLAT = {"method", "approach", "ref", "conventions"}
LINK_KEYS = ("link", *(key for key in LinkOptions.keys() if key not in _NOT_FLAT))
ERROR_KEYS = tuple(key for key in ErrorOptions.keys() if key not in _NOT_FLAT)
DRIFT_KEYS = tuple(key for key in DifOptions.keys() if key not in _NOT_FLAT)
KEYS = (
    *("calibration", "approach", "units", "dif", "errors", "le", "bank"),
    *FitOptions.keys(),
    *STRATEGY_KEYS,
    *LINK_KEYS,
    *ERROR_KEYS,
    *DRIFT_KEYS,
    *JurisdictionOptions.keys(),
)


@dataclass(frozen=True)
class Analysis:
    fit: FitOptions
    strategy: Strategy
    approach: Approach
    units: Units
    dif: DriftHandling
    drift: DifOptions
    link: LinkOptions | None  # None where the calibration itself gives the trend
    error_options: ErrorOptions
    scale_chosen: bool  # whether fixed_scale was set, and is not to follow from the items' models
    jurisdictions: JurisdictionOptions | None = None  # None for one population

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

    def describe(self, models: Iterable[str]) -> str:
        """The method in a few words, given the `models` that the items really have."""
        steps = ["/".join(sorted(set(models))), f"{self.calibration.replace('_', ' ')} calibration"]
        if self.calibration != "fixed":
            steps.append(f"{self.approach.replace('_', ' ')} {self.link.method if self.link else ''}".strip())
        if self.dif == "purify":
            steps.append("purified")
        return ", ".join(steps)

    def link_options(self, unit_slopes: bool) -> LinkOptions:
        """Where every slope is 1 the cycles are in logits already, and only a shift remains to be found."""
        assert self.link is not None
        in_logits = unit_slopes and self.fit.free_sigma and not self.scale_chosen
        return replace(self.link, fixed_scale=True) if in_logits else self.link

    def settings(self) -> dict[str, Any]:
        """Every option under its flat name, with the defaults filled in, as JSON can hold them.

        `Analysis.of(**settings)` gives this analysis again, whatever the defaults have become since.
        """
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
            **(asdict(self.jurisdictions) if self.jurisdictions else {}),
            **{key: getattr(self, key) for key in ("approach", "units", "dif")},
            "link": link.get("method"),
            "errors": errors["method"],
        }
        return {key: _plain(flat[key]) for key in sorted(flat.keys() - {"method", "ref"})}

    @classmethod
    def of(cls, **keys: Any) -> "Analysis":
        """Refuse an unknown option, and one that the chosen strategy cannot honour.

        `bank` says whether there is an item bank. `unique` is stated where there are jurisdictions.
        """
        stated = {key: value for key, value in keys.items() if value is not None}
        # Resolved settings show this, though it follows from the conventions and is no option.
        frees_slopes = stated.pop("frees_slopes", None)
        refuse_unknown(keys.keys() - {"frees_slopes"}, KEYS)
        fit = FitOptions.of(**_take(stated, FitOptions.keys()))
        conventions = fit.conventions
        bank = checked("bank", stated.pop("bank", False), Switch)
        calibration = checked("calibration", stated.pop("calibration", "separate"), StrategyName)
        strategy = Strategy.of(
            calibration, conventions, bank=bank, **_take(stated, Strategy.keys(calibration))
        )
        if frees_slopes not in (None, strategy.frees_slopes):
            refuse_unknown(["frees_slopes"], KEYS)
        one_fit = calibration == "common_slopes" or (calibration, conventions) == ("regularized", "irtlink")
        approach = checked("approach", stated.pop("approach", "joint" if one_fit else "chain"), Approach)
        units = checked("units", stated.pop("units", "testlet"), Units)
        dif = checked("dif", stated.pop("dif", "none"), DriftHandling)
        check_bound(fit, calibration)
        _check_meaning(calibration, approach, dif)

        drift = _drift(_take(stated, DRIFT_KEYS), dif, conventions)
        if bank and drift.needs_responses:
            raise IrtError('An item bank has no responses. Use the parameter RMSD, or dif_method = "wald".')

        link, scale_chosen = None, calibration == "separate" and "fixed_scale" in stated
        name = "le" if "le" in stated else "errors"  # irtlink's name, and ours
        if name == "le" and "errors" in stated:
            raise IrtError("le and errors are the same option. Give one of them.")
        estimator = checked(name, stated.pop(name, None), Estimator | None)
        if calibration in ("separate", "common_slopes"):
            link = _link(_take(stated, LINK_KEYS), calibration, approach, conventions)
            errors = ErrorOptions.of(conventions, method=estimator, **_take(stated, ERROR_KEYS)).for_link(
                link
            )
        elif estimator in (None, "jackknife", "none"):
            errors = ErrorOptions.of(method=estimator or "jackknife")
            if stated.get("jk_scale") == errors.jk_scale:
                stated.pop("jk_scale", None)
        else:
            # One Newton step overstates this error by up to a third: the likelihood is far from quadratic.
            raise IrtError(
                f'calibration = "{calibration}" has no link, and its linking error comes from refits. '
                'Use errors = "jackknife" or "none".'
            )
        jurisdictions = _jurisdictions(_take(stated, JurisdictionOptions.keys()), fit)
        refuse_unused(stated, f'under calibration = "{calibration}"')
        return cls(fit, strategy, approach, units, dif, drift, link, errors, scale_chosen, jurisdictions)


def _jurisdictions(keys: dict[str, Any], fit: FitOptions) -> JurisdictionOptions | None:
    if not keys:
        return None
    if fit.conventions == "irtlink":
        raise IrtError('irtlink has no jurisdictions. Remove conventions = "irtlink".')
    if fit.covariance == "information":
        raise IrtError("Jurisdictions have equal weights, which need the sandwich. Remove covariance.")
    return JurisdictionOptions.of(**keys)


def _check_meaning(calibration: str, approach: str, dif: str) -> None:
    if calibration == "fixed" and approach != "chain":
        raise IrtError('calibration = "fixed" adds one cycle after another. Remove approach.')
    if calibration == "common_slopes" and approach != "joint":
        raise IrtError(
            'calibration = "common_slopes" is one fit of all cycles, which a new cycle revises, so its '
            'approach is "joint". Remove approach.'
        )
    if calibration == "regularized" and dif == "purify":
        raise IrtError('calibration = "regularized" frees drifting items itself. Remove dif = "purify".')


def _drift(keys: dict[str, Any], dif: str, conventions: str) -> DifOptions:
    if dif == "purify":
        return DifOptions.of(conventions=conventions, **keys)
    defaults = DifOptions.of(conventions=conventions)
    # Resolved settings list all the defaults, in use or not. Anything else was meant to have an effect.
    resolved = {key: getattr(defaults, key) for key in DRIFT_KEYS if getattr(defaults, key) is not None}
    if keys and DifOptions.validated(keys) != resolved:
        raise IrtError(f'{min(keys)} has no effect without dif = "purify". Set that, or remove it.')
    return defaults


def _link(keys: dict[str, Any], calibration: str, approach: str, conventions: str) -> LinkOptions:
    method = checked(
        "link", keys.pop("link", "haberman" if conventions == "irtlink" else None), Method | None
    )
    if conventions == "irtlink" and method in ("haebara", "sl"):
        keys.setdefault("weights", "uniform")
    if calibration == "common_slopes":
        if keys.setdefault("fixed_scale", True) is not True:
            raise IrtError("Common slopes put the cycles on one scale already. Remove fixed_scale.")
        approach = "chain" if method in MOMENT_METHODS else approach
    return LinkOptions.of(conventions=conventions, approach=approach, method=method, **keys)


def _take(keys: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: keys.pop(name) for name in names if name in keys}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(entry) for entry in value]
    return str(value) if isinstance(value, float) and isinf(value) else value
