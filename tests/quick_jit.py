"""Runs a check as one program that compiles as fast as it can."""

import jax

from jaxdeleg.sweeps.programs import compiler_options


def once(function, *args):
    """Returns the result as NumPy arrays."""
    options = compiler_options() | {"xla_backend_optimization_level": 0}
    return jax.device_get(jax.jit(function, compiler_options=options)(*args))


def over_seeds(function, count):
    """Returns a function of a key at so many keys."""
    return once(lambda: jax.vmap(function)(jax.random.split(jax.random.key(0), count)))
