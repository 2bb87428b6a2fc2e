"""The options of drift detection."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from irt_core._base.errors import IrtError
from irt_core.options.conventions import Conventions, ConventionsName
from irt_core.options.validation import (
    Count,
    Number,
    Options,
    Positive,
    Positives,
    Switch,
    expecting,
    refuse_unused,
)

DifMethod = Literal["rmsd", "lrt", "wald"]
_Level = Annotated[Number, Field(gt=0, le=1), expecting("a number above 0 and at most 1")]


@dataclass(frozen=True)
class DifOptions(Options):
    """Build with `of`, which fills in the defaults. None stands for "does not apply"."""

    dif_method: DifMethod
    procedure: Literal["stepwise", "iterative_forward", "one_step"]
    min_anchor: Count
    alpha: _Level  # an RMSD too is flagged only if its p-value is below this; 1 asks for no p-value
    alpha_adjust: Literal["none", "bonferroni"]
    conventions: ConventionsName
    max_iter: Count | None = None
    rmsd_method: Literal["parameter", "data", "both"] | None = None
    flag_on: Literal["parameter", "data"] | None = None
    # The curve of the first cycle that took the item, or of all that did.
    rmsd_target: Literal["earlier", "pooled"] | None = None
    cutoff_type: Literal["fixed", "data_driven"] | None = None
    cutoff: Positives | None = None  # the first decides
    bias_corrected: Switch | None = None
    tau: Positive | None = None
    link_method: Literal["mgm", "mm", "haberman", "haebara", "sl"] | None = None
    dif_type: Literal["both", "uniform", "nonuniform"] | None = None

    @property
    def needs_responses(self) -> bool:
        return self.dif_method == "lrt" or self.rmsd_method in ("data", "both")

    @classmethod
    def of(cls, **keys: Any) -> "DifOptions":
        stated, resolved = cls.validated(keys, beside=("method", "vcov")), dict[str, Any]()

        def take(key: str, default: Any) -> Any:
            resolved[key] = stated.pop(key, default)
            return resolved[key]

        rules = Conventions.named(take("conventions", "trendlink"))
        method = take("dif_method", "rmsd")
        if method == "rmsd":
            if take("rmsd_method", "parameter") in ("both", stated.get("flag_on")):
                take("flag_on", "parameter")
            take("rmsd_target", "pooled" if rules.pooled_target else "earlier")
            if take("cutoff_type", "fixed") == "fixed":
                take("cutoff", (0.05,))
                take("bias_corrected", not rules.cutoff_ignores_noise)
            else:
                take("tau", 2.7)
            take("alpha", 1.0 if rules.cutoff_ignores_noise else 0.01)
        else:
            take("dif_type", "both")
            take("alpha", 0.05)
        if method == "wald" or resolved.get("rmsd_method") in ("parameter", "both"):
            take("link_method", "mgm")
        take("alpha_adjust", "none")
        take("min_anchor", 3)
        procedure = take("procedure", "one_step" if rules.one_step_purification else "stepwise")
        if procedure != "one_step":
            take("max_iter", 50 if procedure == "stepwise" else 7)
            if len(resolved.get("cutoff", ())) > 1:
                raise IrtError('Several cutoffs need procedure = "one_step". Set that, or give one cutoff.')
        deciding = ("dif_method", "rmsd_method", "cutoff_type", "procedure")
        choices = ", ".join(f'{key} = "{resolved[key]}"' for key in deciding if key in resolved)
        refuse_unused(stated, f"under {choices}")
        return cls(**resolved)
