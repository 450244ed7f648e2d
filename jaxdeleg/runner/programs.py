"""Compiles a function of one row into a program for a chunk of rows, and keeps it for reuse."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec

from jaxdeleg.numerics.xla import compile_quickly

MAX_PROGRAMS = 24
"""The most compiled programs to hold at once. On a CPU each takes up to 2,000 memory maps, and
Linux ends a process that has 65,530."""


@dataclass(frozen=True)
class Stage:
    """One step of a job, which is compiled as one program.

    Attributes:
        function: Computes one row, as `function(settings, common, row)`. `common` holds the arrays
            that all rows read, and `row` those of this row.
        settings: Fixed when the program is compiled.
        reusable: Whether equal settings and equal argument types always give the same program.
            False for objects that could have been changed in place since the last run.
    """

    function: Callable[[Any, Any, Any], Any]
    settings: Any = None
    reusable: bool = True


class Program:
    """A stage, traced for the types of its arguments. It compiles once, in whichever thread asks.

    Attributes:
        result_types: The pytree that it returns, with a shape and a type for each array.
        seconds: The time that tracing and compiling have taken.
    """

    def __init__(self, stage: Stage, devices: tuple[Any, ...], common: Any, rows: Any) -> None:
        start = time.perf_counter()
        self._traced: Any = _batched(stage, devices).trace(common, rows)
        self._executable: Any = None
        self._lock = threading.Lock()
        self.result_types = self._traced.out_info
        self.seconds = time.perf_counter() - start

    def executable(self) -> Callable[[Any, Any], Any]:
        """Returns the compiled function of `common` and a chunk's rows."""
        with self._lock:
            if self._executable is None:
                start = time.perf_counter()
                self._executable, self._traced = compile_quickly(self._traced), None
                self.seconds += time.perf_counter() - start
        return self._executable


_recent: OrderedDict[Hashable, Program] = OrderedDict()
_recent_lock = threading.Lock()


def program_for(
    stage: Stage, devices: tuple[Any, ...], common: Any, rows: Any
) -> tuple[Program, bool]:
    """Returns the stage's program for arguments of these types, and whether it is new."""
    if not stage.reusable:
        return Program(stage, devices, common, rows), True
    leaves, structure = jax.tree.flatten((common, rows))
    key = stage, devices, jax.enable_x64.value, structure, *map(_type_of, leaves)
    try:
        hash(key)
    except TypeError:  # A static field holds a list, say, and so may change.
        return Program(stage, devices, common, rows), True
    with _recent_lock:
        known = _recent.pop(key, None)
    program = known or Program(stage, devices, common, rows)
    with _recent_lock:
        _recent[key] = program
        if len(_recent) > MAX_PROGRAMS:
            _recent.popitem(last=False)
    return program, known is None


def forget_programs() -> None:
    """Drops the programs that are kept in memory."""
    with _recent_lock:
        _recent.clear()


def _type_of(leaf: Any) -> Hashable:
    array = jax.typeof(leaf)
    return array.shape, array.dtype, array.weak_type


def _batched(stage: Stage, devices: tuple[Any, ...]) -> Any:
    """Returns the stage's function over a chunk of rows, of which each device takes a part."""
    function = jax.vmap(partial(stage.function, stage.settings), in_axes=(None, 0))
    if len(devices) > 1:
        function = jax.shard_map(
            function,
            mesh=Mesh(devices, "row"),
            in_specs=(PartitionSpec(), PartitionSpec("row")),
            out_specs=PartitionSpec("row"),
            check_vma=False,  # No device reads another's values, so there is nothing to check.
        )
    return jax.jit(function)
