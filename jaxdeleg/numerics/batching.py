"""Lets a plain `jax.vmap` work through a large batch in chunks that stay in the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array

# Numbers that one chunk may keep at work. An accelerator needs far more to be busy.
_CPU_CHUNK = 2**17
_ACCELERATOR_CHUNK = 2**26


def in_chunks(kernel: Callable[..., Any], footprint: int) -> Callable[..., Any]:
    """Returns a function of one example whose `vmap`, however nested, runs chunk by chunk.

    Scratch memory is then that of one chunk, and a loop in the kernel waits only for the
    slowest example of its own chunk. No gradient passes through.

    Args:
        kernel: Maps arrays to a pytree of arrays, all with a leading batch axis.
        footprint: About how many numbers the kernel keeps at work for one example.
    """
    budget = _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
    chunk = max(8, budget // footprint // 8 * 8)

    @custom_vmap
    def batched(*arrays: Array) -> Any:
        return map_chunks(kernel, chunk, arrays)

    @batched.def_vmap
    def merge_batch_axes(size: int, mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
        full = [
            array if has_axis else jnp.broadcast_to(array, (size, *array.shape))
            for array, has_axis in zip(arrays, mapped, strict=True)
        ]
        inner = full[0].shape[1]
        flat = batched(*(array.reshape(size * inner, *array.shape[2:]) for array in full))
        results = jax.tree.map(lambda leaf: leaf.reshape(size, inner, *leaf.shape[1:]), flat)
        return results, jax.tree.map(lambda _: True, results)

    def single(*arrays: Array) -> Any:
        results = batched(*(jax.lax.stop_gradient(array)[None] for array in arrays))
        return jax.tree.map(lambda leaf: leaf.squeeze(0), results)

    return single


def by_chunks(apply: Callable[[Any], Any], size: int, chunk: int, needed: Any = None) -> Any:
    """Returns the results for a whole batch, which one loop writes in place, a chunk at a time.

    Args:
        apply: Returns the results of the chunk that starts at a position.
        size: The length of the batch; at least that of a chunk.
        chunk: The length of each of `apply`'s results.
        needed: How many of the first results are needed. Chunks past them are left as zeros.
    """
    jitted = jax.jit(apply)  # Traced once, for the results' shapes and for the loop.

    def fill(index: Array, results: Any) -> Any:
        # The last chunk overlaps the one before it, as a remainder would be compiled again.
        start = jnp.minimum(index * chunk, size - chunk)
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, jitted(start))

    shapes = jitted.eval_shape(0)
    empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, -(-(size if needed is None else needed) // chunk), fill, empty)


def chunk_at(batch: Any, start: Array, chunk: int) -> Any:
    """Returns a chunk of every array in a pytree."""
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, chunk), batch)


def map_chunks(kernel: Callable[..., Any], chunk: int, arrays: tuple[Array, ...]) -> Any:
    """Returns `kernel(*arrays)`, computed for at most `chunk` examples at a time."""
    size = len(arrays[0])
    if size > chunk:
        return by_chunks(lambda start: kernel(*chunk_at(arrays, start, chunk)), size, chunk)
    if size:
        return kernel(*arrays)
    # A kernel need not accept an empty batch.
    one_chunk = [jax.ShapeDtypeStruct((chunk, *array.shape[1:]), array.dtype) for array in arrays]
    shapes = jax.eval_shape(kernel, *one_chunk)
    return jax.tree.map(lambda leaf: jnp.zeros((0, *leaf.shape[1:]), leaf.dtype), shapes)
