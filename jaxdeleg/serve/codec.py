"""Turns a policy into JSON and named arrays, and back, building only the types in `tags.py`."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.serve.migrations import Saved, current_revision, upgrade
from jaxdeleg.serve.tags import TYPES

_TAGS = {f"jaxdeleg.{place}": tag for tag, place in TYPES.items()}


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Returns a value as JSON, and puts its arrays into `arrays` under their paths."""

    def children(pairs: Any) -> dict[str, Any]:
        return {name: encode(child, arrays, f"{path}/{name}") for name, child in pairs}

    kind = type(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays[path] = np.array(value, order="C")
        return {"array": path}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is tuple:
        return list(children(enumerate(value)).values())
    if kind is dict:
        return {"dict": children(value.items())}
    if tag := _TAGS.get(f"{kind.__module__}:{kind.__qualname__}"):
        pairs = ((name, getattr(value, name)) for name in _field_names(kind))
        return {"type": tag, "revision": current_revision(tag), "fields": children(pairs)}
    raise InputError(f"this policy cannot be saved: the format has no type {kind.__name__}")


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undoes `encode`, of this release or an earlier one.

    Raises:
        ValueError: If a type is unknown or of a later release, or lacks its own fields.
    """

    def read(node: Any) -> Any:
        match node:
            case {"array": path}:
                return arrays[path]
            case {"dict": nodes}:
                return _map_values(read, nodes)
            case {"type": tag, "revision": revision, "fields": nodes}:
                return Saved(tag, revision, _map_values(read, nodes))
            case list():
                return tuple(map(read, node))
        return node

    return _build(read(node))


def _build(value: Any) -> Any:
    match value:
        case Saved():
            tag, revision, values = upgrade(value)
            if tag not in TYPES:
                raise ValueError(f"unknown type {tag!r}")
            if revision != current_revision(tag):
                raise ValueError(f"revision {revision!r} of {tag} is unknown; upgrade jaxdeleg")
            kind = resolve_name(f"jaxdeleg.{TYPES[tag]}")
            if set(values) != set(_field_names(kind)):
                raise ValueError(f"{tag} has other fields in this version")
            return kind(**_map_values(_build, values))
        case dict():
            return _map_values(_build, value)
        case tuple():
            return tuple(map(_build, value))
    return value


def _map_values(function: Callable[[Any], Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: function(value) for name, value in values.items()}


def _field_names(kind: Any) -> list[str]:
    added_by_flax = ("parent", "name") if issubclass(kind, nn.Module) else ()
    return [field.name for field in fields(kind) if field.name not in added_by_flax]
