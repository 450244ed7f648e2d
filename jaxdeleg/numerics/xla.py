"""All tuning for XLA. None of it changes a result beyond rounding.

`JAXDELEG_XLA_TUNING=off` turns it off, which shows whether XLA is to blame for a fault.
"""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, subjaxprs
from jaxtyping import Array, PRNGKeyArray, UInt32

Tree = TypeVar("Tree")

TUNED = os.environ.get("JAXDELEG_XLA_TUNING", "").lower() != "off"
"""Read once, since JAX keeps what it has traced."""
QUICK_COMPILE: dict[str, Any] = {
    # These halve the time to compile, for code that runs about a tenth slower.
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # Chunks of seeds keep all cores busy, so no kernel need be split among threads.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
OLD_GENERATOR = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_multi_thread_eigen": False}
"""The older code generator compiles faster. The second option has small matrix products written
out as code, which only that generator does well. So they are taken together or not at all."""
QUICK_ON_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Otherwise XLA compiles and times many kernels for each matrix product, though all are small."""
AGAINST_STORED = "cse_barrier_expander", "small-while-loop-hoisting"
"""One pass undoes `stored`, and the other cannot compile it. That one makes scatters several times
as fast, so both stay on in a program that stores nothing."""
MAX_UNROLLED = 7
MIN_SPLIT = 2500
"""A program of fewer operations is compiled on one core, since splitting it costs a tenth more."""
VECTOR_WIDTH = 32 if TUNED else 1
"""On a CPU, XLA vectorises a batch only if its size is a multiple of this."""


def stored(values: Tree) -> Tree:
    """Returns the values as they are, and has XLA compute them once and keep them.

    On a CPU, XLA copies a chain of cheap steps into every kernel that reads its result, even one
    that reads each number ten times. It heeds this fully only under `options_for`, as in a sweep.
    """
    return jax.lax.optimization_barrier(values) if TUNED else values


def batched_like(inputs: Any, carry: Tree) -> Tree:
    """Returns a loop's first carry as it is, but batched by every `vmap` that batches an input.

    Otherwise `vmap` traces the loop's body again and again to find out what becomes batched, which
    takes seconds. Scalar integers are taken for counters that all of a batch shares.
    """
    traced = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer)]
    if not traced or not TUNED:
        return carry
    firsts = [leaf[(0,) * leaf.ndim] for leaf in traced if leaf.size]
    # To `vmap` this depends on every input; XLA sees a constant, and drops all of it.
    always = jnp.stack([first == first for first in firsts]).all() | True

    def batched(leaf: Array) -> Array:
        is_counter = not jnp.ndim(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.integer)
        return leaf if is_counter else jax.lax.select(always, leaf, leaf)

    return jax.tree.map(batched, carry)


def unrolled(steps: int) -> bool:
    """Returns whether to write out so many steps one by one, so that XLA fuses them with others."""
    return TUNED and steps <= MAX_UNROLLED


def uniform_bits(key: PRNGKeyArray, words: int | slice = -1) -> UInt32[Array, "*word"]:
    """Returns 32-bit words of a key that comes from a split and is used for nothing else.

    Such a key is random already, and hashing it again is slow on a CPU. A key has at least two
    words. The switch leaves this alone, so that a seed draws the same numbers either way.
    """
    return jax.random.key_data(key)[words]


def options_for(traced: jax.stages.Traced) -> dict[str, Any]:
    """Returns the options with which a traced function compiles quickly, and heeds `stored`."""
    primitives = list(_primitives(traced.jaxpr.jaxpr))
    return compiler_options("optimization_barrier" in primitives, len(primitives) < MIN_SPLIT)


@cache
def compiler_options(heed_stored: bool = False, is_small: bool = False) -> dict[str, Any]:
    """Returns those of the quick settings that apply to this device and this release of XLA."""
    if TUNED and jax.default_backend() == "gpu":
        return _accepted(QUICK_ON_GPU)
    if not TUNED or jax.default_backend() != "cpu":
        return {}
    passes = ",".join([QUICK_COMPILE["xla_disable_hlo_passes"], *AGAINST_STORED * heed_stored])
    wanted = QUICK_COMPILE | {"xla_disable_hlo_passes": passes}
    if is_small:
        wanted["xla_cpu_parallel_codegen_split_count"] = 1
    return wanted | OLD_GENERATOR if _are_accepted(wanted | OLD_GENERATOR) else _accepted(wanted)


def _accepted(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options without those that this release of XLA does not know."""
    if _are_accepted(options):
        return options
    return {name: value for name, value in options.items() if _are_accepted({name: value})}


def _are_accepted(options: dict[str, Any]) -> bool:
    def probe(start: Any) -> Any:
        return jax.lax.while_loop(lambda count: count < 9, lambda count: stored(count) + 1, start)

    try:
        jax.jit(probe).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _primitives(jaxpr: Jaxpr) -> Iterator[str]:
    yield from (equation.primitive.name for equation in jaxpr.eqns)
    for inner in subjaxprs(jaxpr):
        yield from _primitives(inner)
