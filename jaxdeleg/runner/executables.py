"""Turns compiled programs into bytes and back, without pickle.

This is the one place that goes beneath JAX's public interface, to the calls that its own cache
makes. Callers compile instead if anything here raises.
"""

import math
import re
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

Executable = Callable[[Any, Any], Any]
"""A compiled function of the common arrays and a chunk's rows."""


def shardings(devices: tuple[Any, ...]) -> tuple[Sharding, Sharding]:
    """Returns how common arrays are copied to all devices, and how rows are dealt out to them."""
    if len(devices) == 1:
        whole = jax.sharding.make_single_device_sharding(devices[0])
        return whole, whole
    mesh = Mesh(devices, "row")
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("row"))


def unheard_of(name: str) -> str:
    """Returns a name for a program to be serialised, under which JAX's own cache cannot hold it.

    A program that was itself loaded serialises without its machine code, and fails only when run.
    """
    return f"{name}_{uuid.uuid4().hex}"


def outside_jax_cache() -> AbstractContextManager[Any]:
    """Spares JAX's own cache the programs that this thread compiles, if this release allows."""
    try:
        from jax._src.config import persistent_cache_min_compile_time_secs

        return persistent_cache_min_compile_time_secs(math.inf)
    except (ImportError, TypeError):
        return nullcontext()


def release_traces() -> None:
    """Lets the programs that were lowered with `keep_unused` be freed once nothing else holds them.

    JAX 0.12 stores such a trace in a weak cache as the value of its own key. That would keep its
    machine code for good, and have later traces read its old copies of a user's NumPy arrays.
    """
    with suppress(ImportError, AttributeError):
        from jax._src.interpreters.pxla import _dce_jaxpr

        _dce_jaxpr.cache_clear()


def serialise(compiled: jax.stages.Compiled) -> bytes:
    """Returns the machine code of a program that was compiled with `keep_unused`."""
    native: Any = compiled.runtime_executable()
    if len(native.get_parameter_layouts()) != len(jax.tree.leaves(compiled.args_info)):
        raise ValueError("the program takes constants or tokens beside its arguments")
    return _without_false_alarms(native.client.serialize_executable(native))


def deserialise(code: bytes, devices: tuple[Any, ...], result_types: Any) -> Executable:
    """Undoes `serialise`."""
    from jaxlib import lapack, xla_client

    if b"lapack_" in code:  # JAX links these routines only when it lowers a call to one.
        lapack.prepare_lapack_call("potrf", np.dtype(np.float32))
    device_list = xla_client.DeviceList(devices)
    native = devices[0].client.deserialize_executable(code, executable_devices=device_list)
    execute, (copied, dealt) = native.execute_sharded, shardings(devices)
    split = xla_client._xla.ExecuteResults.disassemble_into_single_device_arrays
    types, structure = jax.tree.flatten(result_types)

    def run(common: Any, rows: Any) -> Any:
        arguments = jax.device_put(jax.tree.leaves(common), copied)
        arguments += jax.device_put(jax.tree.leaves(rows), dealt)
        leaves = [
            jax.make_array_from_single_device_arrays(leaf.shape, dealt, parts)
            for leaf, parts in zip(types, split(execute(arguments)), strict=True)
        ]
        return jax.tree.unflatten(structure, leaves)

    return run


def _without_false_alarms(code: bytes) -> bytes:
    """Edits the list of CPU features that the code declares, and none of its instructions.

    On loading code for AVX-512, jaxlib 0.10 adds two of LLVM's hints to that list, finds that no
    CPU has them, and logs pages of errors. The cache's key already holds the CPU's features.
    """
    if not jaxlib.__version__.startswith("0.10."):
        return code
    return re.sub(rb",\+(avx512|prefer-no-)", rb",-\1", code)
