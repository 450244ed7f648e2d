"""How solvers take their inputs and keep their precision."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.errors import InputError

Params = ParamSpec("Params")
Result = TypeVar("Result")

# An array, a number or nested lists of numbers. Solvers see each as a floating-point JAX array.
Numbers = Any

# The default on a GPU is TF32, whose error near 1e-3 would swamp every tie tolerance.
matmul = functools.partial(jnp.matmul, precision="highest")


def solver(
    *floats: str, static: tuple[str, ...] = ()
) -> Callable[[Callable[Params, Result]], Callable[Params, Result]]:
    """Compiles a function and lets it take lists, NumPy arrays and integers.

    Args:
        floats: The arguments that arrive as JAX arrays of one floating-point type: the widest
            among them and at least float32, or JAX's default if all hold integers. `None` stays.
        static: The arguments that fix a shape or a branch. A new value compiles again.
    """

    def decorate(function: Callable[Params, Result]) -> Callable[Params, Result]:
        names = list(inspect.signature(function).parameters)

        def promoted(**arguments: Any) -> Result:
            given = {name: arguments[name] for name in floats if arguments.get(name) is not None}
            dtype = jnp.promote_types(jnp.result_type(float, *given.values()), jnp.float32)
            arguments |= {name: jnp.asarray(value, dtype) for name, value in given.items()}
            return function(**arguments)  # type: ignore[call-arg]

        promoted.__name__ = function.__name__
        compiled = jax.jit(promoted, static_argnames=static)

        @functools.wraps(function)
        def call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
            arguments = dict(zip(names, args, strict=False), **kwargs)
            if len(arguments) != len(args) + len(kwargs):
                raise TypeError(f"{function.__name__}() got too many or repeated arguments")
            for name in floats:
                if isinstance(arguments.get(name), list | tuple):
                    arguments[name] = _stack(name, arguments[name])
            return compiled(**arguments)

        return call

    return decorate


def _stack(name: str, nested: Any) -> Any:
    """Returns nested lists as one array, on the host unless they hold JAX arrays."""
    on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(nested))
    try:
        return jnp.asarray(nested) if on_device else np.asarray(nested)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers.") from None


def check_shape(name: str, array: Any, **axes: int | None) -> None:
    """Raises `InputError` unless the array has these axes. `None` allows any length but 0."""
    if not hasattr(array, "shape"):
        raise InputError(f"{name} must be an array or nested lists, not a {type(array).__name__}.")
    fits = array.ndim == len(axes) and all(
        found > 0 if wanted is None else found == wanted
        for found, wanted in zip(array.shape, axes.values(), strict=True)
    )
    if not fits:
        wanted = ", ".join(key if size is None else f"{key}={size}" for key, size in axes.items())
        hint = " Use jax.vmap for a batch." if array.ndim > len(axes) else ""
        raise InputError(f"{name} must have shape [{wanted}], not {list(array.shape)}.{hint}")


def all_finite(*arrays: Array) -> Bool[Array, ""]:
    """Returns whether the arrays hold no NaN and no infinity."""
    return jnp.isfinite(jnp.concatenate([array.ravel() for array in arrays])).all()


def is_share(values: ArrayLike) -> Bool[Array, ""]:
    """Returns whether all values, which may be traced, lie from 0 to 1."""
    return jnp.all(jnp.greater_equal(values, 0) & jnp.less_equal(values, 1))


def are_chances(values: Float[Array, "*batch option"], may_end: bool = False) -> Bool[Array, ""]:
    """Returns whether each row is a distribution or, if it `may_end`, part of one."""
    excess = values.sum(-1) - 1
    return (values >= 0).all() & ((excess if may_end else jnp.abs(excess)) <= 1e-4).all()


def tie_tolerance(like: Array) -> float:
    """Returns the relative difference below which two computed numbers count as equal."""
    return 1e-11 if like.dtype == jnp.float64 else 2e-6


def gap_tolerance(like: Array) -> float:
    """Returns the largest relative gap that counts as solved."""
    return 1e-8 if like.dtype == jnp.float64 else 1e-4


def binary_scale(size: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the largest power of two up to `size`, or 1 for 0. Dividing by it is exact."""
    info = jnp.finfo(size.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(size), f"int{info.bits}")
    power = jax.lax.bitcast_convert_type(bits >> info.nmant << info.nmant, size.dtype)
    return jnp.where(power > 0, power, 1)


def normalised(values: Float[Array, "*shape"], axis: int | None = None) -> Float[Array, "*shape"]:
    """Returns values in (-2, 0]: less their maximum along an axis, over one power of two.

    The shift and the scale are constants to `grad`, so use this only where they have no effect.
    """
    shifted = values - jax.lax.stop_gradient(values).max(axis, keepdims=True)
    return shifted / binary_scale(-shifted.min())


def stored(values: Result) -> Result:
    """Returns the values as they are, and has XLA compute them once and keep them.

    On a CPU, XLA copies a chain of cheap steps into every kernel that reads its result, even one
    that reads each number ten times. It heeds this only under `compile_quickly`, as in a sweep.
    """
    return jax.lax.optimization_barrier(values)


def select(condition: Array, chosen: Result, otherwise: Result) -> Result:
    """Returns `jnp.where` of every leaf of two pytrees."""
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


def near_best(
    values: Float[Array, "*shape"], tolerance: Numbers, axis: int = -1
) -> Bool[Array, "*shape"]:
    """Marks the values within the tolerance of the largest along an axis."""
    return values >= values.max(axis, keepdims=True) - tolerance


def favoured_best(
    values: Float[Array, "*shape"], preference: Float[Array, "*shape"], tolerance: Numbers = 0
) -> Int[Array, "..."]:
    """Returns a follower's best response, with ties broken by the leader's preference."""
    return jnp.argmax(jnp.where(near_best(values, tolerance), preference, -jnp.inf), -1)


def first_best(
    values: Float[Array, "*shape"], tolerance: Numbers, axis: int = -1
) -> Int[Array, "..."]:
    """Returns the lowest index whose value is within the tolerance of the largest."""
    return jnp.argmax(near_best(values, tolerance, axis), axis)
