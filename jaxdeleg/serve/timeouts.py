"""Calls the user's callback within a time limit, on a bounded number of threads."""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from jaxdeleg.serve.calls import Ask

MAX_THREADS = 64
"""Further calls to one agent wait for a thread, within their time limit."""
MAX_LATE = 8
"""While this many calls to an agent run on past their limit, it is taken to be down."""


class NotSent(TimeoutError):
    """A call that was given up before the callback saw it, and so costs nothing."""


def was_billed(error: Exception) -> bool:
    """Returns whether a failed call timed out after it was sent, by our limit or the client's."""
    # Clients' errors share no base class: APITimeoutError, ReadTimeout, TimeoutException.
    name = type(error).__name__
    is_timeout = isinstance(error, TimeoutError) or "Timeout" in name
    return is_timeout and name not in ("NotSent", "ConnectTimeout", "PoolTimeout")


class Caller:
    """Makes the calls to one agent. Each returns the reply, or the exception in its place.

    A plain function cannot be stopped, so under a time limit it runs in a thread. These are
    daemons, unlike an executor's, so that a call that hangs does not keep the process alive.
    """

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._late: set[Future[Any]] = set()
        self._threads = 0

    def call(self, ask: Ask, timeout: float | None) -> Any:
        """Calls a plain function."""
        if timeout is None:
            try:
                return ask(self.agent)
            except Exception as error:
                return error
        future = self._submit(ask)
        try:
            return future.result(min(timeout, threading.TIMEOUT_MAX))
        except TimeoutError:
            return self._give_up(future, timeout)

    async def call_async(self, ask: Ask, timeout: float | None) -> Any:
        """Calls a plain or an async function. An awaitable is cancelled if it is late."""
        limit, future = asyncio.timeout(timeout), None
        try:
            async with limit:
                if timeout is None or inspect.iscoroutinefunction(ask):
                    reply = ask(self.agent)
                else:
                    reply = await asyncio.wrap_future(future := self._submit(ask))
                    # A function that starts a task does not block, and needs the loop's thread.
                    if isinstance(reply, RuntimeError) and "event loop" in str(reply):
                        reply = ask(self.agent)
                return await reply if inspect.isawaitable(reply) else reply
        except asyncio.CancelledError:
            self._give_up(future, timeout)
            raise
        except Exception as error:
            return self._give_up(future, timeout) if limit.expired() else error

    def _submit(self, ask: Ask) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if len(self._late) >= MAX_LATE:
                future.set_result(NotSent(f"not sent, as {MAX_LATE} late calls are still running"))
                return future
            run = partial(contextvars.copy_context().run, self.call, ask, None)
            self._waiting.append((future, run))
            if self._threads < MAX_THREADS:
                threading.Thread(target=self._work, name="jaxdeleg-call", daemon=True).start()
                self._threads += 1
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                future, run = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(run())
                except BaseException as error:  # Such as SystemExit, which is for the caller.
                    future.set_exception(error)

    def _give_up(self, future: Future[Any] | None, timeout: float | None) -> TimeoutError:
        if future is not None:
            if future.cancel():
                return NotSent(f"not sent, as no thread came free within {timeout} seconds")
            self._late.add(future)
            future.add_done_callback(self._late.discard)
        return TimeoutError(f"no reply within {timeout} seconds")
