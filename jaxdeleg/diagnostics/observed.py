"""Shapley values of what a trained policy observes, for its return on a table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import struct
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_size
from jaxdeleg.diagnostics.credit import env_params
from jaxdeleg.diagnostics.explain import explain_performance
from jaxdeleg.diagnostics.subsample import add_up, scored_items
from jaxdeleg.env import Action, EnvParams, Episode, Items, Policy, Verdict, View, evaluate
from jaxdeleg.tables import NO_ANSWER, AnswerTable

CONFIDENCE_BINS = 5
MAX_ACTIONS = 256


class Detour(struct.PyTreeNode):
    """Acts as a policy does, except that at one step it asks the given agents, or stops."""

    policy: Policy
    step: Int[Array, ""]
    ask: Bool[Array, " agent"]

    def init(self, view: View, key: PRNGKeyArray) -> tuple[Any, Array]:
        return self.policy.init(view, key), jnp.int32(0)

    def act(self, memory: Any, view: View, key: PRNGKeyArray) -> tuple[Any, Action]:
        own, step = memory
        own, action = self.policy.act(own, view, key)
        ask = jnp.where(step == self.step, self.ask, action.ask)
        return (own, step + 1), action.replace(ask=ask)

    def verdict(self, memory: Any, view: View) -> Verdict:
        return self.policy.verdict(memory[0], view)


def explain_policy(
    policy: Policy,
    table: AnswerTable,
    cost_weight: float | EnvParams,
    *,
    steps: int = 4,
    items: int = 1000,
    seed: int = 0,
) -> pd.Series:
    """Returns the utility that each feature adds to one choice of whom to ask, or of stopping.

    The features are who was `asked`, the `agreement` of their answers, the leading class (`answer`)
    and the last replies' `confidence`, in bins. This is `explain_performance`, averaged over the
    states visited, with action values from replays. The final verdict always sees everything.

    Args:
        policy: A fitted policy, such as one from `SweepResult.policy`.
        table: Held-out items, with the agents that the policy was trained on.
        cost_weight: A cost weight or `EnvParams`, as in `policy_credit`.
        steps: How many choices of each episode to explain.
        items: The most items to use. A larger table is subsampled.
        seed: Fixes the subsample and all other random draws.

    Returns:
        The mean Shapley value of each feature.
    """
    check_count("steps", steps)
    table = scored_items(table, items, seed)
    cells, key = Items.of(table), jax.random.key(seed)
    params = env_params(cells, cost_weight)

    @jax.jit
    def play(step: Array, ask: Array) -> Episode:
        return evaluate(Detour(policy, step, ask), cells, params, key)

    own = jax.device_get(play(-1, np.zeros(cells.num_agents, bool)))
    step, item = np.nonzero(np.arange(steps)[:, None] <= own.paid_at.max((1, 2)) + 1)
    paid_at, now = own.paid_at[item], step[:, None, None]
    actions, taken = np.unique((paid_at == now).any(-1), axis=0, return_inverse=True)
    instead = "Explain fewer steps, or use policy_credit."
    check_size("Explaining this policy", len(actions), "different actions", MAX_ACTIONS, instead)
    chosen = taken.reshape(-1, 1) == np.arange(len(actions))
    values, legal = np.zeros(chosen.shape), chosen.copy()
    for at_step in np.unique(step).tolist():
        for action, ask in enumerate(actions):
            episodes, here = play(at_step, ask), item[step == at_step]
            values[step == at_step, action] = np.asarray(episodes.utility)[here]
            done = (np.asarray(episodes.paid_at)[here] == at_step).any(-1)
            legal[step == at_step, action] |= (done == ask).all(-1)
    features = _features(table, item, own.answer[item], paid_at, now)
    credit = explain_performance(features.to_numpy(), np.ones(len(item)), chosen, values, legal)
    return pd.Series(credit.mean(0), features.columns, name="credit")


def _features(
    table: AnswerTable, item: np.ndarray, answer: np.ndarray, paid_at: np.ndarray, now: np.ndarray
) -> pd.DataFrame:
    """Returns a code for each feature of each visited state, from the cells paid before it."""
    paid = (paid_at >= 0) & (paid_at < now)
    asked = np.unique(paid.sum(-1), axis=0, return_inverse=True)[1].ravel()
    features = pd.DataFrame({"asked": asked})
    if table.has_answers:
        heard = np.where(paid, answer, NO_ANSWER).reshape(len(item), -1)
        votes = add_up(heard, 1.0, max(int(heard.max()) + 1, 1))
        features["agreement"] = votes.max(-1) / np.maximum(votes.sum(-1), 1)
        if table.num_classes:
            leader = np.minimum(votes.argmax(-1), table.num_classes)
            features["answer"] = np.where(votes.any(-1), leader, NO_ANSWER)
    if table.confidence is not None:
        last = np.nansum(table.confidence[item] * (paid & (paid_at == now - 1)), (1, 2))
        place = pd.Series(last).groupby(asked).rank(pct=True)
        features["confidence"] = np.ceil(place * CONFIDENCE_BINS)
    return features
