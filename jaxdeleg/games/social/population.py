"""Evolutionary dynamics, in which the strategies that pay better spread through a population."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from jaxdeleg.checks import check_count, check_shape
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import (
    Strategies,
    action_counts,
    action_values,
    expected_payoffs,
    exploitability,
)
from jaxdeleg.numerics.solving import Numbers, solver


class Population(struct.PyTreeNode):
    """Where the population steps end. They need not have settled, which `gap` shows."""

    shares: Strategies
    fitness: Strategies  # What each strategy earns against the others' shares.
    payoffs: Float[Array, " players"]
    gap: Float[Array, ""]  # The most that any player gains by a best response to the shares.


class Schelling(struct.PyTreeNode):
    """A symmetric choice between cooperating and defecting, by how many others cooperate."""

    cooperator: Float[Array, " others"]
    defector: Float[Array, " others"]
    is_equilibrium: Bool[Array, " cooperators"]  # By the number of cooperators, from 0.
    fear: Bool[Array, ""]  # Defecting pays among defectors.
    greed: Bool[Array, ""]  # Defecting pays among cooperators.
    is_dilemma: Bool[Array, ""]


def reweighted(log_shares: Array, fitness: Array, rate: Numbers) -> Array:
    """Returns `population_step` in log space, where a share never underflows to 0."""
    return jax.nn.log_softmax(log_shares + rate * fitness)


@solver("shares", "fitness")
def population_step(shares: Numbers, fitness: Numbers, *, rate: float = 0.1) -> Float[Array, " k"]:
    """Takes one step of the discrete replicator dynamics, or multiplicative weights.

    Args:
        shares: [strategies], the population's current shares.
        fitness: [strategies], what each strategy earns.
        rate: The step size, per unit of fitness.

    Returns:
        New shares, in proportion to `shares * exp(rate * fitness)`.
    """
    check_shape("shares", shares, strategies=None)
    check_shape("fitness", fitness, strategies=len(shares))
    return jnp.exp(reweighted(jnp.log(shares), fitness, rate))


@solver("payoffs", static=("steps", "shared"))
def evolve(
    payoffs: Numbers, *, rate: float = 0.1, steps: int = 1000, shared: bool = False
) -> Population:
    """Repeats `population_step` from equal shares. The result is smooth in payoffs and rate.

    Args:
        payoffs: [players, actions of player 0, actions of player 1, ...].
        rate: The step size per unit of payoff, so small payoffs need a larger rate or more steps.
        steps: The number of steps of the population dynamics.
        shared: Whether one population fills all seats in turn. By default each has its own.

    Returns:
        The final shares, their fitness and payoffs, and their exploitability as `gap`.
    """
    counts = action_counts(payoffs)
    check_count("steps", steps, 0)
    if shared and len(set(counts)) > 1:
        raise InputError(f"a shared population needs equally many actions, not {list(counts)}.")

    def mixes(logs: Strategies) -> Strategies:
        return tuple(map(jax.nn.softmax, logs))

    def fitness(logs: Strategies) -> Strategies:
        values = action_values(payoffs, mixes(logs))
        return (jnp.stack(values).mean(0),) * len(counts) if shared else values

    def step(_: int, logs: Strategies) -> Strategies:
        return tuple(reweighted(*pair, rate) for pair in zip(logs, fitness(logs), strict=True))

    start = tuple(jnp.zeros(count, payoffs.dtype) for count in counts)
    logs = jax.lax.fori_loop(0, steps, step, start)
    shares = mixes(logs)
    gap = exploitability(payoffs, shares).max()
    return Population(shares, fitness(logs), expected_payoffs(payoffs, shares), gap)


@solver("cooperator", "defector")
def schelling(cooperator: Numbers, defector: Numbers) -> Schelling:
    """Finds the equilibria of a Schelling diagram, and tests it for a social dilemma.

    It is one if all cooperating beats both all defecting and cooperating alone, and yet there is
    fear or greed.

    Args:
        cooperator: [players], the payoff of cooperating when 0, 1, ... others cooperate.
        defector: [players], that of defecting.

    Returns:
        The diagram, which numbers of cooperators are equilibria, and whether it is a dilemma.
    """
    check_shape("cooperator", cooperator, players=None)
    check_shape("defector", defector, players=len(cooperator))
    none_leaves = jnp.append(True, cooperator >= defector)
    none_joins = jnp.append(defector >= cooperator, True)
    fear, greed = defector[0] > cooperator[0], defector[-1] > cooperator[-1]
    worthwhile = cooperator[-1] > jnp.maximum(defector[0], cooperator[0])
    is_dilemma = worthwhile & (fear | greed)
    return Schelling(cooperator, defector, none_leaves & none_joins, fear, greed, is_dilemma)
