"""XLA's settings for programs that are compiled about as often as they are run."""

from functools import cache
from typing import Any

import jax
from jax.extend.core import Jaxpr, subjaxprs

from jaxdeleg.numerics.solving import stored

QUICK_COMPILE: dict[str, Any] = {
    # These halve the time to compile, for code that runs about a tenth slower.
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # Chunks of seeds keep all cores busy, so no kernel need be split among threads.
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
AGAINST_STORED = "cse_barrier_expander", "small-while-loop-hoisting"
"""One pass undoes `stored`, and the other cannot compile it. That one makes scatters several times
as fast, so both stay on in a program that stores nothing."""


def compile_quickly(traced: jax.stages.Traced) -> jax.stages.Compiled:
    """Compiles a traced function with the quick settings, and heeds `stored`."""
    return traced.lower().compile(compiler_options(_stores(traced.jaxpr.jaxpr)))


@cache
def compiler_options(heed_stored: bool = False) -> dict[str, Any]:
    """Returns those of the quick settings that apply to this device and this release of XLA."""
    if jax.default_backend() != "cpu":
        return {}
    passes = ",".join([QUICK_COMPILE["xla_disable_hlo_passes"], *AGAINST_STORED * heed_stored])
    wanted = QUICK_COMPILE | {"xla_disable_hlo_passes": passes}
    if _work(wanted):
        return wanted
    return {name: value for name, value in wanted.items() if _work({name: value})}


def _work(options: dict[str, Any]) -> bool:
    def probe(start: Any) -> Any:
        return jax.lax.while_loop(lambda each: each < 9, lambda each: stored(each) + 1, start)

    try:
        jax.jit(probe).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _stores(jaxpr: Jaxpr) -> bool:
    names = (equation.primitive.name for equation in jaxpr.eqns)
    return "optimization_barrier" in names or any(map(_stores, subjaxprs(jaxpr)))
