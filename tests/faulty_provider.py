"""A stand-in provider that notes what it is sent, and fails as it is told to."""

import asyncio
from collections import defaultdict, deque
from typing import NamedTuple

from aiohttp import web
from stand_in import StandIn, events


class Seen(NamedTuple):
    body: dict
    headers: dict
    time: float


class Provider(StandIn):
    """Each call to a model takes the next of `faults[model]`, or else `lasting[model]`."""

    def __init__(self, reply):
        super().__init__(reply)
        self.seen, self.faults, self.lasting = [], defaultdict(deque), {}
        self.in_flight = self.most_in_flight = self.abandoned = 0

    @property
    def models(self):
        return [seen.body["model"] for seen in self.seen]

    async def handle(self, request):
        body = await request.json()
        self.seen.append(Seen(body, dict(request.headers), self.loop.time()))
        waiting = self.faults[body["model"]]
        fault = waiting.popleft() if waiting else self.lasting.get(body["model"])
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            completion = self.completion(body)
            response = await fault(request, body, completion) if fault else None
            return await self.send(request, body, completion) if response is None else response
        except asyncio.CancelledError:
            self.abandoned += 1
            raise
        finally:
            self.in_flight -= 1


def status(number, message="It failed.", headers=None, **fields):
    async def fault(request, body, completion):
        error = {"error": {"message": message, **fields}}
        return web.json_response(error, status=number, headers=headers)

    return fault


def refuses(field, message):
    async def fault(request, body, completion):
        return await status(400, message)(request, body, completion) if field in body else None

    return fault


def slow(seconds):
    async def fault(request, body, completion):
        await asyncio.sleep(seconds)

    return fault


hang = slow(3600)


def raw(content):
    async def fault(request, body, completion):
        return web.Response(body=content, content_type="application/json")

    return fault


async def bare(request, body, completion):
    """Replies without usage or probabilities."""
    del completion["usage"]
    completion["choices"][0].pop("logprobs", None)


def stream_stops(count, then):
    """Sends so many events, and then does "cut", "end", "hang" or "error"."""

    async def fault(request, body, completion):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b": a comment\n\n" + b"".join(events(body, completion)[:count]))
        if then == "cut":
            request.transport.close()
        elif then == "hang":
            await asyncio.sleep(3600)
        elif then == "error":
            await response.write(b'data: {"error": {"code": 503, "message": "Gone."}}\n\n')
        return response

    return fault
