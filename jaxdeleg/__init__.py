"""Learn whom to ask, when to stop and what to pay from cached answers of many agents.

Names load on first use, so that the command line starts without importing JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PACKAGES = (
    "diagnostics",
    "env",
    "games",
    "incentives",
    "judges",
    "learn",
    "oversight",
    "policies",
    "tables",
)
_NAMES = {
    "AnswerTable": "tables",
    "InputError": "errors",
    "SimulationResult": "sweeps",
    "SweepResult": "sweeps",
    "aggregate": "aggregation",
    "contract": "sweeps",
    "diagnose": "diagnostics",
    "expected_utility": "env",
    "load": "tables",
    "load_policy": "serve",
    "load_results": "sweeps",
    "paper_table": "sweeps",
    "plot": "report",
    "simulate": "sweeps",
    "sweep": "sweeps",
}
__all__ = [*_NAMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _NAMES:
        return getattr(import_module(f"{__name__}.{_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
