"""Shapley values of the features that a policy observes (SVERL), over discrete states.

`observations` are the visited states' features, `visits` how often each occurs, and `policy` the
chance of each action there. Knowing only some features means averaging over the states that agree
on them. Behaviour, prediction and performance are different questions.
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
    """Returns each feature's part in the chance of each action."""
    return _shapley(shares(_knowing(observations, visits, policy) * legal))


def explain_prediction(
    observations: Observations, visits: ByState, value: ByState
) -> Float[np.ndarray, "state feature"]:
    """Returns each feature's part in the estimate of a state's value."""
    return _shapley(_knowing(observations, visits, value[:, None])[..., 0])


def explain_performance(
    observations: Observations,
    visits: ByState,
    policy: ByAction,
    action_values: ByAction,
    legal: Legal = True,
) -> Float[np.ndarray, "state feature"]:
    """Returns each feature's part in the return from a state, if it is hidden only there.

    Args:
        action_values: The return of each action when the full policy takes over after it. This is
            exact if no state can recur in an episode.
    """
    partial = shares(_knowing(observations, visits, policy) * legal)
    return _shapley((partial * action_values).sum(-1))


def explain_return(
    observations: Observations,
    visits: ByState,
    policy: ByAction,
    returns: Callable[[ByAction], np.ndarray | float],
    legal: Legal = True,
) -> Float[np.ndarray, "*state feature"]:
    """Returns each feature's part in the return, if it is hidden in every state.

    Args:
        returns: The expected return of a policy, overall or from each state.
    """
    partial = shares(_knowing(observations, visits, policy) * legal)
    return _shapley(np.array([returns(each) for each in partial]))


def _knowing(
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
