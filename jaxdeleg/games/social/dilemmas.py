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
    """Returns the payoffs of "prisoners", "trust", "public-goods" or "traveller".

    Trust is played simultaneously. In public goods, three players each keep 1 or put it in a pot
    that grows by half. The traveller's actions claim 5, 4, 3 and 2.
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
    """Returns the least discount at which each player keeps to grim trigger in an unending game.

    At 1 or more, no discount does. All are NaN if everyone defecting is no equilibrium of the
    stage game, as the threat is then empty.
    """
    players = len(action_counts(payoffs))
    values, gains = (each.reshape(players, -1) for each in (payoffs, regrets(payoffs)))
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
        scripts: Of "cooperate" and "defect", which always do; "grim", which cooperates until
            anyone has not; and "tit-for-tat", which cooperates if all others just did.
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
    """Returns the game with one more action, the last, which lets a mediator play instead.

    Args:
        plan: [players], the action played for those who delegate when 1, 2, ... of them do.
            Payoffs are NaN where that is no action.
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
    """Returns the game in which the others, in equal parts, pay a player `transfers[action]`."""
    _, actions = common_actions(payoffs)
    check_shape("transfers", transfers, actions=actions)
    received = transfers[jnp.indices(payoffs.shape[1:])]
    return payoffs + received - _others_mean(received)


@solver("payoffs")
def with_punishment(
    payoffs: Numbers, *, fine: float, chance: float = 1.0, cost: float = 0.0, reward: float = 0.0
) -> Payoffs:
    """Returns the expected payoffs when a player who does not cooperate is fined with a chance.

    Args:
        cost: What a punishment costs the other players together. 0 if outsiders punish.
        reward: What they get back for it.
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
