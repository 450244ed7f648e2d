"""What passes between a live policy and the user's callback."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

Ask = Callable[[str], Any]
"""Given an agent's name, returns an answer, a pair of answer and confidence, or a `Reply`."""


class Reply(NamedTuple):
    """An agent's reply.

    Attributes:
        answer: Text or a number. None or blank text is an empty answer: paid for, but no vote.
        confidence: From 0 to 1, measured as in the table.
        cost: What the call really cost. By default, the agent's saved price.
    """

    answer: Any
    confidence: float | None = None
    cost: float | None = None


class Call(NamedTuple):
    """A call that was answered and paid for.

    Attributes:
        step: Counts from 0. Calls of one step were made without waiting for each other's answers.
        vote: The answer as matched: a class, or the first spelling of it on this item. None if
            it cast no vote.
    """

    agent: str
    step: int
    answer: Any
    vote: str | None
    confidence: float | None
    cost: float


@dataclass(frozen=True)
class Decision:
    """What came of one item.

    Attributes:
        answer: A class as the table spells it, or else an agent's reply. None if there is none.
        probability: The policy's own chance that the answer is right.
        calls: The calls that were answered, in order.
        failed: The exception of each agent whose call failed or timed out.
        policy: The name of the policy that decided.
    """

    answer: Any
    probability: float
    calls: tuple[Call, ...]
    failed: dict[str, Exception]
    policy: str

    @property
    def asked(self) -> tuple[str, ...]:
        """The agent of each answered call, in order."""
        return tuple(call.agent for call in self.calls)

    @property
    def spend(self) -> float:
        """The cost of the answered calls, in the table's units."""
        return float(sum(call.cost for call in self.calls))


def attempt(ask: Ask, agent: str, timeout: float | None) -> Any:
    """Returns what the callback returns, or the exception that it raises or its lateness earns."""
    if timeout is None:
        try:
            return ask(agent)
        except Exception as error:
            return error
    # A thread cannot be stopped. As a daemon, a late one at least lets the process end.
    outcome: Future[Any] = Future()
    run = contextvars.copy_context().run
    threading.Thread(
        target=lambda: outcome.set_result(run(attempt, ask, agent, None)), daemon=True
    ).start()
    try:
        return outcome.result(min(timeout, threading.TIMEOUT_MAX))
    except TimeoutError:
        return _late(timeout)


async def attempt_async(ask: Ask, agent: str, timeout: float | None) -> Any:
    """Does the same for a callback that returns an awaitable, which is cancelled if late."""
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            reply = ask(agent)
            return await reply if inspect.isawaitable(reply) else reply
    except Exception as error:
        return _late(timeout) if limit.expired() else error


def _late(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"no reply within {timeout} seconds")
