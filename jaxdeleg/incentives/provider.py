"""Paying a provider who could secretly swap the wanted agent for any other of a table."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_number
from jaxdeleg.env import Parts, Record
from jaxdeleg.games import Status, cheapest_incentive
from jaxdeleg.games.contracts import Incentive
from jaxdeleg.incentives.efforts import Efforts
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.precision import favoured_best, first_best, gap_tolerance, tie_tolerance
from jaxdeleg.numerics.solving import matmul

MARGIN = 3.0
"""Test items are a quarter of the rest, so a tight rule then holds on about nine splits in ten."""
SUFFIXES = ("", "_without_margin")
PLAIN_EXTRA = 0.01
"""A rule pays for right answers alone unless that costs this much more, as smaller savings are
mostly fitted to noise."""
SIDES = 16
"""A polygon around each error ellipse keeps the problem linear, and is at most 2% wider."""


class Offer(struct.PyTreeNode):
    """One split's rule, and the estimates from non-test items behind it.

    Attributes:
        wanted: The option to induce: an agent, or one of `FREE_OPTIONS` after them.
        rules: The cheapest incentive for each option, along a leading axis.
        accuracy_errors: The standard error of each option's accuracy less the wanted one's.
    """

    wanted: Int[Array, ""]
    rules: Incentive
    outcome_probs: Float[Array, "option outcome"]
    costs: Float[Array, " option"]
    accuracy_errors: Float[Array, " option"]


class ProviderContract(struct.PyTreeNode):
    """Fits pay for a right, a wrong and no answer on non-test items, and tries it on test items.

    Money is in the table's units, so the cost weight has no effect. Where `found` is 0 there is no
    rule, and nothing is paid. Each figure, and the learned `Offer`, comes with the margin and
    without it. `jaxdeleg.contract` runs this and puts the result in words.

    Attributes:
        agent: The position of the wanted agent. By default the most accurate one or, given `value`,
            the option that leaves the principal the most.
        value: What a right answer is worth to the principal.
        margin: By how many standard errors the wanted agent must beat each option of another cost.
    """

    agent: int | None = struct.field(pytree_node=False, default=None)
    value: float | None = None
    margin: float = MARGIN

    needs = ()

    def check(self) -> None:
        check_count("agent", self.agent or 0, 0)
        check_number("value", 1 if self.value is None else self.value, 0, strict=True)
        check_number("margin", self.margin, 0)

    def fit(self, efforts: Efforts, agents: int) -> Offer:
        """Returns the rule for the wanted option, of which the first `agents` are agents."""
        (probs, costs), errors = efforts.means(), efforts.errors()

        def induce(target: Array) -> Incentive:
            rows, prices = _rivals_at_their_best(probs, costs, errors[target], target, self.margin)
            paid = jnp.array([[[1, 0, 0]], [[1, 1, 1]]])
            both = jax.vmap(cheapest_incentive, (0, None, None))(rows * paid, prices, 0)
            plain, full = both.expected_payment
            suffices = (both.status[0] == Status.SOLVED) & (plain <= (1 + PLAIN_EXTRA) * full)
            rule = jax.tree.map(lambda leaf: jnp.where(suffices, *leaf), both)
            is_rounding = rule.payments < tie_tolerance(costs) * rule.payments.max()
            return rule.replace(payments=jnp.where(is_rounding, 0, rule.payments))

        rules = jax.lax.map(induce, jnp.arange(len(costs)))
        if self.agent is not None:
            check_count("agent", self.agent, 0, agents - 1)
            wanted = jnp.asarray(self.agent)
        elif self.value is None:
            accuracy = probs[:agents, 0]
            wanted = favoured_best(accuracy, -costs[:agents], tie_tolerance(accuracy))
        else:
            kept = self.value * probs[:, 0] - rules.expected_payment
            offered = jnp.where(rules.status == Status.SOLVED, kept, -jnp.inf)
            wanted = first_best(offered, tie_tolerance(kept) * self.value)
        return Offer(wanted, rules, probs, costs, _root(errors[wanted, :, 0, 0]))

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        rest = parts.train + parts.validation
        known, test = Efforts.of(rest), Efforts.of(parts.test, rest)

        def attempt(margin: Array) -> tuple[Offer, dict[str, Array]]:
            offer = self.replace(margin=margin).fit(known, rest.num_agents)
            return offer, _held_out(offer, known, test)

        offers, both = jax.vmap(attempt)(jnp.array([self.margin, 0.0]))
        figures = {
            name + suffix: values[index]
            for index, suffix in enumerate(SUFFIXES)
            for name, values in both.items()
        }
        return Record(figures, learned=offers)


def _held_out(offer: Offer, known: Efforts, test: Efforts) -> dict[str, Array]:
    """Returns how the rule does on the test items, as `HeldOut` describes."""
    wanted, (probs, costs) = offer.wanted, test.means(known)
    payments, found = offer.rules.payments[wanted], offer.rules.status[wanted] == Status.SOLVED
    profit = matmul(probs, payments) - costs
    lead = profit[wanted] - jnp.where(jnp.arange(len(costs)) == wanted, -jnp.inf, profit).max()
    holds = lead >= -gap_tolerance(lead) * costs[wanted]

    def by_item(values: Array, mean: Array) -> Array:
        """Keeps the mean and its sampling error where the agent lacks rows."""
        return mean + (values - mean) * test.weights[:, wanted] * len(test.cost)

    outcomes = by_item(test.outcomes[:, wanted].T, probs[wanted, :, None]).T
    pay, cost = matmul(outcomes, payments), by_item(test.cost[:, wanted], costs[wanted])
    return {
        "found": found.astype(lead.dtype),
        "holds": (found & holds).astype(lead.dtype),
        "lead": lead,
        "cheating_gain": jnp.where(holds, 0, -lead),
        "pay": pay,
        "premium": pay - cost,
        "accuracy": outcomes[:, 0],
    }


def _rivals_at_their_best(
    probs: Float[Array, "option outcome"],
    costs: Float[Array, " option"],
    errors: Float[Array, "option 3 3"],
    target: Int[Array, ""],
    margin: float,
) -> tuple[Float[Array, "row outcome"], Float[Array, " row"]]:
    """Returns the target, then each option at every corner of its confidence region.

    A swap at the same cost saves the provider nothing, so it gets no margin.
    """
    same_cost = jnp.abs(costs - costs[target]) <= gap_tolerance(costs) * costs[target]
    width = jnp.where(same_cost, 0, margin)
    angles = (np.arange(SIDES)[:, None] + 0.5) * 2 * np.pi / SIDES
    along, across = (turn(angles) / np.cos(np.pi / SIDES) for turn in (np.cos, np.sin))
    spread = _root(errors[:, 0, 0])
    shared = errors[:, 0, 1] / positive_or_one(spread)
    right = width * spread * along
    silent = width * (shared * along + _root(errors[:, 1, 1] - shared**2) * across)
    corners = probs + jnp.stack([right, -right - silent, silent], -1)
    cheaper = jnp.where(same_cost, costs[target], costs - width * _root(errors[:, 2, 2]))
    return (
        jnp.vstack([probs[target], corners.reshape(-1, probs.shape[1])]),
        jnp.append(costs[target], jnp.tile(cheaper, SIDES)),
    )


def _root(variance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(variance, 0))
