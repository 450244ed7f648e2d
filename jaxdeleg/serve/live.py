"""A policy that decides new items by calling real agents."""

import asyncio
import random
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from jaxdeleg.env import Memoryless
from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.serve.calls import Ask, Decision, attempt, attempt_async
from jaxdeleg.serve.episode import LiveEpisode, thinker
from jaxdeleg.serve.roster import Roster
from jaxdeleg.sweeps import Choice

Features = Mapping[str, Any] | np.ndarray | None
Available = Iterable[str] | Mapping[str, int] | None


class Part(NamedTuple):
    """A fitted policy and its share of the items."""

    name: str
    share: float
    policy: Memoryless


def parts_of(choice: Choice) -> list[Part]:
    """Returns the fitted policies of a choice."""
    parts = []
    for candidate, share in choice.parts:
        policy = candidate.policy(choice.row)
        if not isinstance(policy, Memoryless):
            raise InputError(f"{candidate.name} cannot go live: it is not a Memoryless policy")
        parts.append(Part(candidate.name, share, policy))
    return parts


class LivePolicy:
    """A compiled policy with its table's agents, classes and prices.

    It keeps nothing from one item to the next, so threads and tasks can share it.
    """

    def __init__(self, parts: Sequence[Part], roster: Roster) -> None:
        self.parts, self.roster = tuple(parts), roster
        self._thinkers = [thinker(part.policy, roster) for part in parts]

    @classmethod
    def of(cls, choice: Choice) -> Self:
        """Returns `savings.choice` or `result.choice(...)` ready for use, without any file."""
        return cls(parts_of(choice), Roster.of(choice.table, choice.train))

    @property
    def agents(self) -> tuple[str, ...]:
        """The names that the callback may be given."""
        return tuple(self.roster.index)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.roster.classes

    @property
    def prices(self) -> dict[str, float]:
        """Each agent's mean cost for a call, on the training items."""
        return {agent.name: agent.price for agent in self.roster.agents}

    def decide(
        self,
        ask: Ask,
        *,
        features: Features = None,
        timeout: float | None = None,
        available: Available = None,
        seed: int | str | None = None,
    ) -> Decision:
        """Decides one item, making one call at a time.

        An agent whose call raises or is late is not billed and not asked again on this item, and
        the policy goes on as it would where that agent has no row.

        Args:
            ask: Given an agent's name, returns an answer, `(answer, confidence)` or a `Reply`.
            features: For a policy fitted with features: the item's values by name, as in
                `{"text": question}`, or its row of the array.
            timeout: Seconds to wait for each call, which then runs in a thread of its own.
            available: The only agents to ask, or the most calls to make to each.
            seed: Fixes the coin of a policy that mixes two; an item's id will do.
        """
        episode = self._start(ask, features, timeout, available, seed)
        while agents := episode.wanted():
            for agent in agents:
                episode.record(agent, attempt(ask, agent, timeout))
        return episode.decision()

    async def adecide(
        self,
        ask: Ask,
        *,
        features: Features = None,
        timeout: float | None = None,
        available: Available = None,
        seed: int | str | None = None,
    ) -> Decision:
        """Does as `decide` with an async callback. The calls of one step run at the same time."""
        episode = self._start(ask, features, timeout, available, seed)
        while agents := episode.wanted():
            outcomes = await asyncio.gather(*(attempt_async(ask, each, timeout) for each in agents))
            for agent, outcome in zip(agents, outcomes, strict=True):
                episode.record(agent, outcome)
        return episode.decision()

    def _start(
        self,
        ask: Ask,
        features: Features,
        timeout: float | None,
        available: Available,
        seed: int | str | None,
    ) -> LiveEpisode:
        if not callable(ask):
            raise InputError(f"ask must be a function of an agent's name, not {quoted(ask)}")
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise InputError(f"the timeout must be more than 0 seconds, not {timeout!r}")
        index = 0
        if len(self.parts) > 1:
            coin = random.Random(None if seed is None else str(seed))
            (index,) = coin.choices(range(len(self.parts)), [part.share for part in self.parts])
        name, think = self.parts[index].name, self._thinkers[index]
        return LiveEpisode(name, think, self.roster, self._samples(available), features)

    def _samples(self, available: Available) -> np.ndarray:
        most = self.roster.samples
        if available is None:
            return most
        names = [available] if isinstance(available, str) else available
        if not isinstance(names, Iterable):
            raise InputError(f"available must be names of agents, not {quoted(available)}")
        samples = np.zeros_like(most)
        for name in names:
            if (index := self.roster.index.get(str(name))) is None:
                raise InputError(f"no agent {quoted(name)}; the policy has {listed(self.agents)}")
            count = names[name] if isinstance(names, Mapping) else most[index]
            if not (isinstance(count, Real | np.bool_) and float(count) >= 0):
                raise InputError(f"the calls to {quoted(name)} must be 0 or more, not {count!r}")
            samples[index] = min(float(count), most[index])
        return samples

    def __repr__(self) -> str:
        shares = {part.name: part.share for part in self.parts}
        return f"LivePolicy({shares}, agents={len(self.agents)})"
