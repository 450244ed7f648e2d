"""Tables of cached answers, and how they are read.

Names load on first use, so that a saved policy loads without pandas. None of them imports JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The same names, for type checkers and editors.
    from jaxdeleg.tables.description import describe as describe
    from jaxdeleg.tables.generator import synthetic as synthetic
    from jaxdeleg.tables.ingest.load import load as load
    from jaxdeleg.tables.table import NO_ANSWER as NO_ANSWER
    from jaxdeleg.tables.table import AnswerTable as AnswerTable

_MODULES = {
    "NO_ANSWER": "table",
    "AnswerTable": "table",
    "describe": "description",
    "load": "ingest.load",
    "synthetic": "generator",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
