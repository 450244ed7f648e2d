"""Writes settings and pytree structures as JSON, and rebuilds them from jaxdeleg's own types only.

Types are named by their place in the source, so the JSON holds only for that very source. A saved
policy must outlast it, and has its own format.
"""

import dataclasses
from functools import partial
from pkgutil import resolve_name
from typing import Any

import flax.linen as nn
import jax
import numpy as np


class ForeignError(ValueError):
    """A value holds something that is neither plain data nor defined by jaxdeleg."""


def encode(value: Any) -> Any:
    """Returns JSON from which `decode` rebuilds the value. Unequal values never share it.

    Raises:
        ForeignError: If the value holds a user's class, a lambda, an array or the like.
    """
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (tuple, list):
        return [kind.__name__, *map(encode, value)]
    if kind is dict:
        return ["dict", *map(encode, value.items())]
    if isinstance(value, np.number | np.bool_):
        return ["number", value.dtype.name, encode(value.item())]
    if kind is partial:
        return ["partial", *map(encode, (value.func, value.args, value.keywords))]
    if hasattr(value, "__qualname__"):
        return ["code", _place(value)]
    return ["record", _place(kind), encode({name: getattr(value, name) for name in _fields(value)})]


def decode(node: Any) -> Any:
    """Undoes `encode`."""
    match node:
        case ["tuple", *items]:
            return tuple(map(decode, items))
        case ["list", *items]:
            return list(map(decode, items))
        case ["dict", *pairs]:
            return dict(map(decode, pairs))
        case ["number", dtype, number]:
            return np.dtype(dtype).type(number)
        case ["partial", function, args, keywords]:
            return partial(decode(function), *decode(args), **decode(keywords))
        case ["code", place]:
            return _resolve(place)
        case ["record", place, values]:
            kind = _resolve(place)
            if not dataclasses.is_dataclass(kind) and not hasattr(kind, "_fields"):
                raise ForeignError(place)
            return kind(**decode(values))  # type: ignore[operator]
    return node


def encode_types(tree: Any) -> Any:
    """Returns the structure of a pytree of `ShapeDtypeStruct`s, and the type of each, as JSON."""
    structure: Any
    leaves, structure = jax.tree.flatten(tree)
    if not all(isinstance(leaf.dtype, np.dtype) for leaf in leaves):
        raise ForeignError("a random key")
    skeleton = encode(structure.unflatten(range(len(leaves))))
    if structure != jax.tree.structure(decode(skeleton)):
        raise ForeignError("a structure that its fields do not determine")
    return [skeleton, [[leaf.shape, leaf.dtype.name, leaf.weak_type] for leaf in leaves]]


def decode_types(node: Any) -> Any:
    """Undoes `encode_types`."""
    skeleton, leaves = node
    structure: Any = jax.tree.structure(decode(skeleton))
    return structure.unflatten(
        jax.ShapeDtypeStruct(tuple(shape), np.dtype(dtype), weak_type=weak)
        for shape, dtype, weak in leaves
    )


def _fields(value: Any) -> list[str]:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(value._fields)
    if not dataclasses.is_dataclass(value):
        raise ForeignError(type(value).__name__)
    names = [field.name for field in dataclasses.fields(value)]
    if isinstance(value, nn.Module) and value.parent is None:
        names.remove("parent")
    return names


def _place(code: Any) -> str:
    place = f"{getattr(code, '__module__', '')}:{code.__qualname__}"
    if _resolve(place) != code:  # A method that is bound to an instance, say.
        raise ForeignError(place)
    return place


def _resolve(place: str) -> Any:
    try:
        found = resolve_name(place) if place.startswith("jaxdeleg.") else None
    except (AttributeError, ImportError, ValueError):  # A lambda or a closure has no such name.
        found = None
    if not getattr(found, "__module__", "").startswith("jaxdeleg."):
        raise ForeignError(place)
    return found
