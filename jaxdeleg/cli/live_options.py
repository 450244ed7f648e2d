"""What `collect` and `serve` share: the agents file, and the extra that both need."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from jaxdeleg.cli.values import Number, number
from jaxdeleg.errors import InputError

Agents = Annotated[
    Path,
    typer.Option(
        "--agents",
        metavar="FILE",
        help="A table with agent and base_url, and perhaps model, api_key_env and prices.",
    ),
]
PriceList = Annotated[
    Path | None,
    typer.Option(
        "--prices",
        metavar="FILE",
        help="Prices by model, such as LiteLLM's file, for agents that have none.",
    ),
]
_MODULES = ("aiohttp", "filelock", "openai", "prometheus_client", "starlette", "uvicorn")


def require_extra(command: str) -> None:
    """Refuses to go on without the extra `live`."""
    if not all(map(find_spec, _MODULES)):
        raise InputError(f"{command} needs the extra 'live': pip install 'jaxdeleg[live]'")


def positive(option: str, text: str, kind: type[Number], most: float = math.inf) -> Number:
    """Returns an option's value, which must be above 0."""
    value = number(option, text, kind)
    if not 0 < value <= most or value == math.inf:
        limit = f" and at most {most:,}" if most < math.inf else ""
        raise InputError(f"{option} must be above 0{limit}, not {text.strip()[:60]}")
    return value
