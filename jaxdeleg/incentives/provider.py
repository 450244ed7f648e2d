"""Paying a provider who could secretly swap the wanted agent for another, or route among them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_number
from jaxdeleg.env import Parts, Record
from jaxdeleg.games import Status, cheapest_incentive
from jaxdeleg.games.contracts import Incentive
from jaxdeleg.incentives.efforts import FREE_OPTIONS, Efforts
from jaxdeleg.incentives.routes import Route, RouteFigures, Routes
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.precision import favoured_best, first_best, gap_tolerance, tie_tolerance
from jaxdeleg.numerics.solving import matmul, select
from jaxdeleg.numerics.status import status_of

MARGIN = 3.0
"""The default margin in standard errors. With four times as many fitting items as test items, a
tight rule then holds on about nine splits in ten."""
SUFFIXES = ("", "_without_margin")
PLAIN_EXTRA = 0.01
"""A rule pays for right answers alone unless that costs this much more, as smaller savings are
mostly fitted to noise."""
TOLERANCE = 0.01
"""Where no rule rules out every route, one may leave those that lose at most this much accuracy."""
SIDES = 16
"""The sides of the polygon around each error ellipse. It keeps the problem linear, and is at most
2% wider than the ellipse."""


class Offer(struct.PyTreeNode):
    """One split's rule, and the estimates from non-test items behind it.

    Attributes:
        wanted: The option to induce: an agent, or one of `FREE_OPTIONS` after them.
        rules: The cheapest incentive for each option, along a leading axis.
        routed: Whether that incentive leaves the routes within `TOLERANCE`, as none beats them all.
        accuracy_errors: The standard error of each option's accuracy less the wanted one's.
        route, route_figures: The route that earns the most under the wanted option's rule.
    """

    wanted: Int[Array, ""]
    rules: Incentive
    routed: Bool[Array, " option"]
    outcome_probs: Float[Array, "option outcome"]
    costs: Float[Array, " option"]
    accuracy_errors: Float[Array, " option"]
    route: Route
    route_figures: RouteFigures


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

    def fit(self, efforts: Efforts, routes: Route, figures: RouteFigures) -> Offer:
        """Returns the rule for the wanted option, against the other options and the routes."""
        (probs, costs), errors = efforts.means(), efforts.errors()
        agents = len(costs) - len(FREE_OPTIONS)

        def induce(target: Array) -> tuple[Incentive, Array]:
            plain = _rivals_at_their_best(probs, costs, errors[target], target, self.margin)

            def against(tolerant: Array) -> Incentive:
                mixed = _routes_at_their_best(figures, probs, costs, target, self.margin, tolerant)
                return _cheapest_rule(*map(jnp.concatenate, zip(plain, mixed, strict=True)))

            both = jax.vmap(against)(jnp.array([False, True]))
            routed = both.status[0] != Status.SOLVED
            return jax.tree.map(lambda leaf: leaf[routed.astype(int)], both), routed

        rules, routed = jax.lax.map(induce, jnp.arange(len(costs)))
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
        differs = _differs(figures, probs[wanted], costs[wanted])
        profit = matmul(figures.probs, rules.payments[wanted]) - figures.cost
        best = jnp.where(differs, profit, -jnp.inf).argmax()
        route = jax.tree.map(lambda leaf: leaf[best], (routes, figures._replace(usable=differs)))
        return Offer(wanted, rules, routed, probs, costs, _root(errors[wanted, :, 0, 0]), *route)

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        rest = parts.train + parts.validation
        known, test = Efforts.of(rest), Efforts.of(parts.test, rest)
        routes = Routes.fit(rest, known)
        fitted = routes.measure(rest, known, held_out=False)
        tested = routes.measure(parts.test, test, held_out=True)

        def attempt(margin: Array) -> tuple[Offer, dict[str, Array]]:
            offer = self.replace(margin=margin).fit(known, routes.routes, fitted)
            return offer, _held_out(offer, known, test, fitted, tested)

        offers, both = jax.vmap(attempt)(jnp.array([self.margin, 0.0]))
        figures = {
            name + suffix: values[index]
            for index, suffix in enumerate(SUFFIXES)
            for name, values in both.items()
        }
        return Record(figures, learned=offers)


def _held_out(
    offer: Offer, known: Efforts, test: Efforts, fitted: RouteFigures, tested: RouteFigures
) -> dict[str, Array]:
    """Returns how the rule does on the test items, as `HeldOut` describes."""
    wanted, (probs, costs) = offer.wanted, test.means(known)
    payments, found = offer.rules.payments[wanted], offer.rules.status[wanted] == Status.SOLVED
    profit = matmul(probs, payments) - costs
    own = offer.outcome_probs[wanted], offer.costs[wanted]
    deterred = _differs(fitted, *own) & ~(offer.routed[wanted] & _tolerable(fitted, *own))
    by_route = matmul(tested.probs, payments) - tested.cost
    best_other = jnp.where(jnp.arange(len(costs)) == wanted, -jnp.inf, profit).max()
    best_route = jnp.where(deterred & tested.usable, by_route, -jnp.inf).max()
    lead = profit[wanted] - jnp.maximum(best_other, best_route)
    holds = lead >= -gap_tolerance(lead) * costs[wanted]

    def by_item(values: Array, mean: Array) -> Array:
        """Keeps the mean and its sampling error where the agent lacks rows."""
        return mean + (values - mean) * test.weights[:, wanted] * len(test.cost)

    outcomes = by_item(test.outcomes[:, wanted].T, probs[wanted, :, None]).T
    pay, cost = matmul(outcomes, payments), by_item(test.cost[:, wanted], costs[wanted])
    return {
        "found": found.astype(lead.dtype),
        "routed": (found & offer.routed[wanted]).astype(lead.dtype),
        "holds": (found & holds).astype(lead.dtype),
        "lead": lead,
        "cheating_gain": jnp.where(holds, 0, -lead),
        "pay": pay,
        "premium": pay - cost,
        "accuracy": outcomes[:, 0],
    }


def _cheapest_rule(rows: Float[Array, "row outcome"], prices: Float[Array, " row"]) -> Incentive:
    """Returns the rule that induces the first row; see `PLAIN_EXTRA`."""
    full = cheapest_incentive(rows, prices, 0)
    lead, saved = rows[0, 0] - rows[:, 0], prices[0] - prices
    bonus = jnp.where(lead > tie_tolerance(lead), saved / positive_or_one(lead), 0).max()
    gap = (saved - bonus * lead).max()
    holds = gap <= tie_tolerance(gap) * (bonus + prices[0])
    plain = Incentive(bonus * np.array([1, 0, 0]), bonus * rows[0, 0], gap, status_of(holds))
    saves = plain.expected_payment > (1 + PLAIN_EXTRA) * full.expected_payment
    rule = select(holds & ~(saves & (full.status == Status.SOLVED)), plain, full)
    is_rounding = rule.payments < tie_tolerance(prices) * rule.payments.max()
    return rule.replace(payments=jnp.where(is_rounding, 0, rule.payments))


def _same_cost(costs: Array, own_cost: Array) -> Array:
    return jnp.abs(costs - own_cost) <= gap_tolerance(costs) * own_cost


def _differs(routes: RouteFigures, own_probs: Array, own_cost: Array) -> Bool[Array, " route"]:
    """Marks the usable routes that are not the target under another name."""
    alike = (jnp.abs(routes.probs - own_probs) <= gap_tolerance(own_probs)).all(-1)
    return routes.usable & ~(alike & _same_cost(routes.cost, own_cost))


def _tolerable(routes: RouteFigures, own_probs: Array, own_cost: Array) -> Bool[Array, " route"]:
    """No loss is tolerated at the same cost, as by withholding: any bonus deters that."""
    allowed = jnp.where(_same_cost(routes.cost, own_cost), 0, TOLERANCE)
    return routes.probs[:, 0] > own_probs[0] - allowed - gap_tolerance(own_probs)


def _routes_at_their_best(
    routes: RouteFigures,
    probs: Float[Array, "option outcome"],
    costs: Float[Array, " option"],
    target: Int[Array, ""],
    margin: float,
    tolerant: Bool[Array, ""],
) -> tuple[Float[Array, "route outcome"], Float[Array, " route"]]:
    """Returns each route with fewer wrong answers and a lower cost, by the margin.

    A tolerant rule leaves the tolerable routes alone. Others lie just beyond those, so their margin
    is at most half of the accuracy that they lose, or the pay would have no bound.
    """
    own = probs[target], costs[target]
    same_cost = _same_cost(routes.cost, costs[target])
    right, silent, saved = jnp.where(same_cost, 0, margin) * routes.errors[:, target].T
    loss = jnp.maximum(probs[target, 0] - routes.probs[:, 0], 0)
    right = jnp.where(tolerant, jnp.minimum(right, loss / 2), right)
    rows = routes.probs + jnp.stack([right, -right - silent, silent], -1)
    # A vast payment would exploit a difference that is only rounding.
    rows = jnp.where(jnp.abs(rows - own[0]) <= gap_tolerance(rows), own[0], rows)
    prices = jnp.where(same_cost, costs[target], jnp.maximum(routes.cost - saved, 0))
    counts = _differs(routes, *own) & ~(tolerant & _tolerable(routes, *own))
    return jnp.where(counts[:, None], rows, own[0]), jnp.where(counts, prices, own[1])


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
    same_cost = _same_cost(costs, costs[target])
    width = jnp.where(same_cost, 0, margin)
    angles = (np.arange(SIDES)[:, None] + 0.5) * 2 * np.pi / SIDES
    along, across = (turn(angles) / np.cos(np.pi / SIDES) for turn in (np.cos, np.sin))
    spread = _root(errors[:, 0, 0])
    shared = errors[:, 0, 1] / positive_or_one(spread)
    right = width * spread * along
    silent = width * (shared * along + _root(errors[:, 1, 1] - shared**2) * across)
    corners = probs + jnp.stack([right, -right - silent, silent], -1)
    cheaper = jnp.where(same_cost, costs[target], costs - width * _root(errors[:, 2, 2]))
    rows = jnp.vstack([probs[target], corners.reshape(-1, probs.shape[1])])
    return rows, jnp.append(costs[target], jnp.tile(cheaper, SIDES))


def _root(variance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(variance, 0))
