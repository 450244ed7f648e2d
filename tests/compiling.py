"""Compiles a check as one program, with a sweep's options. Eagerly, each operation compiles."""

import jax

from jaxdeleg.numerics.xla import compiler_options


def compiled(function):
    return jax.jit(function, compiler_options=compiler_options())


def once(function, *args):
    """Returns the result as NumPy arrays."""
    return jax.device_get(compiled(function)(*args))


def over_seeds(function, count):
    """Returns a function of a key at so many keys."""
    return once(lambda: jax.vmap(function)(jax.random.split(jax.random.key(0), count)))


def fully_optimised(function):
    """Returns a plain `jit` as users get it, with the flags of conftest.py undone."""
    usual = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
    known = {name: value for name, value in usual.items() if name in compiler_options()}
    return jax.jit(function, compiler_options=known)
