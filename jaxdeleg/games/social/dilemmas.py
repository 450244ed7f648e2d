"""Social dilemmas, and the changes to a game that can make cooperating pay.

Throughout, a player's first action cooperates and its last defects.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import Payoffs, action_counts, regrets
from jaxdeleg.games.equilibria.repeated import MemoryStrategy, repeated_game
from jaxdeleg.games.equilibria.sequential import MAX_PAYOFFS, public_goods_game
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.solving import Numbers, solver

SCRIPTS = ("cooperate", "grim", "tit-for-tat", "defect")
MAX_TRANSITIONS = 2**22


def dilemma(name: str) -> Float[np.ndarray, "players *actions"]:
    """Returns one of four standard social dilemmas.

    Trust is played simultaneously. In public goods, three players each keep 1 or put it in a pot
    that grows by half. The traveller's actions claim 5, 4, 3 and 2.

    Args:
        name: "prisoners", "trust", "public-goods" or "traveller".

    Returns:
        The payoffs, [players, actions of player 0, actions of player 1, ...].
    """
    check_choice("name", name, "prisoners", "trust", "public-goods", "traveller")
    if name == "prisoners":
        return np.array([[[2.0, 0], [3, 1]], [[2, 3], [0, 1]]])
    if name == "trust":
        return np.array([[[10.0, 0], [6, 4]], [[10, 20], [2, 4]]])
    if name == "public-goods":
        return np.asarray(public_goods_game(3, [1, 0], multiplier=1.5), float) + 1
    claims = 5.0 - np.indices((4, 4))
    return claims.min(0) + 2 * np.sign(claims[::-1] - claims)


@solver("payoffs")
def grim_threshold(payoffs: Numbers) -> Float[Array, " players"]:
    """Returns the least discount at which grim trigger sustains cooperation in an infinite game.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].

    Returns:
        A threshold for each player. If it is 1 or more, no discount suffices. All are NaN if mutual
        defection is not an equilibrium of the stage game, because the threat is then not credible.
    """
    players = len(action_counts(payoffs))
    values, gains = (tensor.reshape(players, -1) for tensor in (payoffs, regrets(payoffs)))
    temptation = gains[:, 0]
    at_stake = values[:, 0] + temptation - values[:, -1]
    least = jnp.where(at_stake > 0, temptation / positive_or_one(at_stake), jnp.inf)
    return jnp.where(gains[:, -1].any(), jnp.nan, jnp.where(temptation > 0, least, 0))


@solver("payoffs", static=("scripts", "rounds"))
def with_repetition(
    payoffs: Numbers,
    scripts: tuple[str, ...] = SCRIPTS,
    *,
    discount: float = 0.8,
    rounds: int | None = 15,
) -> Payoffs:
    """Returns `repeated_game` among scripted strategies, none of which knows the last round.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        scripts: Any of "cooperate" and "defect", which always do so; "grim", which cooperates until
            anyone has defected; and "tit-for-tat", which cooperates if all others just did.
        discount: From 0 to 1. Round t has the weight `discount**t`.
        rounds: How many are played, or None for no end.

    Returns:
        The payoffs of the game in which each player picks a script.
    """
    counts = action_counts(payoffs)
    size = len(scripts) ** len(counts) * payoffs[0].size ** 2
    check_size("Repeating this game", size, "transitions", MAX_TRANSITIONS, "Use fewer players.")
    choices = [[_script(name, own, counts) for name in scripts] for own in range(len(counts))]
    return repeated_game(payoffs, choices, discount=discount, rounds=rounds)


def _script(name: str, player: int, counts: Sequence[int]) -> MemoryStrategy:
    check_choice("a script", name, *SCRIPTS)
    strayed = np.indices(counts).reshape(len(counts), -1) > 0
    defects = {
        "cooperate": np.zeros(strayed.shape[1], bool),
        "grim": strayed.any(0),
        "tit-for-tat": np.delete(strayed, player, 0).any(0),
        "defect": np.ones(strayed.shape[1], bool),
    }[name]
    replies = jnp.asarray(np.eye(counts[player])[np.where(defects, -1, 0)])
    return MemoryStrategy(replies[0], replies)


@solver("payoffs", "plan")
def with_mediator(payoffs: Numbers, plan: Numbers) -> Payoffs:
    """Adds a last action to a game, which delegates the player's move to a mediator.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        plan: [players], the action played for those who delegate when 1, 2, ... of them do. Payoffs
            are NaN where the plan is out of range.

    Returns:
        The payoffs of the larger game.
    """
    players, actions = common_actions(payoffs)
    check_shape("plan", plan, players=players)
    size = players * (actions + 1) ** players
    check_size("A mediated game", size, "payoffs", MAX_PAYOFFS, "Use fewer players.")
    chosen = jnp.indices((actions + 1,) * players)
    delegates = chosen == actions
    played = jnp.where(delegates, plan[delegates.sum(0) - 1], chosen)
    valid = ((played >= 0) & (played < actions) & (played % 1 == 0)).all(0)
    return jnp.where(valid, payoffs[:, *played.astype(int)], jnp.nan)


@solver("payoffs", "transfers")
def with_contract(payoffs: Numbers, transfers: Numbers) -> Payoffs:
    """Adds side payments to a game.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        transfers: [actions], what the other players, in equal parts, pay a player for each action.

    Returns:
        The payoffs after the transfers.
    """
    _, actions = common_actions(payoffs)
    check_shape("transfers", transfers, actions=actions)
    received = transfers[jnp.indices(payoffs.shape[1:])]
    return payoffs + received - _others_mean(received)


@solver("payoffs")
def with_punishment(
    payoffs: Numbers, *, fine: float, chance: float = 1.0, cost: float = 0.0, reward: float = 0.0
) -> Payoffs:
    """Adds a fine for every player who does not cooperate.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        fine: What a punished player loses.
        chance: The probability of being punished.
        cost: What a punishment costs the other players together. 0 if outsiders punish.
        reward: What they get back for it.

    Returns:
        The expected payoffs after fines.
    """
    punished = chance * (jnp.indices(action_counts(payoffs)) > 0).astype(payoffs.dtype)
    return payoffs - fine * punished + (reward - cost) * _others_mean(punished)


def common_actions(payoffs: Payoffs) -> tuple[int, int]:
    """Returns the number of players, and that of the actions which each must have."""
    counts = action_counts(payoffs)
    if len(counts) < 2 or len(set(counts)) > 1:
        raise InputError(
            f"payoffs must give 2 or more players equally many actions, not {list(counts)}."
        )
    return len(counts), counts[0]


def _others_mean(amounts: Payoffs) -> Payoffs:
    return (amounts.sum(0) - amounts) / max(len(amounts) - 1, 1)
