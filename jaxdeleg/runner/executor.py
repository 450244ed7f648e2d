"""Compiles a learner's trial for a chunk of seeds, and runs the chunks on all cores and devices."""

import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted
from jaxdeleg.numerics.xla import compile_quickly
from jaxdeleg.runner.checkpoint import Chunk, Ledger
from jaxdeleg.sweeps.grids import Job, with_settings
from jaxdeleg.sweeps.plugins import blamed_on
from jaxdeleg.tables.splits import Split

BYTES_IN_MEMORY = 520_000_000
"""The seeds that run at one time in one memory hold about this much of the table in all."""
PROGRAMS_AT_ONCE = 12
"""So many are compiled ahead, and so many kept for later sweeps. On a CPU each takes up to 2,000
memory maps, and Linux ends a process that has 65,530."""

Progress = Callable[[str, int, int], None]
"""Told a policy's name, how many of its seeds are done, and how many there are."""


@dataclass(frozen=True)
class Timing:
    """Seconds spent on one policy, summed over threads, which overlap."""

    compile: float
    run: float

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.compile + other.compile, self.run + other.run)


def run_jobs(
    jobs: Sequence[Job],
    shared: Any,
    cost_weights: Sequence[float],
    splits: Split,
    seeds: Sequence[int],
    ledger: Ledger,
    progress: Progress | None = None,
) -> tuple[dict[str, list[Any]], dict[str, Timing]]:
    """Returns each policy's trials at each point of its grid.

    A job's rows are its points by the seeds. Those that the ledger lacks are dealt out to the
    processes, and each process cuts its own into chunks, which its devices share.

    Args:
        shared: The arrays that every seed reads, such as the table's items.
    """
    sizes = [len(job.points) * len(seeds) for job in jobs]
    hosts, chunks = ledger.hosts, list(ledger.saved(sizes))
    devices = tuple(jax.local_devices()[: -(-max(sizes) // hosts.count)])
    if len(devices) > 1:
        shared = jax.device_put(shared, NamedSharding(Mesh(devices, "row"), PartitionSpec()))
    threads, most = _capacity(shared, len(devices))
    weights = np.array(cost_weights, jax.dtypes.canonicalize_dtype(float))
    seed_values = np.array(seeds, np.uint32)

    def arguments(job: Job, rows: np.ndarray, size: int) -> tuple[Any, ...]:
        point, seed = np.divmod(np.resize(rows, size), len(seeds))  # Repeats fill a short chunk.
        traced = {setting: values[point] for setting, values in job.traced.items()}
        return shared, weights, Split(*(part[seed] for part in splits)), seed_values[seed], traced

    def build(job: Job, size: int, runs: int, shapes: Future[Any]) -> tuple[Any, float]:
        start = time.perf_counter()
        with blamed_on(job.name, job.learner):
            example = arguments(job, np.arange(1), size)
            traced = _program(job, devices, example).trace(*example)
            shapes.set_result(_checked(traced.out_info))
            # A reference for each chunk, so that the last one to run frees the program.
            executables = [compile_quickly(traced)] * runs if runs else []
            return executables, time.perf_counter() - start

    def run(index: int, rows: np.ndarray, size: int) -> Chunk:
        executable, start = programs[index].result()[0].pop(), time.perf_counter()
        with blamed_on(jobs[index].name, jobs[index].learner):
            found = jax.device_get(executable(*arguments(jobs[index], rows, size)))
        leaves = [leaf[: len(rows)] for leaf in jax.tree.leaves(found)]
        return Chunk(index, rows, time.perf_counter() - start, leaves)

    def report(name: str) -> None:
        if progress is None:
            return
        rows = np.concatenate([left[index] for index, job in enumerate(jobs) if job.name == name])
        progress(name, int(np.count_nonzero(~rows)) * len(seeds) // len(rows), len(seeds))

    left = [np.ones(size, bool) for size in sizes]
    for chunk in chunks:
        left[chunk.job][chunk.rows] = False
    trials: dict[str, list[Any]] = {job.name: [] for job in jobs}
    shapes: list[Future[Any]] = [Future() for _ in jobs]
    with _rare_collections(), _threads(threads) as submit:
        programs, running = [], []
        for first in range(0, len(jobs), PROGRAMS_AT_ONCE):
            work = []
            for index, job in enumerate(jobs[first : first + PROGRAMS_AT_ONCE], first):
                size = _chunk_size(
                    job, -(-sizes[index] // hosts.count), len(devices), threads, most
                )
                own = np.flatnonzero(left[index])[(hosts.rank + index) % hosts.count :: hosts.count]
                starts = range(0, len(own), size)
                programs.append(submit(build, job, size, len(starts), shapes[index]))
                work += [(index, own[at : at + size], size) for at in starts]
            running += [submit(run, *each) for each in work]
        finished = (each.result() for each in as_completed(running))
        for name in trials:
            report(name)
        # Faults in a policy's code show when it is traced, and nothing is saved before that.
        for pair in zip(shapes, programs, strict=True):
            next(as_completed(pair)).result()
        while any(each.any() for each in left):
            for chunk in ledger.enter(finished):
                chunks.append(chunk)
                left[chunk.job][chunk.rows] = False
                report(jobs[chunk.job].name)

    timings = dict.fromkeys(trials, Timing(0.0, 0.0))
    for index, job in enumerate(jobs):
        parts = [each for each in chunks if each.job == index]
        trials[job.name] += _joined(job, parts, shapes[index].result(), ledger)
        timings[job.name] += Timing(programs[index].result()[1], sum(p.seconds for p in parts))
    return trials, timings


def _checked(shapes: Any) -> Any:
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(shapes)):
        raise InputError("a fitted policy cannot hold a random key; use the key that act is given")
    return shapes


def _joined(job: Job, chunks: Sequence[Chunk], shapes: Any, ledger: Ledger) -> list[Any]:
    """Puts a job's chunks in order, and returns a trial for each point."""
    wanted, structure = jax.tree.flatten(shapes)
    form = [(leaf.shape[1:], leaf.dtype.itemsize) for leaf in wanted]
    if any([(leaf.shape[1:], leaf.itemsize) for leaf in each.leaves] != form for each in chunks):
        raise InputError(
            f"{ledger.folder}: policy {quoted(job.name)}: its code has changed since it was saved"
        )
    _, order = np.unique(np.concatenate([each.rows for each in chunks]), return_index=True)
    leaves = (
        np.concatenate([each.leaves[index].view(leaf.dtype) for each in chunks])[order]
        for index, leaf in enumerate(wanted)
    )
    by_point = zip(*(np.split(leaf, len(job.points)) for leaf in leaves), strict=True)
    return [jax.tree.unflatten(structure, each) for each in by_point]


@contextmanager
def _threads(count: int) -> Iterator[Callable[..., Future[Any]]]:
    """Yields a pool's `submit`. After an error or Ctrl-C, work in progress is not waited for."""
    x64 = jax.enable_x64.value  # A thread does not inherit `with jax.enable_x64()`.
    pool = ThreadPoolExecutor(count)
    try:
        yield lambda function, *args: pool.submit(jax.enable_x64(x64)(function), *args)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Tracing makes so many objects that Python would spend half its time looking for garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _capacity(shared: Any, devices: int) -> tuple[int, int]:
    """Returns the number of threads, and the most rows that one device has the memory for."""
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(shared))
    at_once = max(BYTES_IN_MEMORY // max(size, 1), 1)
    if jax.default_backend() != "cpu":
        return 2, at_once
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, max(at_once // devices, 2))
    return threads, max(at_once // (threads * devices), 1)


def _chunk_size(job: Job, rows: int, devices: int, threads: int, most: int) -> int:
    """Returns a multiple of the devices that cuts the rows into equal chunks, with few to spare."""
    each = -(-rows // devices)
    if jax.default_backend() == "cpu":
        most = min(most, job.cpu_chunk, -(-each // threads))
    return devices * -(-each // -(-each // most))


def _program(job: Job, devices: tuple[Any, ...], example: Any) -> Any:
    """Reuses an earlier sweep's program, unless the learner could have changed since."""
    if type(job.learner).__hash__ is not object.__hash__:
        with suppress(TypeError):  # It cannot be hashed.
            leaves, structure = jax.tree.flatten(example)
            return _kept_program(job.trial, job.learner, devices, structure, *map(np.shape, leaves))
    return _new_program(job.trial, job.learner, devices)


def _new_program(trial: Callable[..., Any], learner: Any, devices: tuple[Any, ...]) -> Any:
    def one_row(shared: Any, weights: Any, split: Split, seed: Any, traced: Any) -> Any:
        return trial(with_settings(learner, traced), shared, weights, split, seed)

    program = jax.vmap(one_row, in_axes=(None, None, 0, 0, 0))
    if len(devices) > 1:
        whole, cut = PartitionSpec(), PartitionSpec("row")
        program = jax.shard_map(
            program,
            mesh=Mesh(devices, "row"),
            in_specs=(whole, whole, cut, cut, cut),
            out_specs=cut,
            check_vma=False,  # No device reads another's values, so there is nothing to check.
        )
    return jax.jit(program)


@lru_cache(PROGRAMS_AT_ONCE)
def _kept_program(trial: Any, learner: Any, devices: tuple[Any, ...], *shapes: Any) -> Any:
    """Is keyed by shapes too, as one `jit` would keep its code for every shape that it has seen."""
    return _new_program(trial, learner, devices)
