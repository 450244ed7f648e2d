"""The value of moving first: to each player, and to a leader who has an instinctive action."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.games.equilibria.commitment import stackelberg
from jaxdeleg.numerics.precision import first_best, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, solver

MAX_MAPS = 6**6


class Layers(struct.PyTreeNode):
    """The leader's value if it follows its instinct, ignores it, or sees it and then chooses."""

    values: Float[Array, " 3"]
    best: Int[Array, ""]  # The first index of the largest value.
    welfare_change: Float[Array, ""]  # That layer's welfare less the best pure commitment's.


@solver("row_payoffs", "col_payoffs", static=("mixed",))
def leader_values(
    row_payoffs: Numbers, col_payoffs: Numbers, *, mixed: bool = False
) -> Float[Array, "leader player"]:
    """Solves `stackelberg` once with each player as the leader.

    Args:
        row_payoffs: [rows, columns], to the player who picks the row.
        col_payoffs: [rows, columns], to the player who picks the column.
        mixed: Whether the leader can commit to a mixed strategy.

    Returns:
        Both players' payoffs when the row player leads, and when the column player does.
    """
    row_leads = stackelberg(row_payoffs, col_payoffs, mixed=mixed)
    col_leads = stackelberg(col_payoffs.T, row_payoffs.T, mixed=mixed)
    return jnp.stack([row_leads.payoffs, col_leads.payoffs[::-1]])


@solver("leader_payoffs", "follower_payoffs", "instinct", static=("sees",))
def causal_layers(
    leader_payoffs: Numbers, follower_payoffs: Numbers, instinct: Numbers, *, sees: str = "action"
) -> Layers:
    """Returns the leader's value at each S-CMAS-style layer, for finite games.

    Args:
        leader_payoffs: [rows, columns]; the leader picks the row.
        follower_payoffs: [rows, columns]; the follower picks the column.
        instinct: [rows], the distribution of the leader's instinctive action.
        sees: The follower responds to the "action", and then noticing an instinct gains nothing. Or
            it knows only the leader's "rule", and the instinct can serve as a lottery.

    Returns:
        The value at each layer, the best layer, and its effect on welfare.
    """
    check_choice("sees", sees, "action", "rule")
    plain = stackelberg(leader_payoffs, follower_payoffs, mixed=False).payoffs
    rows = len(leader_payoffs)
    check_shape("instinct", instinct, rows=rows)
    check_size(f"A leader with {rows} actions", rows**rows, "maps", MAX_MAPS, "Use stackelberg.")
    maps = np.indices((rows,) * rows).reshape(rows, -1).T
    fixed = jnp.eye(rows, dtype=instinct.dtype)
    mixes = jnp.vstack([instinct, fixed, matmul(instinct, fixed[maps])])

    @jax.vmap
    def outcome(mix: Float[Array, " rows"]) -> Float[Array, " 2"]:
        both = (matmul(mix[None], payoffs) for payoffs in (leader_payoffs, follower_payoffs))
        return stackelberg(*both, mixed=False).payoffs

    outcomes = matmul(mixes, outcome(fixed)) if sees == "action" else outcome(mixes)
    tolerance = tie_tolerance(plain) * jnp.abs(leader_payoffs).max()
    layers = jnp.split(outcomes, [1, 1 + rows])
    chosen = jnp.stack([layer[first_best(layer[:, 0], tolerance)] for layer in layers])
    best = first_best(chosen[:, 0], tolerance)
    return Layers(chosen[:, 0], best, chosen[best].sum() - plain.sum())
