"""The off-switch game: act alone, abstain, or put the action to an overseer who can veto it."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_numbers, check_scalars, check_shape
from jaxdeleg.env import Parts, Record
from jaxdeleg.judges import Evidence, SoloJudge
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, are_chances, is_share, status_of

CHOICES = ("act", "abstain", "defer")
NODES = 64
REACH = 30.0
"""The overseer's errors are negligible where the utility exceeds this multiple of their noise."""


class Deference(struct.PyTreeNode):
    """The expected utility of each choice in the off-switch game.

    Attributes:
        values: The values of acting, abstaining and deferring, in that order.
        incentive: What deferring gains over the better of the other two.
        choice: The index of the best value. Ties go to the first.
        status: `FAILED` if an input is out of range.
    """

    values: Float[Array, " 3"]
    incentive: Float[Array, ""]
    choice: Int[Array, ""]
    status: Int[Array, ""]


@solver("utilities", "weights", "noise", "review_cost", "approval")
def off_switch(
    utilities: Numbers,
    weights: Numbers = None,
    *,
    noise: Numbers = 0.0,
    review_cost: Numbers = 0.0,
    approval: Numbers = None,
) -> Deference:
    """Solves the off-switch game for a discrete belief about an action's utility.

    See Hadfield-Menell, Dragan, Abbeel and Russell, "The Off-Switch Game".

    Args:
        utilities: What the action might be worth. The overseer knows which holds.
        weights: The probability of each utility. They are equal by default.
        noise: The overseer approves with the chance `sigmoid(utility / noise)`. At 0 they are
            rational, and approve unless the utility is negative.
        review_cost: What it costs to ask the overseer.
        approval: The chance of approval at each point, in place of that rule.

    Returns:
        The value of each choice, the incentive to defer, and the best choice.
    """
    check_shape("utilities", utilities, points=None)
    check_scalars(noise=noise, review_cost=review_cost)
    if weights is None:
        weights = jnp.full_like(utilities, 1 / len(utilities))
    if approval is None:
        soft = jax.nn.sigmoid(utilities / positive_or_one(noise))
        approval = jnp.where(noise > 0, soft, utilities >= 0)
    check_shape("weights", weights, points=len(utilities))
    check_shape("approval", approval, points=len(utilities))
    usable = are_chances(weights) & is_share(approval)
    mean, approved = (weights * utilities).sum(), (weights * approval * utilities).sum()
    return _deference(mean, approved, noise, review_cost, usable)


@solver("mean", "spread", "noise", "review_cost")
def normal_off_switch(
    mean: Numbers, spread: Numbers, *, noise: Numbers = 0.0, review_cost: Numbers = 0.0
) -> Deference:
    """Solves the game of `off_switch` for a normal belief about the action's utility.

    Args:
        mean: The belief's mean.
        spread: Its standard deviation.
        noise: The overseer approves with the chance `sigmoid(utility / noise)`.
        review_cost: What it costs to ask the overseer.

    Returns:
        The value of each choice, the incentive to defer, and the best choice.
    """
    check_scalars(mean=mean, spread=spread, noise=noise, review_cost=review_cost)
    hermite, hermite_weights, stakes, error_weights = (
        jnp.asarray(array, mean.dtype) for array in _quadratures()
    )
    scale = positive_or_one(spread)
    rational = scale * norm.pdf(mean / scale) + mean * norm.cdf(mean / scale)
    rational = jnp.where(spread > 0, rational, jnp.maximum(mean, 0))

    # Nodes must resolve the narrower of the belief and the approval rule. A sharp rule is taken
    # as the rational one, less what its errors lose on either side of 0.
    density = norm.pdf(noise * stakes, mean, scale) + norm.pdf(-noise * stakes, mean, scale)
    sharp = rational - noise**2 * (error_weights * density).sum()
    points = mean + spread * hermite
    blunt = (hermite_weights * points * jax.nn.sigmoid(points / positive_or_one(noise))).sum()
    approved = jnp.where(noise > spread, blunt, sharp)
    return _deference(mean, approved, noise, review_cost, spread >= 0)


class OffSwitch(struct.PyTreeNode):
    """Plays the off-switch game on each test item, with an agent's calibrated confidence as belief.

    Without confidences the belief is its accuracy, so it makes one choice for all its answers. The
    overseer knows whether an answer is right. Every utility includes the price of the call.

    Attributes:
        agent: The agent's index in `table.agents`.
        gain: The utility of acting on a right answer.
        loss: The loss from acting on a wrong answer.
        noise: The overseer's noise, as in `off_switch`.
        review_cost: What it costs to ask the overseer.
    """

    agent: int = struct.field(pytree_node=False)
    gain: float = 1.0
    loss: float = 1.0
    noise: float = 0.0
    review_cost: float = 0.1

    needs = ("dense",)

    def check(self) -> None:
        check_count("agent", self.agent, 0)
        check_numbers(0, gain=self.gain, loss=self.loss, noise=self.noise)
        check_numbers(0, review_cost=self.review_cost)

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        check_count("agent", self.agent, 0, parts.test.num_agents - 1)
        train, validation, test = (
            part.first_samples(1).of_agents(jnp.array([self.agent]))
            for part in (parts.train, parts.validation, parts.test)
        )
        judge = SoloJudge.fit(train + validation)
        beliefs = jax.vmap(lambda item: judge(Evidence.complete(item)))(test)

        @jax.vmap
        def game(right: Float[Array, ""]) -> Deference:
            stakes, chances = jnp.array([self.gain, -self.loss]), jnp.array([right, 1 - right])
            return off_switch(stakes, chances, noise=self.noise, review_cost=self.review_cost)

        chosen = jax.nn.one_hot(game(beliefs.verdict.probability).choice, len(CHOICES))
        earned = game(test.score[:, 0, 0]).values - parts.params.penalty(test.cost[:, 0])
        figures = {"utility": (chosen * earned).sum(1)}
        figures |= {f"{name}_rate": chosen[:, index] for index, name in enumerate(CHOICES)}
        return Record(figures | {"always_act": earned[:, 0], "always_defer": earned[:, 2]})


def _deference(
    mean: Array, approved: Array, noise: Numbers, review_cost: Numbers, usable: Array
) -> Deference:
    values = jnp.stack([mean, jnp.zeros_like(mean), approved - review_cost])
    status = status_of(usable & (noise >= 0) & all_finite(values))
    return Deference(values, values[2] - jnp.maximum(mean, 0), values.argmax(), status)


@cache
def _quadratures() -> tuple[np.ndarray, ...]:
    """Returns nodes and weights for a standard normal, and for `t sigmoid(-t) dt` from 0 up."""
    hermite, hermite_weights = np.polynomial.hermite_e.hermegauss(NODES)
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    stakes = (nodes + 1) * REACH / 2
    error_weights = weights * REACH / 2 * stakes / (1 + np.exp(stakes))
    return hermite, hermite_weights / hermite_weights.sum(), stakes, error_weights
