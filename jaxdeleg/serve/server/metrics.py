"""The server's figures, for Prometheus and for `/health`."""

from collections import deque
from collections.abc import Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from jaxdeleg.providers.completions import Usage
from jaxdeleg.serve.server.breaker import Breaker

RECENT = 1000
"""`/health` gives the agreement with the baseline over so many of the latest comparisons."""
_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    """Counts requests and calls. No label has a value that a client chose."""

    def __init__(self, breakers: Mapping[str, Breaker]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="jaxdeleg", registry=self.registry)
        gauge = partial(Gauge, namespace="jaxdeleg", registry=self.registry)
        self.requests = counter("requests", "Requests; 499 if the client left.", ["status"])
        self.decisions = counter("decisions", "Whose reply was returned.", ["route", "agent"])
        self.calls = counter("calls", "Calls to agents.", ["agent", "outcome"])
        self.spend = counter("spend", "The cost of all calls, in the prices' unit.", ["agent"])
        self.tokens = counter("tokens", "Tokens of answered calls.", ["agent", "kind"])
        self.comparisons = counter("shadow", "Decisions set beside the baseline's.", ["agreed"])
        self.unlogged = counter("unlogged", "Requests that could not be written to the log.")
        self.in_flight = gauge("in_flight", "Requests that are being served.")
        self.seconds = Histogram(
            "jaxdeleg_request_seconds", "Time to reply.", buckets=_SECONDS, registry=self.registry
        )
        resting = gauge("resting", "Whether an agent is resting.", ["agent"])
        for name, breaker in breakers.items():
            resting.labels(name).set_function(partial(_is_resting, breaker))
        self.recent: deque[bool] = deque(maxlen=RECENT)

    def count_call(self, agent: str, outcome: str, cost: float, usage: Usage | None = None) -> None:
        self.calls.labels(agent, outcome).inc()
        self.spend.labels(agent).inc(cost)
        if usage:
            self.tokens.labels(agent, "input").inc(usage.input)
            self.tokens.labels(agent, "output").inc(usage.output)

    def count_comparison(self, agreed: bool) -> None:
        self.comparisons.labels(str(agreed).lower()).inc()
        self.recent.append(agreed)


def _is_resting(breaker: Breaker) -> float:
    return float(breaker.wait() > 0)
