"""Games in which players move in turn and see every earlier move."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import Payoffs, spreads
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.precision import near_best, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, status_of

MAX_PAYOFFS = 2**24


class Plan(struct.PyTreeNode):
    """A move after every history, and what comes of following them."""

    strategies: tuple[Float[Array, "..."], ...]  # Stage t: [move 0, ..., move t], as chances.
    path: Int[Array, " stages"]  # The likeliest sequence of moves.
    payoffs: Float[Array, " players"]
    tied: Bool[Array, ""]  # Whether a mover is indifferent somewhere, so other plans may exist.
    gap: Float[Array, ""]  # The largest gain from changing one move, after any history.
    status: Int[Array, ""]


@solver("payoffs", static=("movers",))
def backward_induction(
    payoffs: Numbers, *, movers: tuple[int, ...] | None = None, temperature: float = 0.0
) -> Plan:
    """Returns a subgame-perfect equilibrium. Ties, to within rounding, go to the lowest move.

    Args:
        payoffs: [players, moves at stage 0, moves at stage 1, ...].
        movers: Who moves at each stage. Default: each player once, in order.
        temperature: At 0, gradients hold the moves fixed. Above 0, every move is a softmax of its
            payoff over the temperature, and the result is smooth.

    Returns:
        A strategy for each stage, the path of play, and its payoffs.
    """
    stages = payoffs.ndim - 1
    movers = tuple(range(stages)) if movers is None else movers
    fits = stages >= 1 and payoffs.size > 0 and len(movers) == stages
    if not (fits and set(movers) <= set(range(len(payoffs)))):
        raise InputError(
            "payoffs must have shape [players, moves at stage 0, ...], with one mover a stage, "
            f"not {list(payoffs.shape)} with movers {list(movers)}."
        )
    tau = jnp.asarray(temperature, payoffs.dtype)
    tolerances = tie_tolerance(payoffs) * spreads(payoffs)
    strategies: list[Array] = []
    ties, gains = [], []
    values = payoffs
    for mover in reversed(movers):
        own = values[mover]
        best = near_best(own, tolerances[mover])
        regret = own.max(-1, keepdims=True) - own
        hard = jax.nn.one_hot(jnp.argmax(best, -1), own.shape[-1], dtype=own.dtype)
        choice = jnp.where(tau > 0, jax.nn.softmax(-regret / positive_or_one(tau)), hard)
        strategies.insert(0, choice)
        ties.append(jnp.any(best.sum(-1) > 1))
        gains.append(jnp.sum(choice * regret, -1).max())
        values = jnp.sum(values * choice, -1)

    reached = jnp.ones((), payoffs.dtype)
    for choice in strategies:
        reached = reached[..., None] * choice
    path = jnp.stack(jnp.unravel_index(jnp.argmax(reached), reached.shape))
    status = status_of(all_finite(payoffs) & (tau >= 0))
    tied, gap = jnp.stack(ties).any(), jnp.stack(gains).max()
    return Plan(tuple(strategies), path, values, tied, gap, status)


@solver("efforts", static=("players", "outcome"))
def public_goods_game(
    players: int,
    efforts: Numbers,
    *,
    multiplier: float,
    cost: float = 1.0,
    cooperation: float = 0.0,
    threshold: float = 1.0,
    penalty: float = 0.0,
    prior_effort: float = 0.0,
    outcome: str = "sum",
) -> Payoffs:
    """Returns the payoffs of a MAC-SPGG-style public goods game, for `backward_induction`.

    Efforts on a grid stand in for scored text. A player who gives `c` after `c_before` gets `-cost
    * c + cooperation * c_before * c / threshold + multiplier * good /
    players`, less `penalty` if the good falls short of `threshold`.

    The game follows Liang et al., "Everyone Contributes!".

    Args:
        players: How many move, in turn.
        efforts: [levels], the efforts to choose from.
        multiplier: What the group gets for each unit of the good.
        cost: The cost of a unit of effort.
        cooperation: The reward for building on the previous player's effort.
        threshold: The amount of the good below which everyone is penalised. It must be above 0.
        penalty: What each player then loses.
        prior_effort: What the first player builds on.
        outcome: Whether the good is the "sum" of the efforts or the "last" one.

    Returns:
        The payoffs, [players, effort of player 0, effort of player 1, ...].
    """
    check_shape("efforts", efforts, levels=None)
    check_choice("outcome", outcome, "sum", "last")
    if players < 1:
        raise InputError(f"players must be at least 1, not {players}.")
    what = f"A game of {players} players and {len(efforts)} efforts"
    size = players * len(efforts) ** players
    check_size(what, size, "payoffs", MAX_PAYOFFS, "Use fewer effort levels.")
    given = jnp.stack(jnp.meshgrid(*[efforts] * players, indexing="ij"))
    before = jnp.concatenate([jnp.full_like(given[:1], prior_effort), given[:-1]])
    good = given.sum(0) if outcome == "sum" else given[-1]
    short = good < threshold * (1 - tie_tolerance(good))
    shared = multiplier * good / players - jnp.where(short, penalty, 0)
    return (cooperation * before / threshold - cost) * given + shared
