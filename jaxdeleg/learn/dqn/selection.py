"""Scores the candidate policies that one trained network offers, and its learning curve."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdeleg.env import Items
from jaxdeleg.env.core import score_verdict
from jaxdeleg.learn.dqn.critic import NO_OPENING, QPolicy
from jaxdeleg.learn.dqn.task import Asking, AskingTask
from jaxdeleg.learn.rl.qlearning import History, Observation

BLOCK_ITEMS = 512


class Selection(NamedTuple):
    """The best candidate for each cost weight, and the utility of each snapshot as it was."""

    opening: Int[Array, " objective"]
    max_asks: Int[Array, " objective"]
    curve: Float[Array, "objective snapshot"]


def select(
    task: AskingTask, history: History, validation: Items, openings: int, most_items: int
) -> Selection:
    """Tries the network's `openings` best first actions, each with every cap on the number of asks.

    The first action matters most and its values differ least, so it is settled by true scores.
    Where items have features, leaving it to the network is one more candidate.
    There are few candidates, so the training items count too, after the validation items. The
    curve is measured on up to `BLOCK_ITEMS` validation items.
    """
    items = validation + task.items[:most_items]
    size = min(len(validation), BLOCK_ITEMS)
    blocks = max(min(len(items), most_items) // size, 1)
    snapshots, objectives = len(history.updates), len(task.cost_weights)

    def weights(snapshot: Array | int) -> dict:
        return jax.tree.map(lambda each: each[snapshot], history.weights)

    values = task.critic.values(weights(-1), task.start(items[0])[1].features)
    _, opening = jax.lax.top_k(values, min(openings, values.shape[-1]))
    if items.features is not None:
        opening = jnp.pad(opening, ((0, 0), (1, 0)), constant_values=NO_OPENING)
    objective = jnp.arange(objectives)
    candidates = jnp.broadcast_arrays(
        objective[:, None, None], snapshots - 1, opening[..., None], jnp.arange(blocks)
    )
    curves = jnp.broadcast_arrays(objective[:, None], jnp.arange(snapshots), NO_OPENING, 0)

    def play(job: list[Array]) -> Float[Array, " cap"]:
        objective, snapshot, opening, block = job
        policy = QPolicy(task.critic, weights(snapshot), objective, opening, task.max_asks)
        batch = items[block * size + jnp.arange(size)]
        score, cost = (
            jax.vmap(lambda item: _by_cap(task, policy, item), out_axes=-1)(batch).mean(-1).T
        )
        return score - task.params.replace(cost_weight=task.cost_weights[objective]).penalty(cost)

    # One loop serves both kinds of job, so that it is compiled once.
    jobs = [jnp.append(one, other) for one, other in zip(candidates, curves, strict=True)]
    tried, curve = jnp.split(jax.lax.map(play, jobs), [candidates[0].size])
    best = tried.reshape(*opening.shape, blocks, -1).mean(2).reshape(objectives, -1).argmax(-1)
    return Selection(
        opening=opening[objective, best // task.max_asks],
        max_asks=best % task.max_asks + 1,
        curve=curve[:, -1].reshape(objectives, snapshots),
    )


def _by_cap(task: AskingTask, policy: QPolicy, item: Items) -> Float[Array, "cap 2"]:
    """Returns the score and the cost with which an episode would end under each cap, from 1."""

    def advance(carry: tuple[Asking, Observation], _: None) -> tuple[tuple, Array]:
        state, observation = carry
        action = policy.best_action(observation, state.episode.view.asked.any())
        state, observation, _outcome = task.step(state, action)
        score = score_verdict(state.episode, state.verdict)
        return (state, observation), jnp.stack([score, state.episode.view.spent])

    return jax.lax.scan(advance, task.start(item), length=task.max_asks)[1]
