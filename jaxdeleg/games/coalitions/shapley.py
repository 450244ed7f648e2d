"""Dividing a coalition's worth among its members: Shapley, Banzhaf and cheap proxies.

A coalition game is a table `values[2**players]` indexed by bitmask, with bit `i` set when player
`i` is in. `values[0]` is what nobody achieves, and need not be 0.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_shape, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.batching import in_chunks
from jaxdeleg.numerics.enumeration import subset_members
from jaxdeleg.numerics.precision import tie_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import all_finite, status_of

MAX_COALITIONS = 2**20
_LOW_BITS = 8
_COALITIONS_AT_ONCE = 1024

Members = Bool[Array, " players"]


class Credit(struct.PyTreeNode):
    """Each player's share."""

    credit: Float[Array, " players"]
    gap: Float[Array, ""]  # How far the shares' sum is from `value(all) - value(none)`.
    status: Int[Array, ""]  # `FAILED` if any value was not finite.


class SampledCredit(Credit):
    """Each player's estimated share, with its standard error."""

    standard_error: Float[Array, " players"]  # Over the random orders and keys.


def player_count(values: Float[Array, " coalitions"]) -> int:
    """Returns the number of players of a table, after checking its shape."""
    (size,) = check_shape("values", values, coalitions=None)
    players = size.bit_length() - 1
    if players < 1 or size != 2**players:
        raise InputError(f"values must have 2**players entries, one a coalition, not {size}.")
    _check_players(players)
    return players


def _check_players(players: int) -> None:
    instead = "Use sampled_shapley or proxy_credit."
    check_size(f"A table of {players} players", 2**players, "values", MAX_COALITIONS, instead)


def coalition_values(
    value: Callable[[Members], Array], players: int
) -> Float[Array, " coalitions"]:
    """Tabulates a characteristic function, a thousand coalitions at a time.

    Args:
        value: Maps a mask of the members to the coalition's value.
        players: The number of players.

    Returns:
        Every coalition's value, indexed by bitmask.
    """
    _check_players(players)

    def at(bitmask: Array) -> Array:
        return value(bitmask >> jnp.arange(players) & 1 == 1)

    return jax.lax.map(at, jnp.arange(2**players), batch_size=_COALITIONS_AT_ONCE)


@solver("values")
def shapley(values: Numbers) -> Credit:
    """Returns the exact Shapley values, which are linear in `values`.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.

    Returns:
        Each player's marginal contribution, averaged over all orders of joining.
    """
    players = player_count(values)
    # Up to a term that all players share, a coalition of s counts this much for each member.
    weights = [1 / (size * math.comb(players - 1, size)) for size in range(1, players)]
    totals = _member_totals(values, (0.0, *weights, 0.0))
    worth = values[-1] - values[0]
    return _as_credit(totals - totals.mean() + worth / players, worth)


@solver("values")
def banzhaf(values: Numbers) -> Credit:
    """Returns the exact Banzhaf values, which are linear in `values`.

    Args:
        values: [2**players], the value of each coalition, indexed by bitmask.

    Returns:
        Each player's marginal contribution, averaged over all coalitions of the others. The shares
        need not add up to the total, and `gap` says by how much they miss it.
    """
    players = player_count(values)
    totals = _member_totals(values - values.mean(), (2.0 ** (2 - players),) * (players + 1))
    return _as_credit(totals, values[-1] - values[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _member_totals(values: Array, by_size: tuple[float, ...]) -> Float[Array, " players"]:
    """Returns, for each player, the weighted sum over the coalitions that they are in."""
    totals = functools.partial(_sum_by_member, by_size=by_size)
    if len(values) <= 2**_LOW_BITS:
        return totals(values)
    return in_chunks(jax.vmap(totals), footprint=len(values))(values)


@_member_totals.defjvp
def _is_linear(by_size: tuple[float, ...], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _member_totals(primals[0], by_size), _sum_by_member(tangents[0], by_size)


def _sum_by_member(values: Array, by_size: tuple[float, ...]) -> Array:
    players = len(by_size) - 1
    weights = np.array(by_size, values.dtype)[np.bitwise_count(np.arange(len(values)))]
    if players <= _LOW_BITS:
        return matmul(values, subset_members(players) * weights[:, None])
    # Summing out each half of the bitmask reads the table twice, not once for each player.
    grid = (values * weights).reshape(-1, 2**_LOW_BITS)
    low = matmul(grid.sum(0), subset_members(_LOW_BITS).astype(values.dtype))
    high = matmul(grid.sum(1), subset_members(players - _LOW_BITS).astype(values.dtype))
    return jnp.concatenate([low, high])


def sampled_shapley(
    value: Callable[[Members, PRNGKeyArray], Array],
    players: int,
    key: PRNGKeyArray,
    *,
    draws: int = 256,
    antithetic: bool = True,
) -> SampledCredit:
    """Estimates Shapley values from random orders of joining.

    The shares add up to the estimated total for any number of draws. They are differentiable in
    whatever `value` closes over.

    Args:
        value: Maps a mask of the members and a key to the coalition's value. All coalitions of one
            draw get the same key.
        players: The number of players.
        key: Decides the orders and the keys for `value`.
        draws: The number of random orders, at least 2. Each costs `players + 1` evaluations, or
            twice that if antithetic.
        antithetic: Pairs each order with its reverse, which often lowers the variance.

    Returns:
        Each player's estimated Shapley value, with its standard error.
    """
    if players < 1 or draws < 2:
        raise InputError(f"Sampling needs 1 player and 2 draws or more, not {players} and {draws}.")

    def marginals(places: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        prefixes = places < jnp.arange(players + 1)[:, None]
        worths = _evaluate(lambda members: value(members, key), prefixes)
        return jnp.diff(worths)[places], worths[-1] - worths[0]

    def draw(key: PRNGKeyArray) -> tuple[Array, Array]:
        order_key, value_key = jax.random.split(key)
        places = jax.random.permutation(order_key, players)
        orders = jnp.stack([places, players - 1 - places][: 1 + antithetic])
        shares, worth = jax.vmap(marginals, (0, None))(orders, value_key)
        return shares.mean(0), worth.mean()

    at_once = max(1, _COALITIONS_AT_ONCE // (2 * players + 2))
    shares, worths = jax.lax.map(draw, jax.random.split(key, draws), batch_size=at_once)
    mean = _as_credit(shares.mean(0), worths.mean())
    variance = shares.var(0, ddof=1) / draws
    error = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
    return SampledCredit(mean.credit, mean.gap, mean.status, error)


def proxy_credit(
    value: Callable[[Members], Array] | Numbers, players: int | None = None, *, blend: float = 0.5
) -> Credit:
    """Returns cheap stand-ins for Shapley values, from `2 * players + 2` coalitions.

    Each proxy is rescaled to add up to `value(all) - value(none)`; one that adds up to 0 is shifted
    evenly instead. The gradient exists everywhere else.

    Args:
        value: A table of coalition values, or a function of a mask of the members.
        players: The number of players, which a function needs.
        blend: 0 credits what a player achieves alone, 1 what is lost without them.

    Returns:
        Each player's share.
    """
    none, alone, without, everyone = edge_values(value, players)
    worth = everyone - none

    def rescaled(raw: Array) -> Array:
        total = raw.sum()
        scalable = jnp.abs(total) > tie_tolerance(raw) * (jnp.abs(raw).sum() + jnp.abs(worth))
        stretched = raw * worth / jnp.where(scalable, total, 1)
        return jnp.where(scalable, stretched, raw + (worth - total) / len(raw))

    credit = (1 - blend) * rescaled(alone - none) + blend * rescaled(everyone - without)
    return _as_credit(credit, worth)


def edge_values(
    value: Callable[[Members], Array] | Numbers, players: int | None
) -> tuple[Array, ...]:
    """Returns the worth of nobody, of each player alone, of all but each player, and of all."""
    if not callable(value):
        return _table_edges(value)
    if players is None or players < 1:
        raise InputError("A value function needs players, the number of players.")
    few = np.eye(players + 1, players, k=-1, dtype=bool)
    worths = _evaluate(value, jnp.asarray(np.vstack([few, ~few])))
    return worths[0], worths[1 : players + 1], worths[players + 2 :], worths[players + 1]


@solver("values")
def _table_edges(values: Numbers) -> tuple[Array, ...]:
    singles = 1 << np.arange(player_count(values))
    return values[0], values[singles], values[len(values) - 1 - singles], values[-1]


def _evaluate(value: Callable[[Members], Array], coalitions: Bool[Array, "n players"]) -> Array:
    worths = jax.vmap(value)(coalitions)
    if worths.ndim != 1:
        raise InputError(f"value must return one number, not shape {list(worths.shape[1:])}.")
    return worths.astype(jnp.result_type(float, worths))


def _as_credit(credit: Array, worth: Array) -> Credit:
    gap = jnp.abs(credit.sum() - worth)
    return Credit(credit, gap, status_of(all_finite(gap)))
