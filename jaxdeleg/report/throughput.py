"""How fast this machine sweeps a table, plays its items and makes live decisions."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict, TypeVar

import jax

from jaxdeleg.env import EnvParams, Items, Memoryless, evaluate
from jaxdeleg.runner.chunks import cores
from jaxdeleg.runner.programs import from_scratch
from jaxdeleg.serve import LivePolicy, replay
from jaxdeleg.sweeps import SweepResult, sweep
from jaxdeleg.sweeps.plugins import gather_learners
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.arrays import Schema

T = TypeVar("T")
COST_WEIGHT = 0.1
PLAYED_ITEMS, LIVE_ITEMS = 100_000, 200
REPEAT_FOR = 0.3


class Throughput(TypedDict):
    """One policy's figures. A fit is one seed at one cost weight, with its validation and test.

    Compiling includes tracing, and is summed over threads. The sweep is timed once it is compiled.
    A step of the environment is one action in an episode of the fitted policy, stopping included.
    """

    policy: str
    compile_seconds: float
    sweep_seconds: float
    fits_per_second: float
    items_per_second: float
    steps_per_second: float
    live_milliseconds: float | None


def throughput(table: AnswerTable, policies: Iterable[str], seeds: int) -> Iterator[Throughput]:
    """Times each policy in turn, so that each has the whole machine."""
    for name, learner in gather_learners(policies, Schema.of(table))[0].items():
        with from_scratch():
            compiling = sweep(table, {name: learner}, seeds=seeds).timings[name].compile
            result, seconds = timed(sweep, table, {name: learner}, seeds=seeds)
        # A learner that could have changed is compiled anew, on threads that overlap with its runs.
        again = result.timings[name]
        seconds = max(seconds - again.compile, again.run / cores())
        items_per_second, steps_per_item = _play_rate(result, name)
        yield Throughput(
            policy=name,
            compile_seconds=compiling,
            sweep_seconds=seconds,
            fits_per_second=len(result.seeds) * len(result.cost_weights) / seconds,
            items_per_second=items_per_second,
            steps_per_second=items_per_second * steps_per_item,
            live_milliseconds=_live_milliseconds(result, name),
        )


def timed(function: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[T, float]:
    """Returns a call's result, once it is ready, and its seconds."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args, **kwargs))
    return result, time.perf_counter() - start


def _play_rate(result: SweepResult, name: str) -> tuple[float, float]:
    """Returns the items played in a second, and the mean number of steps that one takes."""
    items = Items.of(result.table)[:PLAYED_ITEMS]
    arguments = result.policy(name, COST_WEIGHT), items, EnvParams.of(items, COST_WEIGHT)
    play = jax.jit(evaluate).lower(*arguments, jax.random.key(0)).compile()
    times: list[float] = []
    while len(times) < 2 or sum(times) < REPEAT_FOR:
        episodes, seconds = timed(play, *arguments, jax.random.key(0))
        times.append(seconds)
    steps = episodes.paid_at.max((1, 2)) + 1 + ~episodes.truncated
    return len(items) / min(times), float(steps.mean())


def _live_milliseconds(result: SweepResult, name: str) -> float | None:
    """Returns the mean time of a whole decision with instant replies, if the policy can go live."""
    if not isinstance(result.policy(name, COST_WEIGHT), Memoryless):
        return None
    live = LivePolicy.of(result.choice(name, COST_WEIGHT))
    items = result.splits.test[0, :LIVE_ITEMS]
    return 1e3 * sum(timed(replay, live, result.table, item)[1] for item in items) / len(items)
