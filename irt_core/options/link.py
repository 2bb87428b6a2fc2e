"""The settings of a link and of its errors. Each is honoured or refused, never ignored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from math import isfinite
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice, is_finite, whole
from irt_core.options.conventions import Conventions

APPROACHES = ("chain", "joint", "joint_restricted")
MOMENT_METHODS = ("mm", "mgm", "ms")
CURVE_METHODS = ("haebara", "sl")
METHODS = (*MOMENT_METHODS, "haberman", *CURVE_METHODS)
LOSSES = ("lp", "log", "ratio", "gaussian", "mad")
QUADRATURE_WEIGHTS = ("uniform", "normal_0.5", "normal_1", "normal_2")
JACKKNIVES = ("jackknife", "ajk")
SANDWICHES = ("sandwich_esw", "sandwich_osw", "sandwich_bosw")
ESTIMATORS = (*JACKKNIVES, *SANDWICHES, "bootstrap")
_IRTLINK_ESTIMATORS = (*(f"{name}_bc" for name in (*JACKKNIVES, *SANDWICHES)), "sandwich_osw_analytic")


@dataclass(frozen=True)
class LinkOptions:
    """Build with `of`, which resolves the defaults. A setting that the method has no use for is None."""

    approach: str = "chain"
    method: str = "mgm"
    variant: str | None = None
    loss: str = "lp"
    pow: float | None = 2.0
    eps: float | str | None = None  # "auto": from the sampling variance of the residuals
    eps_level: float | None = None  # under "auto", the loss of a residual of one standard error
    mad_cutoff: float | None = None
    use_intercepts: bool | None = None
    item_weights: str | None = None
    theta: tuple[float, ...] | None = None  # None: 101 points on [-6, 6]
    weights: str | None = None
    type: str | None = None
    theta_metric: str | None = None
    fixed_scale: bool = False
    anchor: tuple[str, ...] | None = None
    ref: str | None = None  # None: the first group
    conventions: str = "trendlink"

    @property
    def robust(self) -> bool:
        return self.pow != 2

    @classmethod
    def of(cls, conventions: str = "trendlink", **keys: Any) -> "LinkOptions":
        rules = Conventions.named(conventions)
        given = _Given(keys, cls)
        approach = given.choice("approach", APPROACHES, "chain")
        chain = approach == "chain"
        method = given.choice("method", METHODS, "mgm" if chain else "haberman")
        if method in MOMENT_METHODS and not chain:
            raise IrtError(
                f'The method "{method}" links two groups at a time, so approach = "{approach}" cannot use '
                'it. Use approach = "chain", or one of the methods "haberman", "haebara" and "sl".'
            )
        chosen: dict[str, Any] = {"fixed_scale": given.flag("fixed_scale", False), **_loss(given, rules)}
        if not chain:
            default = "pairwise" if method == "sl" else "simultaneous"
            chosen["variant"] = given.choice("variant", ("simultaneous", "pairwise"), default)
            if method == "sl" and chosen["variant"] != default and not rules.pairwise_on_first_scale:
                raise IrtError(
                    'Stocking-Lord has no variant = "simultaneous": a test curve cannot identify common '
                    'item parameters. Use variant = "pairwise".'
                )
        if method == "haberman":
            pairwise = chosen.get("variant") == "pairwise"
            chosen["use_intercepts"] = given.flag("use_intercepts", not pairwise)
            if pairwise:
                weights = ("inverse_admin", "uniform")
                chosen["item_weights"] = given.choice("item_weights", weights, weights[0])
        if method in CURVE_METHODS:
            chosen |= _quadrature(given, chain)
        ref = given.left.pop("ref", None)
        options = cls(
            approach=approach,
            method=method,
            anchor=_anchor(given.left.pop("anchor", None)),
            ref=None if ref is None else str(ref),
            conventions=conventions,
            **chosen,
        )
        given.refuse_rest(options.describe())
        if options.loss == "mad" and not chain:
            raise IrtError('loss = "mad" screens the differences between two groups. Use approach = "chain".')
        if method == "ms" and options.robust and options.loss != "mad" and not options.fixed_scale:
            raise IrtError(
                "Mean-sigma linking matches standard deviations and has no residual for a robust loss "
                '(`loss`, `pow`) to act on. Use the method "mgm", or loss = "mad".'
            )
        return options

    def describe(self) -> str:
        """Such as `joint haberman link (pairwise, pow = 1)`."""
        loss = f"pow = {self.pow:g}" if self.loss == "lp" else f"{self.loss} loss"
        details = filter(None, [self.variant, loss, "fixed scale" if self.fixed_scale else None])
        return f"{self.approach} {self.method} link ({', '.join(details)})"


@dataclass(frozen=True)
class ErrorOptions:
    """Build with `of`. `for_link` resolves what depends on the link."""

    method: str | None = None  # None: the jackknife, or the bootstrap under a robust loss
    jk_scale: str | None = None
    n_draws: int | None = None
    conventions: str = "trendlink"

    @classmethod
    def of(cls, conventions: str = "trendlink", **keys: Any) -> "ErrorOptions":
        Conventions.named(conventions)
        given = _Given(keys, cls)
        if given.left.get("method") in _IRTLINK_ESTIMATORS:
            method = given.left.pop("method")
        else:
            method = given.choice("method", ESTIMATORS, None)
        jk_scale = given.choice("jk_scale", ("classical", "finite_item"), None)
        n_draws = given.left.pop("n_draws", None)
        n_draws = None if n_draws is None else whole("n_draws", n_draws, 50)
        options = cls(method, jk_scale, n_draws, conventions)
        return options._resolved() if method else options

    @property
    def estimator(self) -> str:
        """The method without irtlink's suffixes, which name no other estimator."""
        return (self.method or "").removesuffix("_bc").removesuffix("_analytic")

    def for_link(self, link: LinkOptions) -> "ErrorOptions":
        resample = link.robust and not Conventions.named(self.conventions).jackknife_for_robust
        return replace(self, method=self.method or ("bootstrap" if resample else "jackknife"))._resolved()

    def _resolved(self) -> "ErrorOptions":
        jackknife, bootstrap = self.estimator in JACKKNIVES, self.estimator == "bootstrap"
        for key, applies in (("jk_scale", jackknife), ("n_draws", bootstrap)):
            if getattr(self, key) is not None and not applies:
                raise IrtError(f'`{key}` has no meaning for the estimator "{self.method}". Remove it.')
        inverted = Conventions.named(self.conventions).inverted_jackknife_factor
        scale = self.jk_scale or ("finite_item" if inverted else "classical")
        return replace(
            self, jk_scale=scale if jackknife else None, n_draws=(self.n_draws or 200) if bootstrap else None
        )


class _Given:
    """The keys of a call, taken one by one, so that any left over are known to have had no effect."""

    def __init__(self, keys: Mapping[str, Any], options: type[LinkOptions] | type[ErrorOptions]) -> None:
        known = [field.name for field in fields(options)]
        for key in keys:
            if key not in known:
                close = get_close_matches(key, known, n=1)
                hint = f"Did you mean `{close[0]}`?" if close else f"The options are {', '.join(known)}."
                raise IrtError(f"The option `{key}` is unknown. {hint}")
        self.left = {key: value for key, value in keys.items() if value is not None}

    def choice(self, key: str, allowed: tuple[str, ...], default: str | None) -> Any:
        value = self.left.pop(key, default)
        return None if value is None else choice(key, value, allowed)

    def flag(self, key: str, default: bool) -> bool:
        value = self.left.pop(key, default)
        if not isinstance(value, bool):
            raise IrtError(f"{key} = {value!r} must be true or false.")
        return value

    def positive(self, key: str, default: float, below: float = float("inf")) -> float:
        value = self.left.pop(key, default)
        if not is_finite(value) or not 0 < value < below:
            limit = f" and below {below:g}" if isfinite(below) else ""
            raise IrtError(f"{key} = {value!r} must be a number above 0{limit}.")
        return float(value)

    def refuse_rest(self, subject: str) -> None:
        if self.left:
            keys = " and ".join(f"`{key}`" for key in self.left)
            raise IrtError(f"{keys} would have no effect on a {subject}. Remove it, or change the link.")


def _loss(given: _Given, rules: Conventions) -> dict[str, Any]:
    loss = given.choice("loss", LOSSES, None)
    power = given.left.pop("pow", None)
    if power is not None and not (is_finite(power) and 0 <= power <= 2):
        raise IrtError(f"pow = {power!r} must be a number from 0 to 2.")
    loss = loss or ("lp" if power != 0 else "log" if rules.log_loss_at_zero else "ratio")
    if power is not None and (loss == "mad" or (loss == "lp") == (power == 0)):
        raise IrtError(f'pow = {power:g} contradicts loss = "{loss}". Remove one of them.')
    if loss == "mad":
        return {"loss": loss, "pow": None, "mad_cutoff": given.positive("mad_cutoff", 2.7)}
    chosen: dict[str, Any] = {"loss": loss, "pow": float(power or 2) if loss == "lp" else None}
    if given.left.get("eps") == "auto":
        if loss not in ("ratio", "gaussian"):
            raise IrtError('eps = "auto" needs a bounded loss. Use loss = "ratio" or "gaussian".')
        return chosen | {"eps": given.left.pop("eps"), "eps_level": given.positive("eps_level", 0.4, 1)}
    if chosen["pow"] != 2:
        chosen["eps"] = given.positive("eps", 0.001 if loss == "lp" else 0.01)
    return chosen


def _quadrature(given: _Given, chain: bool) -> dict[str, Any]:
    chosen = {"weights": given.choice("weights", QUADRATURE_WEIGHTS, "uniform" if chain else "normal_1")}
    theta = given.left.pop("theta", None)
    if theta is not None:
        points = list(theta) if isinstance(theta, Iterable) else []
        if not all(map(is_finite, points)) or len(set(points)) < 5:
            raise IrtError("`theta` must be a list of at least five different, finite numbers.")
        chosen["theta"] = tuple(map(float, points))
    if chain:
        chosen["type"] = given.choice("type", ("asymm", "symm"), "asymm")
        chosen["theta_metric"] = given.choice("theta_metric", ("to", "from"), "to")
        if (chosen["type"], chosen["theta_metric"]) == ("symm", "from"):
            raise IrtError('type = "symm" uses both scales, so theta_metric = "from" cannot hold. Remove it.')
    return chosen


def _anchor(anchor: Any) -> tuple[str, ...] | None:
    if anchor is None:
        return None
    names = [] if isinstance(anchor, str) or not isinstance(anchor, Iterable) else list(anchor)
    if not names:
        raise IrtError(f"anchor = {anchor!r} must be a list of item names.")
    return tuple(sorted(set(map(str, names))))
