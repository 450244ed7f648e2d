"""What a benchmark case is, and how one is timed."""

import os
import resource
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import jaxdeleg as jd
from jaxdeleg.report.throughput import timed

CASES = {}
REPEAT_FOR = 0.5
"""A call is repeated for about this many seconds, and its best time counts."""
ONCE = 120
"""A job of more seconds than this is not repeated, and its compiling is not shown apart."""
COMMAND_PEAKS = []
"""The peak memory of each command that was run, in kB."""


@dataclass(frozen=True)
class Work:
    """One job, done by jaxdeleg and by a peer. Making the inputs is not timed.

    Attributes:
        ours: Does the job and returns its result. The first call compiles.
        peer: Does the same. None if nothing else does this job.
        agree: Given both results, raises `AssertionError` unless they show the same work.
        peer_share: The share of the job that a slow peer does. Its time is scaled up.
        cold: Compare first calls, compiling included, as for a job that users run once.
    """

    ours: Callable[[], Any]
    peer: Callable[[], Any] | None = None
    agree: Callable[[Any, Any], None] | None = None
    peer_share: float = 1.0
    cold: bool = False


@dataclass(frozen=True)
class Case:
    """A row of the table for each size. `work` maps the data folder and a size to `Work`."""

    feature: str
    interface: str
    peer: str
    sizes: dict[str, Any]
    work: Callable[..., Work]


@dataclass(frozen=True)
class Row:
    """Seconds, and the peak memory in MB. `compile` is what the first call takes over the best."""

    compile: float
    run: float
    peak: float
    peer: float | None = None
    cold: bool = False

    @property
    def speed(self):
        """How many times as fast as the peer, or as one second."""
        return (self.peer or 1) / (self.run + self.cold * self.compile)


def case(feature, sizes, *, peer="", interface="library"):
    """Registers a function of the data folder and a size. `sizes` maps labels to sizes."""

    def register(work):
        CASES[f"{feature}, {interface}"] = Case(feature, interface, peer, sizes, work)
        return work

    return register


def simulation(model, one_seed, figure, table=None, *, seeds=20, peer_seeds=2, tolerance):
    """Returns the work of `simulate`, against a plain NumPy loop over seeds.

    Args:
        one_seed: The same simulation in NumPy, from a random generator to the figure.
        figure: The name of a figure whose means must agree, to within `tolerance` of the larger.
    """

    def agree(result, values):
        own, other = result.results()[figure].mean(), np.mean(values)
        assert abs(own - other) <= tolerance * max(abs(own), abs(other)), (figure, own, other)

    return Work(
        lambda: jd.simulate(model, table, seeds=seeds),
        lambda: [one_seed(np.random.default_rng(seed)) for seed in range(peer_seeds)],
        agree,
        peer_seeds / seeds,
    )


def measure(name, label, data):
    """Times one size of a case. The peer runs last, so that the peak memory is jaxdeleg's alone."""
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXDELEG_CACHE"] = "off"
    jax.block_until_ready(jax.jit(lambda: 0)())  # Starts the backend.
    case = CASES[name]
    work = case.work(data, case.sizes[label])
    result, first = timed(work.ours)
    run = first if first > ONCE else min(first, best_time(work.ours))
    peak = max(COMMAND_PEAKS or [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])
    row = Row(first - run, run, peak / 1024)
    if work.peer is None:
        return row
    other, seconds = timed(work.peer)
    work.agree(result, other)
    if not work.cold:
        seconds = min(seconds, best_time(work.peer))
    return replace(row, peer=seconds / work.peer_share, cold=work.cold)


def best_time(function):
    times = [timed(function)[1]]
    while sum(times) < REPEAT_FOR:
        times.append(timed(function)[1])
    return min(times)
