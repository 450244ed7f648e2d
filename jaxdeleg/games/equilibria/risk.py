"""Players who dislike the variance that others' choices cause.

A mix's risk is the variance, over the others' actions, of its average payoff. Variance from the
player's own randomising does not count.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_shape
from jaxdeleg.games.equilibria.normal_form import (
    Strategies,
    action_counts,
    by_own_action,
    joint_chances,
    opponents,
    payoffs_under,
)
from jaxdeleg.games.equilibria.quantal import Profile, mutual_best_response
from jaxdeleg.numerics.precision import binary_scale, gap_tolerance
from jaxdeleg.numerics.qp import quadratic_program
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import all_finite, status_of


class RiskyMix(struct.PyTreeNode):
    """One player's mix, with the mean and the variance of what it pays."""

    mix: Float[Array, " actions"]
    mean: Float[Array, ""]
    risk: Float[Array, ""]
    gap: Float[Array, ""]
    status: Int[Array, ""]


class _MeanVariance(struct.PyTreeNode):
    """One player's mean-variance problem. They choose only the probability above the floors."""

    payoffs: Float[Array, "own others"]
    aversion: Float[Array, ""]
    floor: Float[Array, ""]

    @classmethod
    def of(cls, payoffs: Array, aversion: Array, floor: Array, usable: Array) -> "_MeanVariance":
        shifted = payoffs - jax.lax.stop_gradient(payoffs).max()
        return cls(*(jnp.where(usable, part, 0) for part in (shifted, aversion, floor)))

    @property
    def free(self) -> Array:
        return 1 - len(self.payoffs) * self.floor

    @property
    def unit(self) -> Array:
        spread = -self.payoffs.min()
        return binary_scale(spread + self.aversion * spread**2 / 4)

    def mix(self, placed: Array) -> Array:
        return self.floor + self.free * placed

    def slope(self, placed: Array, others: Array) -> Array:
        """Returns the gradient of `mean - aversion * risk` in the mix, in this player's unit."""
        means = matmul(self.payoffs, others)
        centred = self.payoffs - means[:, None]
        covariance = matmul(centred, others * matmul(self.mix(placed), centred))
        return (means - 2 * self.aversion * covariance) / self.unit

    def gain(self, placed: Array, others: Array) -> Array:
        """Returns a bound, by concavity, on what a best response adds, in this player's unit."""
        slope = self.slope(placed, others)
        return self.free * matmul(placed, slope.max() - slope)


@solver("payoffs")
def risk_averse_equilibrium(
    payoffs: Numbers, aversion: Numbers, *, floor: float = 0.0, max_steps: int = 2_000
) -> Profile:
    """Returns a profile in which every mix maximises `mean - aversion * risk`.

    With no aversion it is one Nash equilibrium, of any number of players. Of several equilibria, it
    is the one at the end of the logit curve. `gap` bounds what any player could add to that
    objective. The gradient exists where the equilibrium is isolated and keeps its supports.

    Args:
        payoffs: [players, actions of player 0, actions of player 1, ...].
        aversion: The weight of risk, at least 0: one number, or one per player.
        floor: The least probability of any action. Without one, pure opponents cause no risk, so
            every pure Nash equilibrium qualifies. The status is `INFEASIBLE` if floors exceed 1.
        max_steps: The limit of steps along the curve.

    Returns:
        One mixed strategy for each player, and the expected payoffs.
    """
    counts = action_counts(payoffs)
    aversions = jnp.broadcast_to(jnp.asarray(aversion, payoffs.dtype), len(counts))
    least = jnp.asarray(floor, payoffs.dtype)
    usable, too_high = _check(payoffs, aversions, least, max(counts))
    problems = [
        _MeanVariance.of(by_own_action(own, player), aversions[player], least, usable)
        for player, own in enumerate(payoffs)
    ]

    def faced(problems: list[_MeanVariance], placed: Strategies) -> list[Array]:
        mixes = tuple(map(_MeanVariance.mix, problems, placed))
        return [opponents(mixes, player) for player in range(len(counts))]

    def slopes(problems: list[_MeanVariance], placed: Strategies) -> Strategies:
        return tuple(map(_MeanVariance.slope, problems, placed, faced(problems, placed)))

    placed = mutual_best_response(slopes, problems, counts, max_steps)
    gains = jnp.stack(list(map(_MeanVariance.gain, problems, placed, faced(problems, placed))))
    gap = jnp.max(gains * jnp.stack([problem.unit for problem in problems]))
    status = status_of(usable & jnp.all(gains <= gap_tolerance(gains)), too_high)
    mixes = tuple(map(_MeanVariance.mix, problems, placed))
    expected = payoffs_under(jnp.where(usable, payoffs, 0), joint_chances(mixes))
    return Profile(mixes, expected, jnp.where(usable, gap, jnp.inf), status)


@solver("payoffs", "others")
def risk_averse_response(
    payoffs: Numbers, others: Numbers, aversion: Numbers, *, floor: float = 0.0
) -> RiskyMix:
    """Returns the mix that maximises `mean - aversion * risk` against a fixed distribution.

    Identical actions share their probability evenly. The gradient exists where the mix is unique
    and keeps its support. `gap` and `floor` are as in `risk_averse_equilibrium`.

    Args:
        payoffs: [own actions, situations], such as an opponent's actions or a table's items.
        others: [situations], the chance of each.
        aversion: The weight of risk, at least 0.
        floor: The least probability of any action.

    Returns:
        The mixed strategy, with the mean and the variance of its payoff.
    """
    _check_situations(payoffs, others)
    aversion, least = jnp.asarray(aversion, payoffs.dtype), jnp.asarray(floor, payoffs.dtype)
    usable, too_high = _check(payoffs * others, aversion, least, len(payoffs))
    problem = _MeanVariance.of(payoffs, aversion, least, usable)
    others = jnp.where(usable, others, 0)

    def slopes(parameters: tuple[_MeanVariance, Array], placed: Strategies) -> Strategies:
        return (parameters[0].slope(placed[0], parameters[1]),)

    (placed,) = mutual_best_response(slopes, (problem, others), [len(payoffs)], max_steps=500)
    gain, mix = problem.gain(placed, others), problem.mix(placed)
    status = status_of(usable & (gain <= gap_tolerance(gain)), too_high)
    gap = jnp.where(usable, gain * problem.unit, jnp.inf)
    return RiskyMix(mix, *_moments(jnp.where(usable, payoffs, 0), others, mix), gap, status)


@solver("payoffs", "others")
def least_risk_mix(payoffs: Numbers, others: Numbers, target: Numbers) -> RiskyMix:
    """Returns the minimum-variance mixed strategy whose mean payoff reaches a target.

    A slight preference for even mixes breaks ties. It adds to the risk at most 1e-4 (in float64,
    1e-8) of the riskiest action's.

    Args:
        payoffs: [own actions, situations], such as an opponent's actions or a table's items.
        others: [situations], the chance of each.
        target: The least acceptable mean payoff.

    Returns:
        The mix with its mean and risk, and the `gap` of `quadratic_program`. The status is
        `INFEASIBLE` if no mix reaches the target.
    """
    _check_situations(payoffs, others)
    means = matmul(payoffs, others)
    centred = payoffs - means[:, None]
    covariance = matmul(centred * others, centred.T)
    hessian = covariance / binary_scale(covariance.max())
    hessian += gap_tolerance(means) * jnp.eye(len(means), dtype=means.dtype)
    shortfall, ones = jnp.asarray(target, means.dtype) - means, jnp.ones_like(means)
    best = quadratic_program(hessian, 0 * ones, shortfall[None], 0 * ones[:1], ones[None], ones[:1])
    return RiskyMix(best.x, *_moments(payoffs, others, best.x), best.gap, best.status)


def _check(payoffs: Array, aversion: Array, floor: Array, actions: int) -> tuple[Array, Array]:
    """Returns whether the problem can be posed, and whether its floors add up to over 1."""
    too_high = actions * floor > 1
    signs = jnp.all(aversion >= 0) & (floor >= 0)
    return all_finite(payoffs, aversion) & signs & ~too_high, too_high


def _check_situations(payoffs: Array, others: Array) -> None:
    check_shape("payoffs", payoffs, actions=None, situations=None)
    check_shape("others", others, situations=payoffs.shape[1])


def _moments(payoffs: Array, others: Array, mix: Array) -> tuple[Array, Array]:
    paid = matmul(mix, payoffs)
    mean = matmul(paid, others)
    return mean, matmul((paid - mean) ** 2, others)
