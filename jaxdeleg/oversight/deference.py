"""The off-switch game: act alone, abstain, or put the action to an overseer who can veto it."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_number, check_scalars, check_shape
from jaxdeleg.env import Parts, Record
from jaxdeleg.env.protocols import Need
from jaxdeleg.judges import Evidence, SoloJudge
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, are_chances, is_share, status_of

CHOICES = ("act", "abstain", "defer")
NODES = 64
REACH = 30.0
"""An overseer errs too rarely to count where the utility is over so many times their noise."""


class Deference(struct.PyTreeNode):
    """What each choice is worth to the agent.

    Attributes:
        values: Of acting, abstaining and deferring.
        incentive: What deferring gains on the better of the other two.
        choice: The place of the best value; of equals, the first.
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
    """Solves the game for a belief made of points.

    Args:
        utilities: What the action might be worth. The overseer knows which holds.
        weights: The chance of each. Equal by default.
        noise: The overseer approves with the chance `sigmoid(utility / noise)`. At 0 they are
            rational, and approve unless the utility is negative.
        approval: The chance of approval at each point, in place of that rule.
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
    """Solves the game for a normal belief with standard deviation `spread`. See `off_switch`."""
    check_scalars(mean=mean, spread=spread, noise=noise, review_cost=review_cost)
    hermite, hermite_weights, stakes, error_weights = (
        jnp.asarray(each, mean.dtype) for each in _quadratures()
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
    """The game on each test item, for one agent whose belief is its calibrated confidence.

    Without confidences the belief is its accuracy, so it makes one choice for all its answers.
    The overseer knows whether an answer is right. Every utility includes the price of the call.

    Attributes:
        agent: Its place in `table.agents`.
        gain: The utility of acting on a right answer.
        loss: What acting on a wrong one loses.
    """

    agent: int = struct.field(pytree_node=False)
    gain: float = 1.0
    loss: float = 1.0
    noise: float = 0.0
    review_cost: float = 0.1

    @property
    def needs(self) -> tuple[Need, ...]:
        return ("dense",)

    def check(self) -> None:
        check_count("agent", self.agent, 0)
        for name in ("gain", "loss", "noise", "review_cost"):
            check_number(name, getattr(self, name), 0)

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
        figures |= {f"{name}_rate": chosen[:, at] for at, name in enumerate(CHOICES)}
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
