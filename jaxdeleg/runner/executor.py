"""Runs jobs on all cores, devices and hosts, and gathers their results."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted
from jaxdeleg.runner.checkpoint import Chunk, Ledger
from jaxdeleg.runner.chunks import Capacity, cores
from jaxdeleg.runner.garbage import rare_collections
from jaxdeleg.runner.jobs import Execution, Job, Rehearsal, SharedResults
from jaxdeleg.runner.programs import MAX_PROGRAMS, Program

JOBS_AHEAD = MAX_PROGRAMS // 3
"""The most jobs whose programs are compiled before the oldest of them has finished."""

Progress = Callable[[str, int, int], None]
"""Told a name, how many rows of the jobs of that name are done, and how many they have."""


@dataclass(frozen=True)
class Timing:
    """Seconds spent on one job, summed over threads, which overlap.

    Attributes:
        compile: Tracing and compiling its programs, or loading them. A program that several jobs
            share counts for the first.
        run: Running them.
    """

    compile: float = 0.0
    run: float = 0.0

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.compile + other.compile, self.run + other.run)


def run_jobs(
    jobs: Sequence[Job], common: Any, ledger: Ledger, progress: Progress | None = None
) -> tuple[list[Any], dict[str, Timing]]:
    """Runs every row of every job that the ledger does not hold yet.

    This thread traces one job after another. Meanwhile one pool of threads compiles their
    programs, and another runs their chunks.

    Args:
        jobs: Their rows are dealt out evenly to the ledger's hosts.
        common: The arrays that all rows read.
        ledger: Where finished chunks are kept and exchanged.
        progress: Called once for each name at the start, and after each chunk.

    Returns:
        Each job's result for all its rows, in NumPy arrays, and the time spent under each name.
    """
    hosts, done = ledger.hosts, _Finished(jobs, progress)
    done.start(ledger.saved([job.rows for job in jobs]))
    capacity = Capacity.of(common, hosts.share(max(job.sized_for or job.rows for job in jobs)))
    common, shared = capacity.replicate(common), SharedResults()

    result_types: list[Any] = []
    new_programs: list[list[Program]] = []
    running: list[list[Future[Chunk]]] = []
    with rare_collections(), _pool(cores()) as compiler, _pool(capacity.threads) as worker:
        for index, job in enumerate(jobs):
            if index >= JOBS_AHEAD:
                wait(running[index - JOBS_AHEAD])
            size = capacity.chunk_size(hosts.share(job.sized_for or job.rows), job.max_on_cpu)
            own = done.missing(index)[(hosts.rank + index) % hosts.count :: hosts.count]
            # The compiler's errors are raised again where a chunk needs the program.
            on_traced = partial(compiler, Program.executable) if len(own) else None
            rehearsal = Rehearsal(capacity.devices, on_traced)
            with job.guard():
                result_types.append(job.work(rehearsal, common, np.zeros(size, int)))
            new_programs.append(rehearsal.new)
            task = _Task(job, index, rehearsal, shared, common, size)
            starts = range(0, len(own), size)
            running.append([worker(task.run, own[start : start + size]) for start in starts])

        # Most faults show while tracing, so nothing has been saved if a job has one.
        finished = (future.result() for future in as_completed(f for j in running for f in j))
        while not done.complete:
            done.add(ledger.enter(finished))

    results, timings = [], dict.fromkeys((job.name for job in jobs), Timing())
    for job, chunks, types, new in zip(jobs, done.chunks, result_types, new_programs, strict=True):
        results.append(_joined(job, chunks, types, ledger))
        compiling = sum(program.seconds for program in new)
        timings[job.name] += Timing(compiling, sum(chunk.seconds for chunk in chunks))
    return results, timings


@dataclass(frozen=True)
class _Task:
    """A job with its programs for chunks of one size."""

    job: Job
    index: int
    rehearsal: Rehearsal
    shared: SharedResults
    common: Any
    size: int

    def run(self, rows: np.ndarray) -> Chunk:
        """Runs up to `size` rows; in two halves, if the device has no room for them."""
        execution = Execution([*self.rehearsal.programs], self.shared)
        with self.job.guard():
            try:
                # Repeated rows fill a short chunk.
                result = self.job.work(execution, self.common, np.resize(rows, self.size))
                leaves = [leaf[: len(rows)] for leaf in jax.device_get(jax.tree.leaves(result))]
                return Chunk(self.index, rows, execution.seconds, leaves)
            except jax.errors.JaxRuntimeError as error:
                divisible = self.size > len(self.rehearsal.devices)
                if "RESOURCE_EXHAUSTED" not in str(error) or not divisible:
                    raise
        return self._run_in_halves(rows)

    def _run_in_halves(self, rows: np.ndarray) -> Chunk:
        devices = self.rehearsal.devices
        size = len(devices) * math.ceil(self.size / len(devices) / 2)
        smaller = replace(self, rehearsal=Rehearsal(devices), size=size)
        self.job.work(smaller.rehearsal, self.common, np.zeros(size, int))
        parts = [smaller.run(half) for half in (rows[:size], rows[size:]) if len(half)]
        leaves = [np.concatenate(leaf) for leaf in zip(*(p.leaves for p in parts), strict=True)]
        return Chunk(self.index, rows, sum(part.seconds for part in parts), leaves)


class _Finished:
    """The finished chunks of each job. It reports progress as they arrive."""

    def __init__(self, jobs: Sequence[Job], progress: Progress | None) -> None:
        self.chunks: list[list[Chunk]] = [[] for _ in jobs]
        self._names = [job.name for job in jobs]
        self._is_done = [np.zeros(job.rows, bool) for job in jobs]
        self._progress = progress

    @property
    def complete(self) -> bool:
        return all(rows.all() for rows in self._is_done)

    def missing(self, job: int) -> np.ndarray:
        """Returns the rows of a job that no chunk holds yet."""
        return np.flatnonzero(~self._is_done[job])

    def start(self, saved: Iterator[Chunk]) -> None:
        for chunk in saved:
            self._keep(chunk)
        for name in dict.fromkeys(self._names):
            self._report(name)

    def add(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            self._keep(chunk)
            self._report(self._names[chunk.job])

    def _keep(self, chunk: Chunk) -> None:
        self.chunks[chunk.job].append(chunk)
        self._is_done[chunk.job][chunk.rows] = True

    def _report(self, name: str) -> None:
        if self._progress is not None:
            pairs = zip(self._names, self._is_done, strict=True)
            is_done = np.concatenate([rows for own, rows in pairs if own == name])
            self._progress(name, int(is_done.sum()), len(is_done))


def _joined(job: Job, chunks: Sequence[Chunk], types: Any, ledger: Ledger) -> Any:
    """Returns a job's chunks as one result, with the rows in order."""
    wanted, structure = jax.tree.flatten(types)
    form = [(leaf.shape[1:], leaf.dtype.itemsize) for leaf in wanted]
    if any([(leaf.shape[1:], leaf.itemsize) for leaf in each.leaves] != form for each in chunks):
        raise InputError(
            f"{ledger.folder}: the code of {quoted(job.name)} has changed since it was saved"
        )
    if np.array_equal(chunks[0].rows, np.arange(job.rows)):  # As is usual on a GPU.
        pairs = zip(chunks[0].leaves, wanted, strict=True)
        return jax.tree.unflatten(structure, [part.view(leaf.dtype) for part, leaf in pairs])
    leaves = [np.empty((job.rows, *leaf.shape[1:]), leaf.dtype) for leaf in wanted]
    for chunk in chunks:
        for whole, part in zip(leaves, chunk.leaves, strict=True):
            whole[chunk.rows] = part.view(whole.dtype)
        chunk.leaves.clear()  # Or all results would be in memory twice.
    return jax.tree.unflatten(structure, leaves)


@contextmanager
def _pool(threads: int) -> Iterator[Callable[..., Future[Any]]]:
    """Yields a pool's `submit`. After an error or Ctrl-C, work in progress is not waited for."""
    x64 = jax.enable_x64.value  # A thread does not inherit `with jax.enable_x64()`.
    pool = ThreadPoolExecutor(threads)
    try:
        yield lambda function, *args: pool.submit(jax.enable_x64(x64)(function), *args)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
