"""The options of drift detection."""

from dataclasses import dataclass, fields
from typing import Any

from irt_core._base.errors import IrtError
from irt_core.options.checking import choice, is_finite, numbers, whole
from irt_core.options.conventions import Conventions

_CHOICES = {
    "dif_method": ("rmsd", "lrt", "wald"),
    "rmsd_method": ("parameter", "data", "both"),
    "flag_on": ("parameter", "data"),
    "rmsd_target": ("earlier", "pooled"),
    "cutoff_type": ("fixed", "data_driven"),
    "link_method": ("mgm", "mm", "haberman", "haebara", "sl"),
    "dif_type": ("both", "uniform", "nonuniform"),
    "alpha_adjust": ("none", "bonferroni"),
    "procedure": ("stepwise", "iterative_forward", "one_step"),
}


@dataclass(frozen=True)
class DifOptions:
    """Made by `of`, which fills in the defaults. None stands for "does not apply"."""

    dif_method: str
    procedure: str
    min_anchor: int
    alpha: float  # an RMSD too is flagged only if its p-value is below this; 1 asks for no p-value
    alpha_adjust: str
    conventions: str
    max_iter: int | None = None
    rmsd_method: str | None = None
    flag_on: str | None = None
    rmsd_target: str | None = None  # the curve of the first group that took the item, or of all that did
    cutoff_type: str | None = None
    cutoff: tuple[float, ...] | None = None  # the first decides
    bias_corrected: bool | None = None
    tau: float | None = None
    link_method: str | None = None
    dif_type: str | None = None

    @property
    def needs_responses(self) -> bool:
        return self.dif_method == "lrt" or self.rmsd_method in ("data", "both")

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    @classmethod
    def of(cls, *, conventions: str = "trendlink", **keys: Any) -> "DifOptions":
        rules, chosen = Conventions.named(conventions), dict[str, Any]()
        keys = {key: value for key, value in keys.items() if value is not None}
        for key in sorted(keys.keys() - set(cls.keys())):
            raise IrtError(f"{key} is not an option of drift detection. Those are {', '.join(cls.keys())}.")

        def take(key: str, default: Any = None) -> Any:
            if key in _CHOICES:
                chosen[key] = choice(key, keys.pop(key, default or _CHOICES[key][0]), _CHOICES[key])
            else:
                chosen[key] = _checked(key, keys.pop(key, default))
            return chosen[key]

        method = take("dif_method")
        if method == "rmsd":
            if take("rmsd_method") == "both" or keys.get("flag_on") == chosen["rmsd_method"]:
                take("flag_on")
            take("rmsd_target", "pooled" if rules.pooled_target else "earlier")
            if take("cutoff_type") == "fixed":
                take("cutoff", 0.05)
                take("bias_corrected", not rules.cutoff_ignores_noise)
            else:
                take("tau", 2.7)
        else:
            take("dif_type")
        if method == "wald" or chosen.get("rmsd_method") in ("parameter", "both"):
            take("link_method")
        take("alpha", 0.05 if method != "rmsd" else 1 if rules.cutoff_ignores_noise else 0.01)
        take("alpha_adjust")
        take("min_anchor", 3)
        procedure = take("procedure", "one_step" if rules.one_step_purification else "stepwise")
        if procedure != "one_step":
            take("max_iter", 50 if procedure == "stepwise" else 7)
            if len(chosen.get("cutoff", ())) > 1:
                raise IrtError('Several cutoffs need procedure = "one_step". Set that, or give one cutoff.')
        for key in sorted(keys):
            deciding = ("dif_method", "rmsd_method", "cutoff_type", "procedure")
            setting = ", ".join(f'{name} = "{chosen[name]}"' for name in deciding if name in chosen)
            raise IrtError(f"{key} has no effect under {setting}. Remove it.")
        return cls(conventions=conventions, **chosen)


def _checked(key: str, value: Any) -> Any:
    if key == "cutoff":
        return numbers(key, value, 0)
    if key in ("min_anchor", "max_iter"):
        return whole(key, value, 1)
    holds, rule = {
        "tau": (is_finite(value) and value > 0, "a positive number"),
        "alpha": (is_finite(value) and 0 < value <= 1, "above 0 and at most 1"),
        "bias_corrected": (type(value) is bool, "true or false"),
    }[key]
    if not holds:
        raise IrtError(f"{key} must be {rule}, not {value!r}.")
    return float(value) if key in ("tau", "alpha") else value
