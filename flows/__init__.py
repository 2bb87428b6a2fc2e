"""The application: ingest, warehouse, plan, Prefect flows, report and command line.

Names load on first use, so that only `update_flow` imports Prefect.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from trendlink.schemas.problems import Refusal

if TYPE_CHECKING:
    from trendlink.flows.api.operations import check, erase, release, update, verify
    from trendlink.flows.api.reading import analyze, open_warehouse
    from trendlink.flows.orchestration.flow import update_flow

__version__ = "0.3.0"
__all__ = [
    "Refusal",
    "analyze",
    "check",
    "erase",
    "open_warehouse",
    "release",
    "update",
    "update_flow",
    "verify",
]

_MODULES = dict.fromkeys(("check", "erase", "release", "update", "verify"), "api.operations") | {
    "analyze": "api.reading",
    "open_warehouse": "api.reading",
    "update_flow": "orchestration.flow",
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
