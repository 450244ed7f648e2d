"""Correlated and coarse correlated equilibria, and the JPSRO loop that grows their support."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.checks import check_choice
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import (
    Payoffs,
    action_counts,
    advice_pairs,
    deviation_count,
    deviation_gains,
    joint_chances,
    payoffs_under,
    spreads,
)
from jaxdeleg.numerics.lp import check_program_size, linear_program
from jaxdeleg.numerics.precision import gap_tolerance, normalised
from jaxdeleg.numerics.qp import quadratic_program
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import Status, status_of

Pool = tuple[Bool[Array, " _actions"], ...]  # For each player, the actions that may be advised.


class Correlated(struct.PyTreeNode):
    """A distribution over profiles, from which each player is told their own action."""

    joint: Float[Array, "*actions"]
    payoffs: Float[Array, " players"]
    pool: Pool  # All actions, except after `jpsro`.
    gap: Float[Array, ""]  # The largest gain from one deviation, in the whole game.
    status: Int[Array, ""]


@solver("payoffs", "weights", static=("coarse", "select"))
def correlated_equilibrium(
    payoffs: Numbers,
    *,
    coarse: bool = False,
    select: str = "welfare",
    weights: Numbers | None = None,
    epsilon: float = 0.0,
    max_pivots: int | None = None,
) -> Correlated:
    """Returns the best correlated equilibrium or coarse correlated equilibrium.

    If several have the best welfare, one vertex is returned. The max-Gini equilibrium of Marris et
    al. is unique. Gradients are true derivatives wherever the set of binding deviations does not
    change.

    Args:
        payoffs: [players, actions of player 0, actions of player 1, ...].
        coarse: Players must commit to the advice before they hear it.
        select: "welfare" for the largest total payoff, "gini" for the most even distribution.
        weights: One per profile. Their expectation is maximised in place of the total payoff.
        epsilon: The gain allowed to each deviation. Below 0 there may be no solution.
        max_pivots: The most steps of the solver.

    Returns:
        The `joint` distribution and its payoffs. Unless it is solved, `joint` is all zero.
    """
    pool = tuple(jnp.ones(count, bool) for count in _check(payoffs, coarse, select, weights))
    return _solve_within(pool, payoffs, coarse, select, weights, epsilon, max_pivots)


@solver("payoffs", "weights", static=("coarse", "select"))
def jpsro(
    payoffs: Numbers,
    *,
    coarse: bool = True,
    select: str = "gini",
    weights: Numbers | None = None,
    epsilon: float = 0.0,
    max_rounds: int | None = None,
) -> Correlated:
    """Returns a correlated equilibrium on a small pool of actions, by a JPSRO-style loop.

    Every pool starts as action 0. Each round solves the game within the pools and adds each
    profitable best response, the lowest of tied ones, until none is left. The loop of Marris et
    al., "Multi-Agent Training beyond Zero-Sum with Correlated Equilibrium Meta-Solvers", trains its
    best responses; here they are found in `payoffs`. Gradients hold the final pools fixed.

    Args:
        payoffs: [players, actions of player 0, actions of player 1, ...].
        coarse: Players must commit to the advice before they hear it.
        select: "welfare" or "gini", as in `correlated_equilibrium`.
        weights: One per profile, to maximise in place of the total payoff.
        epsilon: The gain allowed to each deviation.
        max_rounds: The most rounds. By default, the total number of actions.

    Returns:
        The `joint` distribution, the final `pool`, and the gap in the whole game.
    """
    counts = _check(payoffs, coarse, select, weights)
    limit = sum(counts) if max_rounds is None else max_rounds
    fixed, fixed_weights, fixed_epsilon = jax.lax.stop_gradient((payoffs, weights, epsilon))

    def grow(state: tuple[Pool, Array, Array]) -> tuple[Pool, Array, Array]:
        pool, _, rounds = state
        joint = _solve_within(pool, fixed, coarse, select, fixed_weights, fixed_epsilon, None).joint
        wider = tuple(
            own | _best_responses(fixed, joint, player, coarse, fixed_epsilon)
            for player, own in enumerate(pool)
        )
        return wider, jnp.any(jnp.concatenate(wider) != jnp.concatenate(pool)), rounds + 1

    start = (tuple(jnp.arange(count) == 0 for count in counts), jnp.bool_(True), jnp.int32(0))
    pool, *_ = jax.lax.while_loop(lambda state: state[1] & (state[2] < limit), grow, start)
    found = _solve_within(pool, payoffs, coarse, select, weights, epsilon, None)
    # That a pool holds no solution proves nothing about the whole game.
    return found.replace(status=status_of(found.status == Status.SOLVED))


def _check(payoffs: Payoffs, coarse: bool, select: str, weights: Array | None) -> tuple[int, ...]:
    counts = action_counts(payoffs)
    check_choice("select", select, "welfare", "gini")
    if weights is not None and (weights.shape != counts or select != "welfare"):
        raise InputError(f"weights must have shape {list(counts)} and go with select='welfare'.")
    what = f"A correlated equilibrium of a {'x'.join(map(str, counts))} game"
    check_program_size(what, deviation_count(counts, coarse) + 2, math.prod(counts))
    return counts


def _solve_within(
    pool: Pool,
    payoffs: Payoffs,
    coarse: bool,
    select: str,
    weights: Array | None,
    epsilon: float,
    max_pivots: int | None,
) -> Correlated:
    """Solves the game restricted to a pool, and measures the result in the whole game."""
    gains = [deviation_gains(payoffs, player, coarse) for player in range(len(pool))]
    open_to = jnp.concatenate([own if coarse else own[advice_pairs(len(own))[1]] for own in pool])
    # A profile outside the pool has a column of zeros and no reward, so it stays at zero.
    inside = joint_chances([own.astype(payoffs.dtype) for own in pool])
    matrix = jnp.where(open_to[:, None], jnp.vstack(gains), 0) * inside
    bounds = jnp.where(open_to, epsilon, 0).astype(payoffs.dtype)
    constraints = (matrix, bounds, inside[None], jnp.ones_like(inside[:1]))
    if select == "gini":
        hessian = jnp.eye(len(inside), dtype=payoffs.dtype)
        best = quadratic_program(hessian, 0 * inside, *constraints, max_pivots=max_pivots)
    else:
        reward = normalised(payoffs.sum(0) if weights is None else weights).ravel()
        best = linear_program(-reward, *constraints, max_pivots=max_pivots)

    largest = jnp.stack([matmul(own, best.x).max(initial=0) for own in gains])
    stable = jnp.all(largest <= jnp.maximum(epsilon, 0) + gap_tolerance(largest) * spreads(payoffs))
    solved = best.status == Status.SOLVED
    status = status_of(solved & stable, (best.status == Status.INFEASIBLE) & (epsilon < 0))
    joint, gap = best.x.reshape(payoffs.shape[1:]), jnp.where(solved, largest.max(), jnp.inf)
    return Correlated(joint, payoffs_under(payoffs, joint), pool, gap, status)


def _best_responses(
    payoffs: Payoffs, joint: Array, player: int, coarse: bool, epsilon: float
) -> Bool[Array, " actions"]:
    """Marks a player's profitable best responses: one in all, or one for each advised action."""
    count = payoffs.shape[1 + player]
    gains = matmul(deviation_gains(payoffs, player, coarse), joint.ravel())
    if not coarse:
        gains = jnp.zeros((count, count), gains.dtype).at[advice_pairs(count)].set(gains)
    gains = gains.reshape(-1, count)
    profitable = gains.max(1) > epsilon + gap_tolerance(gains) / 2 * spreads(payoffs)[player]
    return jnp.any(profitable[:, None] & (gains.argmax(1)[:, None] == jnp.arange(count)), axis=0)
