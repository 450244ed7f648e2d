"""Decides a request: asks the agents that the policy wants, at their endpoints."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial

from jaxdeleg.errors import InputError
from jaxdeleg.providers.client import Client
from jaxdeleg.providers.completions import CallFailed
from jaxdeleg.providers.hosted import HostedAgent
from jaxdeleg.providers.prompts import request_for
from jaxdeleg.providers.token_confidence import confidence
from jaxdeleg.serve.calls import Reply
from jaxdeleg.serve.episode import LiveEpisode
from jaxdeleg.serve.live import LivePolicy
from jaxdeleg.serve.program import Program
from jaxdeleg.serve.server.breaker import Breaker
from jaxdeleg.serve.server.exchange import BASELINE, Answered, Exchange
from jaxdeleg.serve.server.metrics import Metrics
from jaxdeleg.serve.server.relay import Relay
from jaxdeleg.tables.features import GROUP, TEXT

log = logging.getLogger("jaxdeleg.serve")


class Gateway:
    """A policy with the agents that it calls.

    Args:
        baseline: The agent for requests that the policy cannot decide.
        timeout: The seconds to wait for one call.
    """

    def __init__(
        self, policy: LivePolicy, agents: Mapping[str, HostedAgent], baseline: str, timeout: float
    ) -> None:
        self.policy, self.agents, self.baseline, self.timeout = policy, agents, baseline, timeout
        self.client = Client(agents.values())
        self.breakers = {name: Breaker() for name in agents}
        self.metrics = Metrics(self.breakers)
        self._rule = policy.roster.rule
        self._saved = {agent.name: agent for agent in policy.roster.agents}
        self._settles_at_once: dict[Program, bool] = {}

    async def decide(self, exchange: Exchange, relay: Relay | None) -> None:
        """Fills in the exchange. With a relay, a call whose reply is sure to win is streamed.

        Raises:
            Refusal: If there is no reply to return, or one broke off after it had begun.
        """
        if episode := await self._start(exchange):
            exchange.policy = episode.name
            await self._follow(episode, exchange, relay)
        if not exchange.replies and self.baseline not in exchange.failures:
            exchange.route = BASELINE
            await self._ask(exchange, self.baseline, relay)
        if not exchange.replies:
            raise exchange.refusal()
        if exchange.answer is None and exchange.winner is None:
            # No reply names an answer, so the strongest agent's stands, as far as that is known.
            def merit(reply: Answered) -> tuple[bool, bool]:
                return bool(reply.completion.text), reply.agent == self.baseline

            exchange.choose(max(reversed(exchange.replies), key=merit))

    async def second_opinion(self, exchange: Exchange) -> Answered | None:
        """Returns the baseline's reply, asking for it if need be, apart from the client's bill."""
        for reply in exchange.replies:
            if reply.agent == self.baseline:
                return reply
        deadline = asyncio.get_running_loop().time() + self.timeout
        return await self._ask(Exchange(exchange.request, deadline), self.baseline, None)

    async def _start(self, exchange: Exchange) -> LiveEpisode | None:
        """Returns None for a request that the policy was not fitted for."""
        request, inputs = exchange.request, self.policy.roster.features
        if not request.is_like_table(reads_json=self._rule.extract.startswith("json:")):
            return None
        text = request.question.strip()
        features = {GROUP: None, **(request.features or {}), TEXT: text}
        start = partial(self.policy.start, features, seed=text)  # A question keeps its coin.
        try:
            if any(feature.encoder for feature in inputs):
                return await asyncio.to_thread(start)
            return start()
        except InputError:
            return None

    async def _follow(self, episode: LiveEpisode, exchange: Exchange, relay: Relay | None) -> None:
        while names := episode.wanted():
            if len(names) == 1:
                direct = relay if relay and self._settles(episode, names[0]) else None
                replies = [await self._ask(exchange, names[0], direct)]
            else:
                replies = await asyncio.gather(*(self._ask(exchange, name, None) for name in names))
                exchange.replies[len(episode.calls) :] = filter(None, replies)  # In step order.
            for name, reply in zip(names, replies, strict=True):
                if reply is None:
                    episode.rule_out(name)
                else:
                    episode.record(name, Reply(reply.completion.text, reply.confidence, reply.cost))
            if relay and relay.started:
                episode.wanted()  # For the verdict alone: what the client has read stands.
                break
        decision = episode.decision()
        for reply in exchange.replies:
            if (reply.agent, reply.completion.text) == (decision.agent, decision.reply):
                exchange.winner = exchange.winner or reply
        if decision.answer is not None:
            exchange.answer, exchange.probability = str(decision.answer), decision.probability
        if relay and relay.started and exchange.winner is not exchange.replies[-1]:
            exchange.choose(exchange.replies[-1])

    def _settles(self, episode: LiveEpisode, name: str) -> bool:
        if episode.step or episode.features is not None:
            return episode.settles(name)
        if episode.program not in self._settles_at_once:  # All requests begin alike.
            self._settles_at_once[episode.program] = episode.settles(name)
        return self._settles_at_once[episode.program]

    async def _ask(self, exchange: Exchange, name: str, relay: Relay | None) -> Answered | None:
        """Makes one call and notes its outcome in the exchange. Returns None if it failed."""
        breaker, saved = self.breakers[name], self._saved[name]
        seconds = min(self.timeout, exchange.deadline - asyncio.get_running_loop().time())
        if seconds <= 0:
            exchange.failures[name] = CallFailed("the deadline has passed", 504)
            return None
        if not breaker.admit():
            status = 429 if breaker.is_rate_limited else 503
            exchange.failures[name] = CallFailed(
                "it is resting", status, retry_after=breaker.wait()
            )
            return None
        try:
            reply = await self._call(exchange, name, seconds, relay)
        except asyncio.CancelledError:
            exchange.unanswered_cost += saved.price
            self.metrics.count_call(name, "abandoned", saved.price)
            raise
        except CallFailed as failure:
            exchange.failures[name] = failure
            exchange.unanswered_cost += saved.price * failure.billed
            self.metrics.count_call(name, "failed", saved.price * failure.billed)
            # An endpoint's complaint about a request may quote the prompt.
            cause = f"status {failure.status}" if failure.is_about_request else str(failure)
            log.warning("A call to %r failed: %r", name, cause)
            if failure.status != 504 or seconds >= self.timeout / 2:
                breaker.failed(failure)
            if relay and relay.started:
                raise exchange.refusal() from None
            return None
        breaker.succeeded()
        exchange.replies.append(reply)
        self.metrics.count_call(name, "answered", reply.cost, reply.completion.usage)
        return reply

    async def _call(
        self, exchange: Exchange, name: str, seconds: float, relay: Relay | None
    ) -> Answered:
        agent, saved, request = self.agents[name], self._saved[name], exchange.request
        wants_confidence = saved.has_confidence and exchange.route != BASELINE
        if relay:
            relay.restart()
        try:
            async with asyncio.timeout_at(exchange.deadline if relay else None):
                completion = await self.client.call(
                    agent,
                    request_for(agent, request.messages, request.settings),
                    seconds,
                    logprobs=wants_confidence,
                    on_chunk=relay.forward if relay else None,
                )
        except TimeoutError:
            raise CallFailed("the deadline passed during its stream", 504, billed=True) from None
        text, tokens = completion.text, completion.tokens() if wants_confidence else None
        cost = saved.price if completion.cost is None else completion.cost
        answer = self._rule.answer(text)
        return Answered(name, completion, answer, confidence(text, tokens, self._rule), cost)
