"""Compiles a function of one row into a program for a chunk of rows, and keeps it for reuse."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxdeleg.numerics import xla
from jaxdeleg.numerics.lapack import lower_safely
from jaxdeleg.runner import cache, cache_keys, executables, own_types
from jaxdeleg.runner.executables import Executable

MAX_PROGRAMS = 24
"""The most compiled programs to hold at once. On a CPU each takes up to 2,000 memory maps, and
Linux ends a process that has 65,530."""

_log = logging.getLogger(__name__)
_use_disk = ContextVar("use_disk", default=True)


@dataclass(frozen=True)
class Stage:
    """One step of a job, which is compiled as one program.

    Attributes:
        function: Computes one row, as `function(settings, common, row)`. `common` holds the arrays
            that all rows read, and `row` those of this row.
        settings: Fixed when the program is compiled.
        scope: None if equal settings and equal argument types always give the same program. For
            objects that could be changed in place, it stands in for the settings: only stages
            with the same function and scope share a program, which is never kept on disk.
    """

    function: Callable[[Any, Any, Any], Any]
    settings: Any = None
    scope: Hashable = None

    @property
    def identity(self) -> Hashable:
        """Equal for stages that do the same."""
        return self if self.scope is None else (self.function, self.scope)


class Program:
    """A stage for arguments of certain types. It is loaded from the disk, or else traced.

    A traced program compiles once, in whichever thread asks first.

    Attributes:
        result_types: The pytree that it returns, with a shape and a type for each array.
        seconds: The time that loading, tracing and compiling have taken.
    """

    def __init__(self, stage: Stage, devices: tuple[Any, ...], types: tuple[Any, Any]) -> None:
        start = time.perf_counter()
        self._lock = threading.Lock()
        self._entry = _Entry.of(stage, devices, types)
        self._executable: Executable | None = None
        if self._entry and (loaded := self._entry.load(devices)):
            self.result_types, self._executable = loaded
        else:
            # Lowering heeds this thread's JAX settings, so only compiling is left to other threads.
            traced = trace(stage, devices, types, to_keep=self._entry is not None)
            self.result_types = _types_of(traced.out_info)
            self._lowered: Any = lower_safely(traced)
            executables.release_traces()
            self._options = xla.options_for(traced)
        self.seconds = time.perf_counter() - start

    def executable(self) -> Executable:
        """Returns the compiled function of `common` and a chunk's rows."""
        with self._lock:
            if self._executable is None:
                start = time.perf_counter()
                with executables.outside_jax_cache() if self._entry else nullcontext():
                    compiled = self._lowered.compile(self._options)
                if self._entry:
                    self._entry.save(compiled, self.result_types)
                self._executable, self._lowered = compiled, None
                self.seconds += time.perf_counter() - start
            return self._executable


@dataclass(frozen=True)
class _Entry:
    """A program's place in the cache on disk."""

    folder: Path
    key: str
    modules: dict[str, int]

    @classmethod
    def of(cls, stage: Stage, devices: tuple[Any, ...], types: Any) -> Self | None:
        """Returns None for a program that must not be kept, as any with a user's code in it."""
        # Only a program that JAX itself calls is checked for such values.
        debugging = jax.debug_nans.value or jax.debug_infs.value
        if debugging or stage.scope is not None or not _use_disk.get():
            return None
        try:
            program = [own_types.encode(stage), own_types.encode_types(types)]
            folder, key = cache.folder(), cache_keys.key_of(program, devices)
        except Exception as error:
            _log.debug("%s is not kept: %r", stage, error)
            return None
        return cls(folder, key, cache_keys.module_states()) if folder and key else None

    def load(self, devices: tuple[Any, ...]) -> tuple[Any, Executable] | None:
        """Returns the types of the program's result and its executable, if it is kept."""
        found = cache.read(self.folder, self.key)
        if found is None:
            return None
        header, code = found
        if any(self.modules.get(name, state) != state for name, state in header["modules"].items()):
            return None
        try:
            types = own_types.decode_types(header["result"])
            return types, executables.deserialise(code, devices, types)
        except Exception as error:
            _log.debug("%s cannot be loaded: %r", self.key, error)
            return None

    def save(self, compiled: jax.stages.Compiled, result_types: Any) -> None:
        try:
            header = {"modules": self.modules, "result": own_types.encode_types(result_types)}
            code = executables.serialise(compiled)
        except Exception as error:
            _log.debug("%s cannot be saved: %r", self.key, error)
        else:
            cache.write(self.folder, self.key, header, code)


_recent: OrderedDict[Hashable, Program] = OrderedDict()
_recent_lock = threading.Lock()


def program_for(
    stage: Stage, devices: tuple[Any, ...], common: Any, rows: Any
) -> tuple[Program, bool]:
    """Returns the stage's program for arguments of these types, and whether it is new."""
    types = _types_of((common, rows))
    leaves, structure = jax.tree.flatten(types)
    key = stage.identity, devices, cache_keys.jax_settings(), structure, *leaves
    try:
        hash(key)
    except TypeError:  # A static field holds a list, say, and so may change.
        return Program(stage, devices, types), True
    with _recent_lock:
        known = _recent.pop(key, None)
    program = known or Program(stage, devices, types)
    with _recent_lock:
        _recent[key] = program
        if len(_recent) > MAX_PROGRAMS:
            _recent.popitem(last=False)
    return program, known is None


def run_cached(function: Callable[..., Any], settings: Any, *arguments: Any) -> Any:
    """Calls `function(settings, *arguments)` as one program, which is kept as a stage's is.

    Args:
        function: Only one from the top level of a module of jaxdeleg is kept on disk.
        settings: Fixed when the program is compiled; hashable and never changed in place.
        arguments: Pytrees of arrays.

    Returns:
        What the function returns, in NumPy arrays.
    """
    stage, one_row = Stage(_call, (function, settings)), np.zeros(1, np.int32)
    program, _ = program_for(stage, (jax.local_devices()[0],), arguments, one_row)
    result = jax.device_get(program.executable()(arguments, one_row))
    return jax.tree.map(lambda leaf: leaf[0], result)


def forget_programs() -> None:
    """Drops the programs that are kept in memory."""
    with _recent_lock:
        _recent.clear()


@contextmanager
def from_scratch() -> Iterator[None]:
    """Has programs compiled anew, with neither those in memory nor those on disk."""
    forget_programs()
    token = _use_disk.set(False)
    try:
        yield
    finally:
        _use_disk.reset(token)


def trace(
    stage: Stage, devices: tuple[Any, ...], types: tuple[Any, Any], *, to_keep: bool = False
) -> jax.stages.Traced:
    """Traces the stage's function over a chunk of rows, of which each device takes a part."""
    function: Any = partial(_for_each_row, partial(stage.function, stage.settings))
    copied: Any
    dealt: Any
    copied, dealt = executables.shardings(devices)
    if len(devices) > 1:
        function = jax.shard_map(
            function,
            mesh=dealt.mesh,
            in_specs=(copied.spec, dealt.spec),
            out_specs=dealt.spec,
            check_vma=False,  # No device reads another's values, so there is nothing to check.
        )
    name = getattr(stage.function, "__name__", "stage")
    function.__name__ = executables.unheard_of(name) if to_keep else name
    placed = jax.jit(function, in_shardings=(copied, dealt), out_shardings=dealt, keep_unused=True)
    return placed.trace(*types)


def _for_each_row(function: Callable[[Any, Any], Any], common: Any, rows: Any) -> Any:
    """Does as `vmap`. A lone row needs none, and is then quicker to trace, compile and run."""
    if len(jax.tree.leaves(rows)[0]) > 1:
        return jax.vmap(function, in_axes=(None, 0))(common, rows)
    result = function(common, jax.tree.map(lambda leaf: jax.lax.squeeze(leaf, [0]), rows))
    return jax.tree.map(lambda leaf: jax.lax.expand_dims(leaf, [0]), result)


def _call(settings: tuple[Callable[..., Any], Any], arguments: tuple[Any, ...], _: Any) -> Any:
    return settings[0](settings[1], *arguments)


def _types_of(tree: Any) -> Any:
    def type_of(leaf: Any) -> jax.ShapeDtypeStruct:
        array = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=array.weak_type)

    return jax.tree.map(type_of, tree)
