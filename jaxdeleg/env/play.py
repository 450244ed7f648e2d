"""Plays a policy on items. Every policy is billed and scored here and nowhere else."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env.batches import map_items
from jaxdeleg.env.core import reset, step
from jaxdeleg.env.grounding import grounded
from jaxdeleg.env.protocols import Policy
from jaxdeleg.env.soft import SoftPolicy
from jaxdeleg.env.types import Action, EnvParams, Episode
from jaxdeleg.judges import Verdict
from jaxdeleg.tables.arrays import Items


def rollout(policy: Policy, item: Items, params: EnvParams, key: PRNGKeyArray) -> Episode:
    """Plays one item to its end. The policy sees only views.

    An action that asks no legal agent ends the episode, so every policy comes to a stop.
    The verdict is `grounded` in the replies, as it is on live calls.
    """
    state = reset(item, params)
    memory = policy.init(state.view, jax.random.fold_in(key, 0))

    def ask(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, memory, _, _, illegal = carry
        memory, action = policy.act(memory, state.view, jax.random.fold_in(key, state.steps + 1))
        after, _, info = step(state, action, Verdict.none(), params)
        stops = (after.view.asked == state.view.asked).all()
        # Take a stop back: it is made once more below, with the verdict.
        after = after.replace(
            steps=after.steps - stops,
            terminated=state.terminated,
            truncated=after.truncated & ~stops,
        )
        return after, memory, jnp.asarray(action.abstain), stops, illegal | info.illegal

    no = jnp.array(False)
    state, memory, abstain, _, illegal = jax.lax.while_loop(
        lambda carry: ~(carry[3] | carry[0].truncated), ask, (state, memory, no, no, no)
    )
    verdict = policy.verdict(memory, state.view)
    if not isinstance(policy, SoftPolicy):  # It cannot go live; its verdict stays as drawn.
        verdict = grounded(verdict, state.view, item.schema)
    stop = Action(jnp.zeros_like(state.view.legal), abstain)
    state, reward, info = step(state, stop, verdict, params)
    cost = state.view.spent
    return Episode(
        utility=reward - params.penalty(cost),
        score=info.score,
        cost=cost,
        asks=state.view.asked.sum(),
        latency=state.latency,
        verdict=verdict,
        paid_at=state.paid_at,
        answer=state.view.answer,
        abstained=abstain & state.terminated & (params.abstain_reward is not None),
        truncated=state.truncated,
        illegal=illegal,
    )


def evaluate(policy: Policy, items: Items, params: EnvParams, key: PRNGKeyArray) -> Episode:
    """Plays every item once, and returns the episodes along a leading axis."""

    def play(item: Items, index: Array) -> Episode:
        return rollout(policy, item, params, jax.random.fold_in(key, index))

    return map_items(play, items)


def mean_utility(
    policy: Policy, items: Items, params: EnvParams, key: PRNGKeyArray
) -> Float[Array, ""]:
    """Returns a policy's mean utility on the items."""
    return items.mean(evaluate(policy, items, params, key).utility)
