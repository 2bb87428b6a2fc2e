"""The settings of a link and of its errors. Each is honoured or refused, never ignored."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from irt_core._base.errors import IrtError
from irt_core.options.conventions import Conventions, ConventionsName
from irt_core.options.validation import (
    ItemNames,
    Number,
    Options,
    Positive,
    Switch,
    Whole,
    expecting,
    refuse_unused,
)

Approach = Literal["chain", "joint", "joint_restricted"]
Method = Literal["bisquare", "mm", "mgm", "ms", "haberman", "haebara", "sl"]
LossName = Literal["lp", "log", "ratio", "gaussian", "mad"]
QuadratureWeights = Literal["uniform", "normal_0.5", "normal_1", "normal_2"]
Estimator = Literal["jackknife", "ajk", "sandwich_esw", "sandwich_osw", "sandwich_bosw", "bootstrap", "none"]

APPROACHES: tuple[str, ...] = get_args(Approach)
METHODS: tuple[str, ...] = get_args(Method)
LOSSES: tuple[str, ...] = get_args(LossName)
QUADRATURE_WEIGHTS: tuple[str, ...] = get_args(QuadratureWeights)
ESTIMATORS: tuple[str, ...] = get_args(Estimator)
MOMENT_METHODS = ("mm", "mgm", "ms")
CURVE_METHODS = ("haebara", "sl")
JACKKNIVES = ("jackknife", "ajk")


def _five_different(points: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(points)) < 5:
        raise ValueError("has too few points")
    return points


_Grid = Annotated[
    tuple[Number, ...],
    AfterValidator(_five_different),
    expecting("a list of at least five different, finite numbers"),
]
_Power = Annotated[Number, Field(ge=0, le=2), expecting("a number from 0 to 2")]
_Smoothing = Annotated[Positive | Literal["auto"], expecting('a number above 0, or "auto"')]
_Share = Annotated[Number, Field(gt=0, lt=1), expecting("a number above 0 and below 1")]
_Anchor = Annotated[ItemNames, Field(min_length=1), expecting("a list of item names")]
_Draws = Annotated[Whole, Field(ge=50), expecting("a whole number of at least 50")]


@dataclass(frozen=True)
class LinkOptions(Options):
    """Build with `of`, which resolves the defaults. A setting that the method has no use for is None."""

    approach: Approach = "chain"
    method: Method = "mgm"
    variant: Literal["simultaneous", "pairwise"] | None = None
    loss: LossName | None = "lp"  # None under the bisquare, which has a loss of its own
    pow: _Power | None = 2.0
    eps: _Smoothing | None = None  # "auto": from the sampling variance of the residuals
    eps_level: _Share | None = None  # under "auto", the loss of a residual of one standard error
    mad_cutoff: Positive | None = None
    use_intercepts: Switch | None = None
    item_weights: Literal["inverse_admin", "uniform"] | None = None
    theta: _Grid | None = None  # None: 101 points on [-6, 6]
    weights: QuadratureWeights | None = None
    type: Literal["asymm", "symm"] | None = None
    theta_metric: Literal["to", "from"] | None = None
    fixed_scale: Switch = False
    anchor: _Anchor | None = None
    ref: Annotated[str, BeforeValidator(str)] | None = None  # None: the first cycle
    conventions: ConventionsName = "trendlink"

    @property
    def robust(self) -> bool:
        return self.pow != 2

    @property
    def uses_covariance(self) -> bool:
        """Whether the item parameters' covariance enters the link itself, and not only its errors."""
        return self.method == "bisquare" or self.eps == "auto"

    @classmethod
    def of(cls, conventions: str = "trendlink", **keys: Any) -> "LinkOptions":
        rules = Conventions.named(conventions)
        stated = cls.validated(keys, beside=("vcov", "groups", "D", "min_slope", "exclude"))
        approach = stated.pop("approach", "chain")
        chain = approach == "chain"
        method = stated.pop("method", None) or _default_method(chain, conventions, stated)
        if method in MOMENT_METHODS and not chain:
            raise IrtError(
                f'The method "{method}" links two groups at a time, so approach = "{approach}" cannot use '
                'it. Use approach = "chain", or one of "bisquare", "haberman", "haebara" and "sl".'
            )
        resolved: dict[str, Any] = {k: stated.pop(k) for k in ("fixed_scale", "anchor", "ref") if k in stated}
        if method == "bisquare":
            if conventions == "irtlink":
                raise IrtError(
                    'irtlink has no bisquare link. Use another, or remove conventions = "irtlink".'
                )
            resolved |= {"loss": None, "pow": None}
        else:
            resolved |= _take_loss(stated, rules)
        if not chain and method != "bisquare":
            default = "pairwise" if method == "sl" else "simultaneous"
            resolved["variant"] = stated.pop("variant", default)
        if method == "haberman":
            pairwise = resolved.get("variant") == "pairwise"
            resolved["use_intercepts"] = stated.pop("use_intercepts", not pairwise)
            if pairwise:
                resolved["item_weights"] = stated.pop("item_weights", "inverse_admin")
        if method in CURVE_METHODS:
            resolved |= _take_quadrature(stated, chain)
        resolved["conventions"] = conventions
        options = cls(approach, method, **resolved)
        refuse_unused(stated, f"on a {options.describe()}")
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
        loss = f"pow = {self.pow:g}" if self.loss == "lp" else self.loss and f"{self.loss} loss"
        details = ", ".join(filter(None, [self.variant, loss, "fixed scale" if self.fixed_scale else None]))
        return f"{self.approach} {self.method} link" + (f" ({details})" if details else "")


@dataclass(frozen=True)
class ErrorOptions(Options):
    """Build with `of`. `for_link` resolves what depends on the link."""

    method: Estimator | None = None  # None: the default for the link
    jk_scale: Literal["classical", "finite_item"] | None = None
    n_draws: _Draws | None = None
    conventions: ConventionsName = "trendlink"

    @classmethod
    def of(cls, conventions: str = "trendlink", **keys: Any) -> "ErrorOptions":
        options = cls(**cls.validated(keys | {"conventions": conventions}, beside=("vcov", "cluster")))
        return options._resolved() if options.method else options

    @property
    def estimator(self) -> str:
        """The method, once `for_link` has resolved it."""
        assert self.method is not None
        return self.method

    def for_link(self, link: LinkOptions) -> "ErrorOptions":
        resample = link.robust and not Conventions.named(self.conventions).jackknife_for_robust
        default: Estimator = "ajk" if link.method == "bisquare" else "bootstrap" if resample else "jackknife"
        return replace(self, method=self.method or default)._resolved()

    def _resolved(self) -> "ErrorOptions":
        stated = {
            key: getattr(self, key) for key in ("jk_scale", "n_draws") if getattr(self, key) is not None
        }
        resolved = {}
        if self.method in JACKKNIVES:
            inverted = Conventions.named(self.conventions).inverted_jackknife_factor
            resolved["jk_scale"] = stated.pop("jk_scale", "finite_item" if inverted else "classical")
        if self.method == "bootstrap":
            resolved["n_draws"] = stated.pop("n_draws", 200)
        refuse_unused(stated, f'on the estimator "{self.method}"')
        return replace(self, **resolved)


def _default_method(chain: bool, conventions: str, stated: dict[str, Any]) -> Method:
    """The bisquare, unless the conventions or an option ask for a link with a loss of the user's choice."""
    if conventions == "irtlink" or stated.keys() & {
        "pow",
        "loss",
        "variant",
        "use_intercepts",
        "item_weights",
    }:
        return "mgm" if chain else "haberman"
    return "bisquare"


def _take_loss(stated: dict[str, Any], rules: Conventions) -> dict[str, Any]:
    """Remove the options that the loss uses from `stated`, and return them with their defaults."""
    loss, power = stated.pop("loss", None), stated.pop("pow", None)
    loss = loss or ("lp" if power != 0 else "log" if rules.log_loss_at_zero else "ratio")
    if power is not None and (loss == "mad" or (loss == "lp") == (power == 0)):
        raise IrtError(f'pow = {power:g} contradicts loss = "{loss}". Remove one of them.')
    if loss == "mad":
        return {"loss": loss, "pow": None, "mad_cutoff": stated.pop("mad_cutoff", 2.7)}
    resolved: dict[str, Any] = {"loss": loss, "pow": (power or 2.0) if loss == "lp" else None}
    if stated.get("eps") == "auto":
        if loss not in ("ratio", "gaussian"):
            raise IrtError('eps = "auto" needs a bounded loss. Use loss = "ratio" or "gaussian".')
        return resolved | {"eps": stated.pop("eps"), "eps_level": stated.pop("eps_level", 0.4)}
    if resolved["pow"] != 2:
        resolved["eps"] = stated.pop("eps", 0.001 if loss == "lp" else 0.01)
    return resolved


def _take_quadrature(stated: dict[str, Any], chain: bool) -> dict[str, Any]:
    """The same for the grid on which characteristic curves are compared."""
    resolved = {
        "weights": stated.pop("weights", "uniform" if chain else "normal_1"),
        "theta": stated.pop("theta", None),
    }
    if chain:
        resolved["type"] = stated.pop("type", "asymm")
        resolved["theta_metric"] = stated.pop("theta_metric", "to")
        if (resolved["type"], resolved["theta_metric"]) == ("symm", "from"):
            raise IrtError('type = "symm" uses both scales, so theta_metric = "from" cannot hold. Remove it.')
    return resolved
