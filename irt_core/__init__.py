"""Item response models, linking and trends for large-scale assessments.

Names load on first use, so that reading a study's options imports neither numba nor scipy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irt_core._base.errors import IrtError as IrtError
    from irt_core.calibration.calibrate import calibrate as calibrate
    from irt_core.calibration.dependent import dependent_vcov as dependent_vcov
    from irt_core.data.linking_design import linking_design as linking_design
    from irt_core.data.parameters import Covariance as Covariance
    from irt_core.drift.detect import detect_dif as detect_dif
    from irt_core.estimate import estimate_trend as estimate_trend
    from irt_core.linking.errors.estimate import linking_error as linking_error
    from irt_core.linking.link import link_groups as link_groups
    from irt_core.reporting.analysis import analyze as analyze
    from irt_core.reporting.multiplicity import adjust_p_values as adjust_p_values
    from irt_core.reporting.plausible_frames import plausible_values as plausible_values
    from irt_core.reporting.results import estimate_population as estimate_population
    from irt_core.reporting.scores import person_scores as person_scores
    from irt_core.simulate import sim_trend_data as sim_trend_data

_MODULES = {
    "IrtError": "_base.errors",
    "Covariance": "data.parameters",
    "adjust_p_values": "reporting.multiplicity",
    "analyze": "reporting.analysis",
    "calibrate": "calibration.calibrate",
    "dependent_vcov": "calibration.dependent",
    "detect_dif": "drift.detect",
    "estimate_population": "reporting.results",
    "estimate_trend": "estimate",
    "link_groups": "linking.link",
    "linking_design": "data.linking_design",
    "linking_error": "linking.errors.estimate",
    "person_scores": "reporting.scores",
    "plausible_values": "reporting.plausible_frames",
    "sim_trend_data": "simulate",
}
__all__ = [
    "Covariance",
    "IrtError",
    "adjust_p_values",
    "analyze",
    "calibrate",
    "dependent_vcov",
    "detect_dif",
    "estimate_population",
    "estimate_trend",
    "link_groups",
    "linking_design",
    "linking_error",
    "person_scores",
    "plausible_values",
    "sim_trend_data",
]

# A type checker that saw this function would accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'irt_core' has no attribute {name!r}")
        return getattr(import_module(f"irt_core.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
