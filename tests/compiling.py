"""Compiles a check as one program, with a sweep's options. Eagerly, each operation compiles."""

import jax

from jaxdeleg.sweeps.programs import compiler_options


def compiled(function):
    return jax.jit(function, compiler_options=compiler_options())


def once(function, *args):
    """Returns the result as NumPy arrays."""
    return jax.device_get(compiled(function)(*args))


def over_seeds(function, count):
    """Returns a function of a key at so many keys."""
    return once(lambda: jax.vmap(function)(jax.random.split(jax.random.key(0), count)))
