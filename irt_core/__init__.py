"""Item response models, linking and trends for large-scale assessments.

Names load on first use, so that reading a study's options imports neither numba nor scipy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irt_core._base.errors import IrtError as IrtError

_MODULES = {
    "IrtError": "_base.errors",
    "Covariance": "data.parameters",
    "calibrate": "calibration.calibrate",
    "dependent_vcov": "calibration.dependent",
    "detect_dif": "drift.detect",
    "estimate_population": "reporting.results",
    "estimate_trend": "trend.estimate",
    "link_groups": "linking.link",
    "linking_design": "data.connectivity",
    "linking_error": "linking.error",
    "person_scores": "reporting.scores",
    "sim_trend_data": "simulate",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'irt_core' has no attribute {name!r}")
    return getattr(import_module(f"irt_core.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
