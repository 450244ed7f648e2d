"""XLA's settings for programs that are compiled about as often as they are run."""

from functools import cache
from typing import Any

import jax

from jaxdeleg.numerics.arrays import stored

QUICK_COMPILE: dict[str, Any] = {
    # These halve the time to compile, for code that runs about a tenth slower.
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    # The first pass would undo `stored`, and the second cannot compile it. The third splits kernels
    # among threads, but chunks keep all cores busy.
    "xla_disable_hlo_passes": (
        "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner"
    ),
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
}


@cache
def compiler_options() -> dict[str, Any]:
    """Returns those of the quick settings that apply to this device and this release of XLA."""

    def probe(start: Any) -> Any:
        return jax.lax.while_loop(lambda each: each < 9, lambda each: stored(each) + 1, start)

    def known(options: dict[str, Any]) -> dict[str, Any]:
        try:
            jax.jit(probe).lower(0.0).compile(options)
        except jax.errors.JaxRuntimeError:
            return {}
        return options

    if jax.default_backend() != "cpu":
        return {}
    return known(QUICK_COMPILE) or {
        name: value for name, value in QUICK_COMPILE.items() if known({name: value})
    }
