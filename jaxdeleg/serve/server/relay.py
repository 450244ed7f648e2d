"""A response as server-sent events: an agent's own chunks as they come, or a finished reply."""

import json
from typing import Any

from starlette.types import Send

from jaxdeleg.serve.server.chat import Refusal
from jaxdeleg.serve.server.exchange import Exchange

Chunk = dict[str, Any]
_CHUNK = "chat.completion.chunk"
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Relay:
    """Streams to one client.

    Nothing is sent before an agent's first word, so that until then another can take its place.
    The chunk that ends the reply waits for the decision, which it carries.

    Attributes:
        started: Whether the client has had a part of a reply.
    """

    def __init__(self, exchange: Exchange, send: Send) -> None:
        self._exchange, self._send = exchange, send
        self._held: list[Chunk] = []
        self.started = False

    def restart(self) -> None:
        """Forgets what an earlier agent sent without getting to a word."""
        self._held = []

    async def forward(self, chunk: Chunk) -> None:
        """Takes an agent's next chunk."""
        if not (choices := chunk["choices"]):
            return
        self._held.append(self._exchange.restamped(chunk, _CHUNK))
        if any(map(_says_something, choices)):
            held, self._held = self._held, []
            await self._write(held)

    async def finish(self) -> None:
        """Sends what is left of the reply, or all of it, and ends the stream."""
        exchange, response = self._exchange, self._exchange.response()
        chunks = self._held if self.started else _as_chunks(response)
        head = exchange.restamped({"model": response["model"], "choices": []}, _CHUNK)
        chunks = chunks or [head | {"choices": [{"index": 0, "delta": {}, "finish_reason": None}]}]
        chunks[-1]["jaxdeleg"] = response["jaxdeleg"]
        if exchange.request.include_usage:
            chunks.append(head | {"usage": response["usage"]})
        await self._write(chunks, last=b"data: [DONE]\n\n")

    async def fail(self, refusal: Refusal) -> None:
        """Ends a stream that has started with an error, which OpenAI's clients raise."""
        await self._write([refusal.body], last=b"")

    async def _write(self, events: list[Chunk], last: bytes | None = None) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        data = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        body = {"body": data + (last or b""), "more_body": last is None}
        await self._send({"type": "http.response.body", **body})


def _says_something(choice: Chunk) -> bool:
    delta = choice.get("delta")
    return isinstance(delta, dict) and any(delta[name] for name in delta if name != "role")


def _as_chunks(response: dict[str, Any]) -> list[Chunk]:
    """Returns a whole response of one choice as two chunks: the reply, and its end."""
    choice = response["choices"][0]
    head = {name: value for name, value in response.items() if name != "jaxdeleg"}
    head |= {"object": _CHUNK, "usage": None}
    parts: tuple[Chunk, Chunk] = (
        {"delta": choice["message"], "logprobs": choice.get("logprobs"), "finish_reason": None},
        {"delta": {}, "logprobs": None, "finish_reason": choice.get("finish_reason") or "stop"},
    )
    return [head | {"choices": [{"index": 0} | part]} for part in parts]
