"""A stochastic policy, whose expected utility is differentiable."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdeleg.env.types import Action, View
from jaxdeleg.errors import InputError
from jaxdeleg.judges import ANY_AGENT, Belief, Judge, Verdict

NEVER = -1e30
"""Stands for a logit of minus infinity, which would put NaN in gradients."""


class SoftPolicy(struct.PyTreeNode):
    """Asks one agent at a time or stops, by a softmax over the legal actions.

    It is a `Policy`, so `evaluate` plays it too.

    Attributes:
        logits: Maps the weights, a view and the judge's belief to a logit for each agent, one for
            stopping and, optionally, one for abstaining. Minus infinity rules an action out. If
            every legal action is ruled out, the policy stops.
        weights: Any pytree.
        judge: Gives the belief. Its options are answer codes, or agents if its verdict names one.
        temperature: The verdict is drawn in proportion to the judge's probabilities
            to the power `1 / temperature`. None takes the judge's own verdict, through which no
            gradient flows.
        max_asks: Stop after this many asks.
    """

    logits: Callable[[Any, View, Belief], Array] = struct.field(pytree_node=False)
    weights: Any
    judge: Judge
    temperature: Float[ArrayLike, ""] | None = 1.0
    max_asks: int | None = struct.field(pytree_node=False, default=None)

    def action_logits(self, view: View, belief: Belief) -> Float[Array, " action"]:
        """Returns finite logits under which no illegal agent is asked."""
        logits, agents = jnp.asarray(self.logits(self.weights, view, belief)), len(view.legal)
        if logits.shape not in ((agents + 1,), (agents + 2,)):
            raise InputError(
                f"logits must return {agents + 1} values, for {agents} agents and then stopping "
                f"({agents + 2} with abstaining), not shape {list(logits.shape)}"
            )
        legal = view.legal
        if self.max_asks is not None:
            legal &= view.asked.sum() < self.max_asks
        possible = jnp.append(legal, jnp.ones(len(logits) - agents, bool)) & ~(logits <= NEVER)
        unwanted = jnp.where(jnp.arange(len(logits)) == agents, NEVER, 2 * NEVER)
        return jnp.where(possible, jnp.minimum(logits.astype(float), -NEVER), unwanted)

    def verdicts(self, view: View, belief: Belief) -> tuple[Float[Array, " option"], Verdict]:
        """Returns the logits of the verdicts that stopping may give, and those verdicts."""
        if self.temperature is None:
            return jnp.zeros(1), jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], belief.verdict)
        probs, option = belief.probability, jnp.arange(len(belief.probability))
        by_agent, leads = belief.verdict.agent != ANY_AGENT, option == belief.leader
        reply = view.answer[jnp.minimum(option, len(view.legal) - 1), 0]
        verdicts = Verdict(
            answer=jnp.where(leads, belief.verdict.answer, jnp.where(by_agent, reply, option)),
            probability=probs,
            agent=jnp.where(leads, belief.verdict.agent, jnp.where(by_agent, option, ANY_AGENT)),
        )
        possible = probs > 1e-15  # The second derivative of a smaller one's log overflows.
        logits = jnp.log(jnp.where(possible, probs, 1)) / jnp.maximum(self.temperature, 1e-6)
        return jnp.where(possible, logits, jnp.where(leads, NEVER, 2 * NEVER)), verdicts

    def init(self, view: View, key: PRNGKeyArray) -> PRNGKeyArray:
        """Keeps the key that will draw the verdict."""
        return key

    def act(
        self, memory: PRNGKeyArray, view: View, key: PRNGKeyArray
    ) -> tuple[PRNGKeyArray, Action]:
        action = jax.random.categorical(key, self.action_logits(view, self.judge(view)))
        return memory, Action.numbered(action, view)

    def verdict(self, memory: PRNGKeyArray, view: View) -> Verdict:
        logits, verdicts = self.verdicts(view, self.judge(view))
        drawn = jax.random.categorical(memory, logits)
        return jax.tree.map(lambda leaf: leaf[drawn], verdicts)
