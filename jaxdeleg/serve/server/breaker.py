"""A circuit breaker, which rests an agent that keeps failing."""

import time
from collections.abc import Callable

from jaxdeleg.providers.completions import CallFailed

MOST_FAILURES = 3
FIRST_REST, LONGEST_REST, LONGEST_RETRY_AFTER = 5.0, 60.0, 600.0


class Breaker:
    """Rests one agent after `MOST_FAILURES` failures in a row, or for as long as it asks.

    After a rest, one call is let through. If that fails too, the next rest is twice as long.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures, self._rest = 0, FIRST_REST
        self._resting_until = self._asked_until = 0.0
        self.is_rate_limited = False

    def wait(self) -> float:
        """Returns the seconds until the agent is tried again; 0 if it is not resting."""
        return max(0.0, max(self._resting_until, self._asked_until) - self._clock())

    def admit(self) -> bool:
        """Returns whether a call may go now."""
        if self.wait():
            return False
        if self._failures >= MOST_FAILURES:
            self._rest = min(2 * self._rest, LONGEST_REST)
            self._resting_until = self._clock() + self._rest
        return True

    def succeeded(self) -> None:
        self._failures, self._rest, self._resting_until = 0, FIRST_REST, 0.0

    def failed(self, failure: CallFailed) -> None:
        """Counts a failure. A bad request is none of the agent's, and shows that it is up."""
        if failure.is_about_request:
            self.succeeded()
            return
        self._failures += 1
        self.is_rate_limited = failure.status == 429
        if failure.retry_after is not None:
            self._asked_until = self._clock() + min(failure.retry_after, LONGEST_RETRY_AFTER)
            self._failures -= 1
        elif self._failures >= MOST_FAILURES:
            self._resting_until = self._clock() + self._rest
