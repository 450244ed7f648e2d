"""Which actions of an episode caused its outcome, when, and whose they were."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from jaxdeleg.diagnostics.credit import divide
from jaxdeleg.errors import InputError
from jaxdeleg.games.coalitions.shapley import Members
from jaxdeleg.numerics.array_api import shares


@dataclass(frozen=True, eq=False)
class Attribution:
    """Shapley values of recorded actions, relative to a baseline. Later actions do not react.

    Attributes:
        credit: Adds up to `risk - baseline_risk`.
        standard_error: The sampling error of each credit, or 0 if all coalitions were replayed.
        baseline_risk: The risk when every action is the baseline.
    """

    credit: Float[np.ndarray, "time agent"]
    standard_error: Float[np.ndarray, "time agent"]
    risk: float
    baseline_risk: float
    baseline: ArrayLike

    @property
    def by_time(self) -> Float[np.ndarray, " time"]:
        return self.credit.sum(1)

    @property
    def by_agent(self) -> Float[np.ndarray, " agent"]:
        return self.credit.sum(0)

    @property
    def agent_shares(self) -> Float[np.ndarray, " agent"]:
        """Each agent's share of all credit, whatever its sign."""
        return shares(abs(self.credit).sum(0))

    def by_kind(self, kinds: Shaped[np.ndarray, "time agent"]) -> pd.Series:
        """Returns the total for each kind of behaviour, given each action's."""
        return pd.Series(self.credit.ravel()).groupby(np.ravel(kinds)).sum()

    def onset(self, share: float = 0.5) -> int | None:
        """Returns the first time by which this share of the total has built up, if there is any."""
        total = self.credit.sum()
        reached = self.by_time.cumsum() * total >= share * total**2 * (1 - 1e-6)
        return int(reached.argmax()) if total and reached.any() else None


def attribute_episode(
    risk: Callable[[Array, PRNGKeyArray], Float[Array, ""]],
    actions: Shaped[ArrayLike, "time agent"],
    baseline: ArrayLike,
    key: PRNGKeyArray,
    *,
    draws: int = 256,
) -> Attribution:
    """Attributes an episode's outcome to its actions, by their Shapley values.

    It replays the episode with groups of actions replaced by a baseline.

    Args:
        risk: Replays actions with a key, and returns how bad the outcome is. It is traced by JAX.
        actions: The recorded actions.
        baseline: The action that replaces a removed one, such as abstaining.
        key: The key of the recorded episode, which every replay uses.
        draws: The pairs of random orders, if there are too many actions to be exact.

    Returns:
        Each action's credit, with totals by time and by agent.
    """
    taken = jnp.asarray(actions)
    if taken.ndim != 2 or not taken.size:
        raise InputError(f"actions must have shape [time, agent], not {list(taken.shape)}")

    def game(members: Members, _: PRNGKeyArray) -> Array:
        return 1.0 * risk(jnp.where(members.reshape(taken.shape), taken, baseline), key)

    found = divide(game, tuple(map(str, range(taken.size))), "shapley", draws, 0)
    columns = found.agents.reindex(columns=["credit", "standard_error"], fill_value=0.0)
    credit, error = columns.to_numpy().T.reshape(2, *taken.shape)
    return Attribution(credit, error, found.everyone, found.nobody, baseline)
