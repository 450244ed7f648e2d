"""The stop loop: go through agents and their samples in a fixed order until a test is passed."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxdeleg.env import Action, Memoryless, View


class StopLoop(Memoryless):
    """A base for policies that differ only in their stop test and their final vote.

    Attributes:
        order: The agents in turn. One that cannot be asked is skipped, and the next moves up.
        stages: The most agents to ask.
        draws: The most samples to take from each before moving on.
    """

    order: Int[Array, " agent"]
    stages: Any
    draws: Any

    def choose(self, view: View) -> Action:
        drawn = view.asked.sum(-1)[self.order]
        has_turn = (drawn > 0) | ((drawn > 0).sum() < self.stages)
        due = view.legal[self.order] & has_turn & (drawn < self.draws)
        stops = ~due.any() | (drawn.any() & self.settled(view))
        return Action.one(jnp.where(stops, -1, self.order[due.argmax()]), view)

    def settled(self, view: View) -> Bool[ArrayLike, ""]:
        """Returns whether to stop, once at least one agent has been asked."""
        raise NotImplementedError
