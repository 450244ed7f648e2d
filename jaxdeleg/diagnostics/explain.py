"""Shapley values of the features that a policy observes, over discrete states.

This is SVERL, from "Explaining Reinforcement Learning with Shapley Values". To know only some
features is to average over the states that agree on them.
"""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdeleg import games
from jaxdeleg.checks import check_size
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import ratio, shares
from jaxdeleg.numerics.enumeration import subset_members

MAX_ENTRIES = 50_000_000

Observations = Shaped[np.ndarray, "state feature"]
ByState = Float[np.ndarray, " state"]
ByAction = Float[np.ndarray, "state action"]
Legal = Bool[np.ndarray, "state action"] | bool


def explain_behaviour(
    observations: Observations, visits: ByState, policy: ByAction, legal: Legal = True
) -> Float[np.ndarray, "state action feature"]:
    """Explains what a policy does.

    Args:
        observations: The features of each visited state.
        visits: How often each state occurs.
        policy: The probability of each action in each state.
        legal: Marks the legal actions of each state.

    Returns:
        Each feature's Shapley value for the probability of each action in each state.
    """
    return _shapley(shares(_conditional_means(observations, visits, policy) * legal))


def explain_prediction(
    observations: Observations, visits: ByState, value: ByState
) -> Float[np.ndarray, "state feature"]:
    """Explains a value estimate.

    Args:
        observations: The features of each visited state.
        visits: How often each state occurs.
        value: The estimate for each state.

    Returns:
        Each feature's Shapley value for the estimate in each state.
    """
    return _shapley(_conditional_means(observations, visits, value[:, None])[..., 0])


def explain_performance(
    observations: Observations,
    visits: ByState,
    policy: ByAction,
    action_values: ByAction,
    legal: Legal = True,
) -> Float[np.ndarray, "state feature"]:
    """Explains a policy's return from each state, with features hidden in that state alone.

    Args:
        observations: The features of each visited state.
        visits: How often each state occurs.
        policy: The probability of each action in each state.
        action_values: The return of each action when the full policy takes over after it. This is
            exact if no state can recur in an episode.
        legal: Marks the legal actions of each state.

    Returns:
        Each feature's Shapley value for the return from each state.
    """
    partial = shares(_conditional_means(observations, visits, policy) * legal)
    return _shapley((partial * action_values).sum(-1))


def explain_return(
    observations: Observations,
    visits: ByState,
    policy: ByAction,
    returns: Callable[[ByAction], np.ndarray | float],
    legal: Legal = True,
) -> Float[np.ndarray, "*state feature"]:
    """Explains a policy's return, with features hidden in every state.

    Args:
        observations: The features of each visited state.
        visits: How often each state occurs.
        policy: The probability of each action in each state.
        returns: Maps a policy to its expected return, overall or from each state.
        legal: Marks the legal actions of each state.

    Returns:
        Each feature's Shapley value for that return.
    """
    partial = shares(_conditional_means(observations, visits, policy) * legal)
    return _shapley(np.array([returns(masked_policy) for masked_policy in partial]))


def _conditional_means(
    observations: Observations, visits: ByState, values: ByAction
) -> Float[np.ndarray, "coalition state action"]:
    """Returns the mean of the values over the states that agree on each coalition's features."""
    if observations.ndim != 2 or not len(observations) == len(visits) == len(values):
        raise InputError(
            "observations [state, feature], visits and values must list the same states"
        )
    features = observations.shape[1]
    size = 2**features * values.size
    check_size("Explaining a policy", size, "values", MAX_ENTRIES, "Group some features.")

    def mean(known: np.ndarray) -> np.ndarray:
        group = np.unique(np.where(known, observations, 0), axis=0, return_inverse=True)[1].ravel()
        totals = np.zeros((group.max() + 1, values.shape[1]))
        np.add.at(totals, group, visits[:, None] * values)
        return ratio(totals, np.bincount(group, visits)[:, None])[group]

    return np.stack([mean(known) for known in subset_members(features)])


def _shapley(values: Float[np.ndarray, "coalition *game"]) -> Float[np.ndarray, "*game feature"]:
    credit = jax.vmap(games.shapley, 1)(values.reshape(len(values), -1)).credit
    return np.asarray(credit, float).reshape(*values.shape[1:], -1)
