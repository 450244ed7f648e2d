"""Splits that no group would rather leave: the core, the least core and the semicore.

Games are tables as in `shapley`, measured from `values[0]`. With `kind="gain"` a coalition wants
at least its value; with `kind="cost"` it wants to pay at most its cost.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.games.coalitions.shapley import Members, edge_values, player_count
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.enumeration import subset_members
from jaxdeleg.numerics.lp import linear_program
from jaxdeleg.numerics.precision import binary_scale, gap_tolerance, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import Status, all_finite, status_of

MAX_COALITIONS = 2**13


class Split(struct.PyTreeNode):
    """A share for each player, and how stable it is."""

    shares: Float[Array, " players"]
    excess: Float[Array, ""]  # The most that a proper coalition gains by leaving; stable if <= 0.
    subsidy: Float[Array, ""]  # What an outsider adds. It is 0 except in `cost_of_stability`.
    gap: Float[Array, ""]  # The largest violation of what the solver promises.
    status: Int[Array, ""]


@solver("values", "shares", static=("kind",))
def coalition_excess(
    values: Numbers, shares: Numbers, *, kind: str = "gain"
) -> Float[Array, " coalitions"]:
    """Returns each coalition's excess: what it would gain by leaving a split.

    A split of the total is in the core when no excess is above 0. It is linear in both arguments.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.
        shares: [players], the split.
        kind: "gain" if coalitions share a value, or "cost" if they share a cost.

    Returns:
        The excess of each coalition. Its `argmax` is the most dissatisfied coalition.
    """
    check_shape("shares", shares, players=player_count(values))
    received = jnp.zeros(1, shares.dtype)
    for share in shares:
        received = jnp.concatenate([received, received + share])
    return _sign(kind) * (values - values[0] - received)


@solver("values", static=("kind", "semi"))
def least_core(values: Numbers, *, kind: str = "gain", semi: bool = False) -> Split:
    """Returns a split in the least core: one whose largest excess is smallest.

    If there are several, one vertex is returned. Gradients hold the binding coalitions fixed.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.
        kind: "gain" if coalitions share a value, or "cost" if they share a cost.
        semi: Count only the coalitions of one player and of all but one.

    Returns:
        The shares and their largest `excess`, which is unique.
    """
    members, claims, total = _claims(values, kind, semi)
    players = members.shape[1]
    # Shares are an even split plus a move that adds up to 0, and the excess can only fall from
    # that of the even split. So x = 0 is feasible, with no equality and no large offset.
    even = total / players
    excesses = claims - even * members.sum(1).astype(claims.dtype)
    centred = (members - members.mean(1, keepdims=True)).astype(claims.dtype)
    matrix = np.column_stack([-centred, np.ones(len(members), claims.dtype)])
    cost = np.append(np.zeros(players, claims.dtype), -np.ones(1, claims.dtype) * (players > 1))
    start = jax.lax.stop_gradient(excesses.max() + jnp.ptp(excesses))
    best = linear_program(cost, matrix, start - excesses)

    shares = even + best.x[:-1] - best.x[:-1].mean()
    excess = (claims - matmul(members.astype(claims.dtype), shares)).max()
    gap = jnp.maximum(excess - (start - best.x[-1]), jnp.abs(shares.sum() - total))
    return _split(_sign(kind) * shares, excess, 0 * total, gap, best.status, values)


@solver("values", static=("kind",))
def core(values: Numbers, *, kind: str = "gain") -> Split:
    """Returns a split in the core, which no coalition would leave.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.
        kind: "gain" if coalitions share a value, or "cost" if they share a cost.

    Returns:
        The split of `least_core`. The status is `INFEASIBLE` if the core is empty.
    """
    best = least_core(values, kind=kind)
    tolerance = 4 * tie_tolerance(values) * jnp.ptp(values)
    empty = (best.status == Status.SOLVED) & (best.excess > tolerance)
    status = jnp.where(empty, Status.INFEASIBLE.value, best.status)
    return best.replace(gap=jnp.maximum(best.gap, best.excess), status=status)


def semicore(
    value: Callable[[Members], Array] | Numbers, players: int | None = None, *, kind: str = "gain"
) -> Split:
    """Returns a split that no single player, and no group of all but one, would leave.

    It evaluates only those coalitions, so there may be any number of players. Each share lies the
    same fraction of the way from the player's own value to their marginal value.

    Args:
        value: A table of coalition values, or a function of a mask of the members.
        players: The number of players, which a function needs.
        kind: "gain" if coalitions share a value, or "cost" if they share a cost.

    Returns:
        The split. The status is `INFEASIBLE` if the semicore is empty.
    """
    none, alone, without, everyone = edge_values(value, players)
    sign = _sign(kind)
    least, most = sign * (alone - none), sign * (everyone - without)
    total = sign * (everyone - none)
    room = jnp.sum(most - least)
    fraction = (total - least.sum()) / positive_or_one(room)
    shares = least + jnp.where(room > 0, fraction * (most - least), fraction / len(least))
    excess = jnp.maximum(least - shares, shares - most).max()
    gap = jnp.maximum(excess, jnp.abs(shares.sum() - total))
    tolerance = 4 * tie_tolerance(gap) * (jnp.abs(least).sum() + jnp.abs(total))
    status = status_of(gap <= tolerance, all_finite(gap))
    return Split(sign * shares, excess, 0 * total, gap, status)


@solver("values", static=("kind", "semi"))
def cost_of_stability(values: Numbers, *, kind: str = "gain", semi: bool = False) -> Split:
    """Returns the least subsidy that makes some split stable.

    Ties and gradients are as in `least_core`.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.
        kind: "gain" if coalitions share a value, or "cost" if they share a cost.
        semi: Count only the coalitions of one player and of all but one.

    Returns:
        The `subsidy`, which is unique and is 0 if the core is not empty, and a split that includes
        it.
    """
    members, claims, total = _claims(values, kind, semi)
    # Each share is the player's own worth plus something that is at least 0.
    least = _sign(kind) * (values[1 << np.arange(members.shape[1])] - values[0])
    groups = np.vstack([members, np.ones_like(members[0])]).astype(claims.dtype)
    wanted = jnp.append(claims, total)
    best = linear_program(jnp.ones_like(least), -groups, matmul(groups, least) - wanted)
    shares = least + best.x
    excesses = wanted - matmul(groups, shares)
    subsidy, gap = jnp.maximum(-excesses[-1], 0), jnp.maximum(excesses.max(), 0)
    return _split(_sign(kind) * shares, excesses[:-1].max(), subsidy, gap, best.status, values)


def _sign(kind: str) -> int:
    check_choice("kind", kind, "gain", "cost")
    return 1 if kind == "gain" else -1


def _claims(values: Array, kind: str, semi: bool) -> tuple[np.ndarray, Array, Array]:
    """Returns the coalitions that can leave, what each can get, and the total, all as gains."""
    players = player_count(values)
    if semi or players == 1:
        members = np.vstack([np.eye(players, dtype=bool), ~np.eye(players, dtype=bool)])
    else:
        what, instead = f"The core of {players} players", "Use semi=True or semicore."
        check_size(what, len(values), "coalitions", MAX_COALITIONS, instead)
        members = subset_members(players)[1:-1]
    gains = _sign(kind) * (values - values[0])
    return members, gains[members @ (1 << np.arange(players))], gains[-1]


def _split(
    shares: Array, excess: Array, subsidy: Array, gap: Array, status: Array, values: Array
) -> Split:
    within = gap <= 2 * gap_tolerance(gap) * binary_scale(jnp.ptp(values))
    return Split(shares, excess, subsidy, gap, status_of((status == Status.SOLVED) & within))
