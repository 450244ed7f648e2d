"""Sends together the first calls that a policy makes whatever the replies are."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool

from jaxdeleg.env import Action, Memoryless, Verdict, View


class Together(Memoryless, struct.PyTreeNode):
    """Asks the `opening` agents in one step, and leaves the rest to `policy`.

    The policy would ask them all in turn. It then sees the same view, so only latency changes.
    Where one of them cannot be asked, the policy acts from the start.
    """

    policy: Any
    opening: Bool[Array, " agent"]

    def choose(self, view: View) -> Action:
        action = self.policy.choose(view)
        opens = ~view.asked.any() & (view.legal | ~self.opening).all()
        return action.replace(ask=jnp.where(opens, self.opening, action.ask))

    def decide(self, view: View) -> Verdict:
        return self.policy.decide(view)
