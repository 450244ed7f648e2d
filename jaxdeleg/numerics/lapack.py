"""Keeps batched LAPACK calls from deadlocking on a CPU.

jaxlib 0.10 runs such a call on a worker of XLA's thread pool. Past `_SHARED_FROM` operations, it
hands parts of the batch to the same pool and waits. Once every worker waits, nothing runs, and two
calls in one program are enough for that on two cores. A smaller batch, or a single matrix, is never
handed on, so both cures here cut batches. Later releases hand nothing on, and are left alone.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
from jax.custom_batching import sequential_vmap
from jaxtyping import Array

from jaxdeleg.numerics.batching import in_chunks

_SHARED_FROM = 200_000
DEAREST = 64
"""No routine is counted at more than this many times the cube of its matrix's longer side."""
_ROUTINES = (
    "cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu",
    "ormqr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve",
)  # fmt: skip


def _can_deadlock() -> bool:
    return jaxlib.__version__.startswith("0.10.") and jax.default_backend() == "cpu"


def call_lapack(function: Callable[..., Any], *arrays: Array, weight: int = 1) -> Any:
    """Calls a function that uses LAPACK, in a way that is safe under any `vmap` and any `jit`.

    Args:
        function: Takes the arrays, and closes over no traced value.
        arrays: One example's matrices and vectors, the matrix to factorise first.
        weight: 1 for Cholesky, LU and triangular solves, 2 for QR, and otherwise `DEAREST`.

    Returns:
        What the function returns, with no gradient.
    """
    if not _can_deadlock():
        return function(*jax.lax.stop_gradient(arrays))
    work = max(weight * max(arrays[0].shape) * max(array.size for array in arrays), 1)
    if 8 * work >= _SHARED_FROM:  # `in_chunks` takes at least 8 examples at a time.
        # The lambda hides the function's default arguments, which would be traced.
        return sequential_vmap(lambda *one: function(*one))(*jax.lax.stop_gradient(arrays))
    return in_chunks(jax.vmap(function), footprint=work)(*arrays)


def lower_safely(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """Returns `traced.lower()`, with every batched LAPACK call cut up, whoever wrote it."""
    if not _can_deadlock():
        return traced.lower()
    return traced.lower(_private_parameters=_lowering_parameters())


@functools.cache
def _lowering_parameters() -> Any:
    """Uses JAX's internals, as only this one release comes here."""
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    def lower(primitive: Any, context: Any, *operands: Any, **params: Any) -> Any:
        shapes = [aval.shape for aval in context.avals_in]
        batch = shapes[-1][:-2] if primitive is linalg.tridiagonal_solve_p else shapes[0][:-2]
        side = max(max(shape[len(batch) :], default=1) for shape in shapes)
        count, most = math.prod(batch), max(_SHARED_FROM // (DEAREST * side**3 + 1), 1)
        if count <= most:
            usual = mlir._platform_specific_lowerings["cpu"].get(primitive)
            return (usual or mlir._lowerings[primitive]).rule(context, *operands, **params)

        def in_parts(*arrays: Array) -> Any:
            flat = [array.reshape(count, *array.shape[len(batch) :]) for array in arrays]
            found = jax.lax.map(lambda one: primitive.bind(*one, **params), flat, batch_size=most)
            return jax.tree.map(lambda leaf: leaf.reshape(*batch, *leaf.shape[1:]), found)

        return mlir.lower_fun(in_parts, primitive.multiple_results)(context, *operands)

    primitives = [getattr(linalg, f"{name}_p") for name in _ROUTINES]
    rules: Any = tuple((primitive, functools.partial(lower, primitive)) for primitive in primitives)
    return mlir.LoweringParameters(override_lowering_rules=rules)
