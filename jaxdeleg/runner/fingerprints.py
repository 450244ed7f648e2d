"""What identifies a sweep: its table, its settings, and the software and devices that ran it."""

import hashlib
import inspect
import math
import platform
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from importlib.metadata import version
from os import PathLike
from typing import Any

import jax
import numpy as np

from jaxdeleg.tables import AnswerTable
from jaxdeleg.version import __version__

MAX_DEPTH = 10
"""Objects are described to this depth, which also ends any cycle."""
LONG = 8
"""A longer list is not spelled out in a message."""


def table_hash(table: AnswerTable) -> str:
    """Returns a SHA-256 of what a table holds. Where it was read from has no part in it."""
    content = {field.name: getattr(table, field.name) for field in fields(table)}
    parts = [
        f"{name}={_digest(value) if isinstance(value, np.ndarray) else repr(value)}"
        for name, value in sorted(content.items())
        if value is not None and name not in ("name", "notes", "inputs")
    ]
    return _digest(np.array(parts, object))


def describe(value: Any, depth: int = 0) -> Any:
    """Returns settings as JSON that is the same in every process. Arrays and code are hashed."""
    inner = partial(describe, depth=depth + 1)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        return f"array {array.shape} {_digest(array)[:12]}" if array.ndim else inner(array.item())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if hasattr(value, "__qualname__"):
        return _code(value)
    if depth > MAX_DEPTH or inspect.ismodule(value):
        return type(value).__name__
    if isinstance(value, list | tuple):
        return [inner(element) for element in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=str)
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): inner(element) for key, element in value.items()}
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    names = [field.name for field in fields(value)] if is_dataclass(value) else ()
    settings = {name: getattr(value, name) for name in names or getattr(value, "__dict__", ())}
    return {"class": _code(type(value)), **inner(settings)}


def is_built_in(value: Any) -> bool:
    """Returns whether settings hold only plain values, and classes and functions of jaxdeleg."""
    if isinstance(value, list | tuple):
        return all(map(is_built_in, value))
    if isinstance(value, partial):
        return is_built_in([value.func, *value.args, *value.keywords.values()])
    if isinstance(value, int | float | str | np.ndarray | np.generic | jax.Array | None):
        return True
    code = value if hasattr(value, "__qualname__") else type(value)
    parts = fields(value) if is_dataclass(value) and code is not value else ()
    inner = [getattr(value, part.name) for part in parts]
    return code.__module__.startswith("jaxdeleg.") and is_built_in(inner)


def difference(old: Any, new: Any, path: str = "") -> str | None:
    """Names the first place where two descriptions differ, with both values."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > LONG:
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        found = (difference(old.get(key), new.get(key), f"{path}.{key}") for key in old | new)
        return next(filter(None, found), None)
    return None if old == new else f"{path[1:]} was {_brief(old)} and is now {_brief(new)}"


def environment() -> dict[str, str]:
    """Returns the versions and the devices at work."""
    device = jax.local_devices()[0]
    return {
        "jaxdeleg": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")},
        "precision": jax.dtypes.canonicalize_dtype(float).name,
        "device": f"{device.platform}: {device.device_kind}",
        "devices": str(jax.device_count()),
        "processes": str(jax.process_count()),
        "machine": platform.machine(),
    }


def _digest(array: np.ndarray) -> str:
    found = hashlib.sha256(str(array.shape).encode())
    if array.dtype.kind in "OUT":
        found.update(ascii(array.tolist()).encode())
    else:
        found.update(np.ascontiguousarray(array).view(np.uint8).data)
    return found.hexdigest()


def _code(value: Any) -> str:
    """Names a class or a function, with a hash of its source unless it is jaxdeleg's."""
    name = f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    if not name.startswith("jaxdeleg."):
        with suppress(OSError, TypeError):  # Code typed at a prompt has no source.
            return f"{name} (source {_digest(np.array(inspect.getsource(value)))[:8]})"
    return name


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > LONG:
        return f"[{value[0]}, {value[1]}, ..., {value[-1]}] ({len(value):,} values)"
    text = "not set" if value is None else str(value)
    return text if len(text) <= 90 else f"{text[:87]}..."
