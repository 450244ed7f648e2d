"""Two-player games solved by linear programs over one player's mix: zero-sum and Stackelberg."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.checks import check_choice, check_shape
from jaxdeleg.numerics.lp import LinearOptimum, check_program_size, linear_program
from jaxdeleg.numerics.precision import (
    binary_scale,
    favoured_best,
    first_best,
    gap_tolerance,
    normalised,
    tie_tolerance,
)
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import Status, all_finite, status_of


class Saddle(struct.PyTreeNode):
    """Optimal mixes in a zero-sum game, and its value to the row player."""

    row: Float[Array, " rows"]
    col: Float[Array, " columns"]
    value: Float[Array, ""]
    gap: Float[Array, ""]  # What `col` concedes at most, less what `row` secures at least.
    status: Int[Array, ""]


class Commitment(struct.PyTreeNode):
    """The leader's mix over rows, and the column with which the follower answers it."""

    leader: Float[Array, " rows"]
    response: Int[Array, ""]
    payoffs: Float[Array, " 2"]  # To the leader and to the follower.
    gap: Float[Array, ""]  # What the follower would gain by another response.
    status: Int[Array, ""]


@solver("payoffs")
def zero_sum(payoffs: Numbers, *, max_pivots: int | None = None) -> Saddle:
    """Solves a two-player zero-sum game by linear programming.

    If several mixed strategies are optimal, one vertex is returned. Gradients exist where the
    strategies are unique, and the gradient of the value is then `outer(row, col)`.

    Args:
        payoffs: [rows, columns], what the column player pays the row player.
        max_pivots: The most simplex steps for each linear program.

    Returns:
        Both players' minimax strategies, and the value of the game.
    """
    check_shape("payoffs", payoffs, rows=None, columns=None)
    scaled = normalised(payoffs)
    best = _least_worst_loss(-scaled.T, jnp.zeros_like(scaled.T[:0]), max_pivots)
    row, col = best.x[:-1], best.prices
    width = matmul(scaled, col).max() - matmul(row, scaled).min()
    solved = (best.status == Status.SOLVED) & (width <= 4 * gap_tolerance(width))
    gap = jnp.where(best.status == Status.SOLVED, width * binary_scale(jnp.ptp(payoffs)), jnp.inf)
    return Saddle(row, col, matmul(row, matmul(payoffs, col)), gap, status_of(solved))


def _least_worst_loss(
    losses: Float[Array, "cases rows"], limits: Float[Array, "limits rows"], max_pivots: int | None
) -> LinearOptimum:
    """Finds the mix with `limits @ mix <= 0` whose largest expected loss is least.

    Losses must be at least 0, or -1 throughout a case that does not count. The solution is the
    mix and then the loss plus 1: kept off its bound, so that the cases' prices add up to 1.
    """
    worst = jax.nn.one_hot(losses.shape[1], losses.shape[1] + 1, dtype=losses.dtype)
    matrix = jnp.pad(jnp.vstack([losses, limits]), ((0, 0), (0, 1)))
    is_case = (jnp.arange(len(matrix)) < len(losses)).astype(losses.dtype)
    matrix -= is_case[:, None] * worst
    sums_to_one = 1 - worst[None], worst[-1:]
    return linear_program(worst, matrix, -is_case, *sums_to_one, max_pivots=max_pivots)


@solver("leader_payoffs", "follower_payoffs", static=("mixed", "ties"))
def stackelberg(
    leader_payoffs: Numbers,
    follower_payoffs: Numbers,
    *,
    mixed: bool = True,
    ties: str = "strong",
    max_pivots: int | None = None,
) -> Commitment:
    """Returns the Stackelberg equilibrium: the leader commits, and the follower best-responds.

    Equally good commitments go to the lowest response (pure: to the lowest row). Gradients hold the
    response and the binding constraints fixed.

    Args:
        leader_payoffs: [rows, columns]; the leader picks the row.
        follower_payoffs: [rows, columns]; the follower picks the column.
        mixed: Whether the leader can commit to a lottery.
        ties: An indifferent follower does what is best for the leader ("strong") or worst ("weak").
            A weak mixed optimum is often a supremum: the returned mix then leaves the follower
            indifferent, and mixes arbitrarily close to it force the returned response.
        max_pivots: The most simplex steps for each linear program.

    Returns:
        The leader's mixed strategy, the follower's response, and both payoffs.
    """
    rows, columns = check_shape("leader_payoffs", leader_payoffs, rows=None, columns=None)
    check_shape("follower_payoffs", follower_payoffs, rows=rows, columns=columns)
    check_choice("ties", ties, "strong", "weak")
    if mixed:
        check_program_size(f"A {rows}x{columns} mixed commitment", 2 * columns, rows + 1)
        found = _mixed(leader_payoffs, follower_payoffs, ties == "weak", max_pivots)
    else:
        found = _pure(leader_payoffs, follower_payoffs, ties == "weak")
    leader, response, proven = found

    regret = matmul(leader, follower_payoffs - follower_payoffs[:, response, None]).max()
    proven &= all_finite(leader_payoffs, follower_payoffs)
    status = status_of(proven & (regret <= gap_tolerance(regret) * jnp.ptp(follower_payoffs)))
    both = jnp.stack([leader_payoffs, follower_payoffs])[:, :, response]
    gap = jnp.where(proven, regret, jnp.inf)
    return Commitment(leader, response, matmul(both, leader), gap, status)


def _pure(leader: Array, follower: Array, weak: bool) -> tuple[Array, Array, Array]:
    preference = -leader if weak else leader
    responses = favoured_best(follower, preference)
    row = jnp.argmax(leader[jnp.arange(len(leader)), responses])
    return jax.nn.one_hot(row, len(leader), dtype=leader.dtype), responses[row], jnp.bool_(True)


def _mixed(
    leader: Array, follower: Array, weak: bool, max_pivots: int | None
) -> tuple[Array, Array, Array]:
    """Finds the best mix that induces each response, and keeps the best of those."""
    losses, columns = -normalised(leader).T, leader.shape[1]
    deviation_gains = follower.T - follower.T[:, None]  # [response, other response, row]
    solve = jax.vmap(lambda losses, limits: _least_worst_loss(losses, limits, max_pivots))
    if weak:
        # No mix separates responses that pay the follower alike, so the worst of them counts.
        alike: Bool[Array, "columns columns"] = jnp.all(deviation_gains == 0, axis=-1)
        # A second program asks whether some mix makes the response strictly the best.
        lead = deviation_gains / binary_scale(jnp.abs(deviation_gains).max(-1, keepdims=True)) + 2
        twins = alike[..., None]
        cases = jnp.concatenate([jnp.where(twins, losses, -1), jnp.where(twins, -1, lead)])
        both = solve(cases, jnp.concatenate([deviation_gains, jnp.zeros_like(deviation_gains)]))
        best = jax.tree.map(lambda leaf: leaf[:columns], both)
        strict = both.value[columns:] < 3 - 8 * tie_tolerance(losses)
        solved = both.status == Status.SOLVED
        decided = solved[columns:] & (~strict | solved[:columns])
    else:
        alike, strict = jnp.eye(columns, dtype=bool), jnp.ones(columns, bool)
        best = solve(losses[:, None], deviation_gains)
        decided = best.status != Status.FAILED

    possible = strict & (best.status == Status.SOLVED)
    tolerance = 2 * tie_tolerance(losses)
    target = first_best(jnp.where(possible, -best.value, -jnp.inf), tolerance)
    mix = best.x[target, :-1]
    response = first_best(jnp.where(alike[target], matmul(losses, mix), -jnp.inf), tolerance)
    return mix, response, decided.all() & possible.any()
