"""A job is a chain of stages. It is rehearsed once to make its programs, and then run by chunks."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Int

from jaxdeleg.runner.programs import Program, Stage, program_for


class Call(Protocol):
    """Runs a stage on a chunk. The arrays of `rows` and of the result have a leading row axis."""

    def __call__(self, stage: Stage, common: Any, rows: Any, *, key: Hashable = None) -> Any:
        """Calls of one stage with the same `key` share one result, even between jobs."""


@dataclass(frozen=True, eq=False)
class Job:
    """Rows that go through the same programs.

    Attributes:
        name: Jobs of one name are reported together.
        rows: How many rows it has.
        work: Returns the results of some rows as `work(call, common, rows)`. It only passes arrays
            from stage to stage, and calls the same stages in the same order every time.
        max_on_cpu: More rows than this at once outgrow a core's cache and gain nothing.
        guard: Surrounds the work, to explain what it raises.
        sized_for: Chunks get the size that a job of so many rows would, to reuse its programs.
    """

    name: str
    rows: int
    work: Callable[[Call, Any, Int[np.ndarray, " row"]], Any]
    max_on_cpu: int
    guard: Callable[[], AbstractContextManager[None]] = nullcontext
    sized_for: int | None = None


@dataclass
class Rehearsal:
    """A `Call` that only traces. It returns the types of a result in place of its arrays.

    Attributes:
        on_traced: Is handed each new program at once, while the later ones are yet to be traced.
        programs: One for each call, in order.
        new: Those that were not at hand from earlier work.
    """

    devices: tuple[Any, ...]
    on_traced: Callable[[Program], Any] | None = None
    programs: list[Program] = field(default_factory=list)
    new: list[Program] = field(default_factory=list)

    def __call__(self, stage: Stage, common: Any, rows: Any, *, key: Hashable = None) -> Any:
        program, is_new = program_for(stage, self.devices, common, rows)
        self.programs.append(program)
        if is_new:
            self.new.append(program)
            if self.on_traced is not None:
                self.on_traced(program)
        return program.result_types


class SharedResults:
    """Results that several jobs need. The first thread to ask computes one, and the others wait."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = compute()
        return self._results[key]


@dataclass
class Execution:
    """A `Call` that runs a rehearsal's programs, in their order.

    Attributes:
        seconds: The time that they have run, without any wait for the compiler.
    """

    programs: list[Program]
    shared: SharedResults
    seconds: float = 0.0

    def __call__(self, stage: Stage, common: Any, rows: Any, *, key: Hashable = None) -> Any:
        executable = self.programs.pop(0).executable()

        def run() -> Any:
            start = time.perf_counter()
            result = jax.block_until_ready(executable(common, rows))
            self.seconds += time.perf_counter() - start
            return result

        return run() if key is None else self.shared.get((stage.identity, key), run)
