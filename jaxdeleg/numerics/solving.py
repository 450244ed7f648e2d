"""How solvers take their inputs, and the small JAX helpers that they share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdeleg.errors import InputError

Params = ParamSpec("Params")
Result = TypeVar("Result")

Numbers: TypeAlias = Array | Any
"""An array, a number or nested lists of numbers, which `solver` turns into a JAX array.

A type checker accepts any of these from a caller, and checks a solver's body against `Array`.
"""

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


def select(condition: Array, chosen: Result, otherwise: Result) -> Result:
    """Returns `jnp.where` of every leaf of two pytrees."""
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)
