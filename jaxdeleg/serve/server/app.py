"""The server's routes, its limits, and what it records of each request."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from jaxdeleg.serve.server.access import check_access
from jaxdeleg.serve.server.chat import Refusal, parse_request
from jaxdeleg.serve.server.decision_log import DecisionLog
from jaxdeleg.serve.server.exchange import MODEL, POLICY, Answered, Exchange
from jaxdeleg.serve.server.gateway import Gateway
from jaxdeleg.serve.server.relay import Relay

CLIENT_LEFT = 499
_MODEL_CARD = {"id": MODEL, "object": "model", "created": 0, "owned_by": "jaxdeleg"}
_GRACE_SECONDS = 1.0  # After the deadline, for sending the reply or the error.


@dataclass(frozen=True)
class Settings:
    """The options of `jaxdeleg serve`.

    Attributes:
        key: What clients must present, or "" if only this machine is served.
        deadline: The seconds that a whole request may take.
        shadow: The share of decisions that are compared with the baseline's answer.
    """

    key: str = field(default="", repr=False)
    deadline: float = 300.0
    shadow: float = 0.0
    max_requests: int = 1024
    max_bytes: int = 4 * 2**20


def make_app(gateway: Gateway, settings: Settings, log: DecisionLog | None = None) -> Starlette:
    """Returns the ASGI application."""
    metrics = gateway.metrics

    async def models(request: Request) -> Response:
        check_access(request.headers, settings.key)
        name = request.path_params.get("name")  # The policy answers to any name.
        listing = {"object": "list", "data": [_MODEL_CARD]}
        return _json(_MODEL_CARD | {"id": name} if name else listing)

    async def figures(request: Request) -> Response:
        check_access(request.headers, settings.key)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def health(request: Request) -> Response:
        resting = [name for name, breaker in gateway.breakers.items() if breaker.wait()]
        is_down, log_error = len(resting) == len(gateway.breakers), log and log.error
        report: dict[str, Any] = {
            "status": "down" if is_down else "degraded" if resting or log_error else "ok"
        }
        try:
            check_access(request.headers, settings.key)
        except Refusal:
            pass  # A load balancer needs no key, and learns no more than this.
        else:
            compared = len(metrics.recent)
            report |= {"resting": resting, "log_error": log_error, "baseline": gateway.baseline}
            agreement = sum(metrics.recent) / compared if compared else None
            report |= {"compared": compared, "agreement": agreement}
        return _json(report, 503 if is_down else 200)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with gateway.client:
            yield

    routes = [
        Route("/v1/chat/completions", _Completions(gateway, settings, log), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/metrics", figures),
        Route("/health", health),
    ]
    handlers: Any = dict.fromkeys((Refusal, HTTPException, Exception), _error_response)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)
    app.router.redirect_slashes = False
    return app


class _Completions:
    """Serves `/v1/chat/completions`."""

    def __init__(self, gateway: Gateway, settings: Settings, log: DecisionLog | None) -> None:
        self.gateway, self.metrics = gateway, gateway.metrics
        self.settings, self.log = settings, log
        self.in_flight = 0
        self.metrics.in_flight.set_function(lambda: self.in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, clock = Request(scope, receive), asyncio.get_running_loop().time
        started, status = clock(), 500
        self.in_flight += 1
        try:
            try:
                exchange = await self._read(request, started + self.settings.deadline)
                status = await self._serve(exchange, scope, receive, send)
            except ClientDisconnect:
                status = CLIENT_LEFT
            except Refusal as refusal:
                status = refusal.status
                raise
            finally:
                self.metrics.requests.labels(status).inc()
                self.metrics.seconds.observe(clock() - started)
            if (
                status == 200
                and exchange.route == POLICY
                and random.random() < self.settings.shadow
            ):
                await self._compare(exchange)
        finally:
            self.in_flight -= 1

    async def _read(self, request: Request, deadline: float) -> Exchange:
        check_access(request.headers, self.settings.key)
        if self.in_flight > self.settings.max_requests:
            raise Refusal(429, "Too many requests at once.", "rate_limit_exceeded", retry_after=1)
        most, body = self.settings.max_bytes, bytearray()
        try:
            async with asyncio.timeout_at(deadline):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        message = f"The request has more than {most:,} bytes."
                        raise Refusal(413, message, "request_too_large")
        except TimeoutError:
            raise Refusal(408, "The request did not arrive before the deadline.") from None
        return Exchange(parse_request(bytes(body)), deadline)

    async def _serve(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> int:
        """Responds and returns the status, unless the client leaves, which ends its calls."""
        work = asyncio.ensure_future(self._respond(exchange, scope, receive, send))
        leaving = asyncio.ensure_future(receive())
        patience = exchange.deadline + _GRACE_SECONDS - asyncio.get_running_loop().time()
        try:
            await asyncio.wait((work, leaving), timeout=patience, return_when="FIRST_COMPLETED")
            return work.result() if work.done() else CLIENT_LEFT
        finally:
            work.cancel()
            leaving.cancel()

    async def _respond(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> int:
        relay = Relay(exchange, send) if exchange.request.stream else None
        try:
            try:
                await self.gateway.decide(exchange, relay)
            finally:
                self._write_log(exchange, exchange.replies)
        except Refusal as refusal:
            if not (relay and relay.started):
                raise
            await relay.fail(refusal)
            return refusal.status
        winner = exchange.winner.agent if exchange.winner else ""
        self.metrics.decisions.labels(exchange.route, winner).inc()
        if relay:
            await relay.finish()
        else:
            path = ",".join(quote(reply.agent) for reply in exchange.replies)
            headers = {"x-jaxdeleg-path": path, "x-jaxdeleg-cost": f"{exchange.cost:.12g}"}
            await _json(exchange.response(), headers=headers)(scope, receive, send)
        return 200

    async def _compare(self, exchange: Exchange) -> None:
        """Counts whether the baseline agrees, after the client has had its reply."""
        if (reply := await self.gateway.second_opinion(exchange)) is None:
            return
        if not any(reply is own for own in exchange.replies):
            self._write_log(exchange, [reply], shadow=True)
        if reply.answer is not None:
            key = self.gateway.policy.roster.rule.key
            own_answer = exchange.winner.answer if exchange.winner else exchange.answer
            agreed = own_answer is not None and key(own_answer) == key(reply.answer)
            self.metrics.count_comparison(agreed)

    def _write_log(self, exchange: Exchange, replies: list[Answered], shadow: bool = False) -> None:
        if self.log and replies and not self.log.add(exchange, replies, shadow=shadow):
            self.metrics.unlogged.inc()


def _json(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, media_type="application/json")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}. This server has POST /v1/chat/completions and GET /v1/models."
        error = Refusal(error.status_code, message)
    refusal = error if isinstance(error, Refusal) else Refusal(500, "The server had an error.")
    return _json(refusal.body, refusal.status, refusal.headers)
