"""Repeated games between strategies with finite memory, as exact Markov chains."""

import math
from collections.abc import Sequence
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_size
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import (
    Payoffs,
    action_counts,
    joint_chances,
    payoffs_under,
)
from jaxdeleg.numerics.precision import gap_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, select, solver
from jaxdeleg.numerics.status import Status, all_finite, are_chances, status_of

MAX_HISTORIES = 1024


class MemoryStrategy(struct.PyTreeNode):
    """A player's mix as a function of the last few rounds.

    Profiles are numbered in row-major order of everyone's actions: in a 2x2 game (0, 0), (0, 1),
    (1, 0), (1, 1), the same for both players. Rounds before the first count as profile 0.
    """

    opening: Float[Array, " actions"]  # The mix in the first round.
    replies: Float[Array, "*profiles actions"]  # One axis per remembered round, oldest first.


class RepeatedPlay(struct.PyTreeNode):
    """Averages over rounds, with round t weighted by `discount**t`."""

    payoffs: Float[Array, " players"]
    frequencies: Float[Array, "*actions"]  # How often each profile is played.
    gap: Float[Array, ""]  # How far the averages are from balancing the flow between histories.
    status: Int[Array, ""]


def memory_strategy(opening: Numbers, replies: Numbers) -> MemoryStrategy:
    """Builds a finite-memory strategy, such as tit-for-tat, for `repeated_play`.

    Args:
        opening: [actions], the mixed strategy in the first round.
        replies: [profiles, ..., actions], the mixed strategy after each history. There is one axis
            for each remembered round, oldest first.

    Returns:
        A `MemoryStrategy`.
    """
    return MemoryStrategy(*(jnp.asarray(part) * 1.0 for part in (opening, replies)))


@solver("payoffs", static=("rounds",))
def repeated_play(
    payoffs: Numbers,
    strategies: Sequence[MemoryStrategy],
    *,
    discount: float = 1.0,
    rounds: int | None = None,
) -> RepeatedPlay:
    """Returns the exact average payoff per round, without sampling.

    The result is smooth in payoffs, strategies and discount. The exception is an unending,
    undiscounted game whose long run depends on its start: there the least noise changes the
    average, and gradients in the strategies are finite but vast.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        strategies: One per player. Their memories may differ in length.
        discount: From 0 to 1. At 1 the result is the plain average, even of a cycle.
        rounds: How many are played. Default: no end.

    Returns:
        The average payoffs, and how often each profile is played.
    """
    counts = action_counts(payoffs)
    if rounds is not None and rounds < 1:
        raise InputError(f"rounds must be at least 1, not {rounds}.")
    start, moves, valid = _chain(counts, strategies, payoffs.dtype)
    weight = jnp.asarray(discount, payoffs.dtype)
    # After 2**40 rounds, nothing that float32 can resolve is left of the start.
    unending = 2 ** (60 if payoffs.dtype == jnp.float64 else 40)
    average, total, beyond = _weighted_average(start, moves, weight, rounds or unending)

    flow = weight * matmul(average, moves) + (start - beyond) / total
    gap = jnp.abs(flow - average).sum()
    frequencies = average.reshape(-1, math.prod(counts)).sum(0)
    expected = payoffs_under(payoffs, frequencies)
    valid &= all_finite(expected) & (weight >= 0) & (weight <= 1)
    status = status_of(valid & (gap <= gap_tolerance(gap)))
    return RepeatedPlay(expected, frequencies.reshape(counts), gap, status)


@solver("payoffs", static=("rounds",))
def repeated_game(
    payoffs: Numbers,
    choices: Sequence[Sequence[MemoryStrategy]],
    *,
    discount: float = 1.0,
    rounds: int | None = None,
) -> Payoffs:
    """Builds the normal-form game in which each player picks a strategy for the repeated game.

    Args:
        payoffs: The stage game, [players, actions of player 0, actions of player 1, ...].
        choices: A list of strategies for each player.
        discount: From 0 to 1, as in `repeated_play`.
        rounds: How many are played. By default the game never ends.

    Returns:
        Payoffs for any solver. A cell is NaN if its `repeated_play` failed, which solvers then
        report as `FAILED`.
    """
    profiles = math.prod(action_counts(payoffs))
    if not all(choices):
        raise InputError("choices must hold at least one strategy for each player.")

    def stacked(own: Sequence[MemoryStrategy]) -> MemoryStrategy:
        memory = max(strategy.replies.ndim - 1 for strategy in own)
        replies = [_with_memory(strategy.replies, memory, profiles) for strategy in own]
        return MemoryStrategy(jnp.stack([strategy.opening for strategy in own]), jnp.stack(replies))

    pools = [stacked(own) for own in choices]

    def play(picks: Array) -> Array:
        picked = [jax.tree.map(itemgetter(picks[i]), pool) for i, pool in enumerate(pools)]
        result = repeated_play(payoffs, picked, discount=discount, rounds=rounds)
        return jnp.where(result.status == Status.SOLVED, result.payoffs, jnp.nan)

    sizes = [len(own) for own in choices]
    return jax.vmap(play, 1, 1)(jnp.indices(sizes).reshape(len(sizes), -1)).reshape(-1, *sizes)


def _with_memory(replies: Array, memory: int, profiles: int) -> Array:
    """Returns a table of replies that also sees, and ignores, older rounds."""
    if replies.ndim < 1 or set(replies.shape[:-1]) - {profiles}:
        raise InputError(
            f"replies must have shape [{profiles}, ..., actions], not {list(replies.shape)}."
        )
    what = f"A memory of {memory} rounds of {profiles} profiles"
    check_size(what, profiles**memory, "histories", MAX_HISTORIES, "Remember fewer rounds.")
    return jnp.broadcast_to(replies, (profiles,) * memory + replies.shape[-1:])


def _chain(
    counts: tuple[int, ...], strategies: Sequence[MemoryStrategy], dtype: jnp.dtype
) -> tuple[Array, Array, Array]:
    """Returns the first history's distribution, the transitions, and whether all are valid."""
    openings = [strategy.opening.astype(dtype) for strategy in strategies]
    replies = [strategy.replies.astype(dtype) for strategy in strategies]
    shapes = [(mix.shape, table.shape[-1:]) for mix, table in zip(openings, replies, strict=True)]
    if shapes != [((count,), (count,)) for count in counts]:
        raise InputError(
            f"strategies must hold one strategy a player, over {list(counts)} actions."
        )
    profiles, memory = math.prod(counts), max(1, *(table.ndim - 1 for table in replies))
    histories, prefixes = profiles**memory, profiles ** (memory - 1)
    replies = [_with_memory(table, memory, profiles).reshape(histories, -1) for table in replies]
    # A history is followed by those that begin with all but its oldest round.
    follows = np.arange(histories)[:, None] % prefixes == np.arange(prefixes)
    moves = jnp.where(follows[..., None], joint_chances(replies)[:, None], 0)
    start = jnp.pad(joint_chances(openings), (0, histories - profiles))
    valid = [are_chances(mix) for mix in openings + replies]
    return start, moves.reshape(histories, histories), jnp.stack(valid).all()


def _weighted_average(
    start: Array, moves: Array, discount: Array, rounds: int
) -> tuple[Array, Array, Array]:
    """Averages the chain over its rounds by repeated doubling, one step a binary digit.

    Returns the average, the total weight, and the weighted chances just after the last round.
    """

    def extend(state: tuple, odd: Array) -> tuple[tuple, None]:
        visits, power, weight = state
        visits += weight * matmul(visits, power)
        power, weight = matmul(power, power), weight**2
        one_more = (visits + weight * matmul(start, power), matmul(power, moves), weight * discount)
        visits, power, weight = select(odd, one_more, (visits, power, weight))
        # Squaring would double the rounding error of each row's sum at every step.
        return (visits, power / power.sum(1, keepdims=True), weight), None

    digits = jnp.array([digit == "1" for digit in f"{rounds:b}"[1:]], bool)
    (visits, power, weight), _ = jax.lax.scan(extend, (start, moves, discount), digits)
    return visits / visits.sum(), visits.sum(), weight * matmul(start, power)
