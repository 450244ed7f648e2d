"""The ways in which a provider can choose item by item: cascades, routers and withholding."""

import enum
from itertools import combinations
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.incentives.efforts import FREE_OPTIONS, Efforts
from jaxdeleg.numerics.array_api import shares
from jaxdeleg.numerics.batching import map_chunks
from jaxdeleg.numerics.linear import solve_or_zero
from jaxdeleg.numerics.solving import matmul
from jaxdeleg.numerics.xla import stored
from jaxdeleg.tables.arrays import Items
from jaxdeleg.tables.table import NO_ANSWER

MAX_ROUTED_AGENTS = 8
"""Routes use the agents that the fewest others beat in both accuracy and cost."""
LEVELS = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9])
"""The quantiles of a signal that are tried as its threshold."""
MIN_ITEMS = 30
"""A route needs its agents' rows on this many items, or on half of all."""
ROUTES_AT_ONCE = 4
"""So many routes share one reading of the options' influences, and still fit the cache."""
BLANK = -1.0
"""The signal of a reply without an answer, or of one that its witness contradicts."""


class Signal(enum.IntEnum):
    """What makes a route pass an item on."""

    CONFIDENCE = 0  # The first agent is unsure, or gives no answer.
    AGREEMENT = 1  # It disagrees with a witness.
    FEATURES = 2  # The item's features favour the second option; the first agent is not called.


class Route(NamedTuple):
    """The provider's rule for passing an item from a first agent to a second option.

    It takes the first agent's answer if its signal is above the threshold. The second option may be
    free, so withholding is a route to not answering. The witness is the agent whose answer
    `AGREEMENT` compares with the first; for other signals it is the first agent itself.
    """

    signal: Int[Array, "*route"]
    first: Int[Array, "*route"]
    witness: Int[Array, "*route"]
    second: Int[Array, "*route"]
    threshold: Float[Array, "*route"]


class RouteFigures(NamedTuple):
    """What routes gave on some items.

    Attributes:
        passed_on: The share of items that went to the second option.
        errors: The standard errors of the share right, the share without an answer and the cost,
            each less that of an option, paired by item.
        usable: Whether the route has enough items, and passes on some of them but not all.
    """

    probs: Float[Array, "*route outcome"]
    cost: Float[Array, "*route"]
    passed_on: Float[Array, "*route"]
    errors: Float[Array, "*route option 3"]
    usable: Bool[Array, "*route"]


class Routes(struct.PyTreeNode):
    """All routes, and for each half of the fitting items a ridge regression of options' scores."""

    routes: Route
    weights: Float[Array, "2 feature option"] | None

    @classmethod
    def fit(cls, items: Items, efforts: Efforts) -> Self:
        """Returns the routes among the best agents, with thresholds from these items."""
        agents = _least_dominated(efforts, items.num_agents)
        count = len(agents)
        options = jnp.append(agents, items.num_agents + jnp.arange(len(FREE_OPTIONS)))
        weights = None if items.features is None else _ridge_by_half(items.features, efforts)
        replies = _Replies.of(items, _forecast(weights, items, efforts, held_out=False))

        def family(signal: Signal, starts: list[tuple[int, int]], levels: np.ndarray) -> Route:
            """Joins each first agent and witness to every other option, at each threshold."""
            rows = [(*pair, k) for pair in starts for k in range(len(options)) if k not in pair]
            first, witness, second = options[np.array(rows).T]
            route = Route(jnp.full(len(rows), signal.value), first, witness, second, 0.0 * first)

            def quantiles(route: Route) -> Array:
                values = jnp.where(replies.available[route.first], replies.signal(route), jnp.nan)
                return jnp.nanquantile(values[0], levels, method="lower")

            if not len(levels):
                return route._replace(threshold=route.threshold + BLANK)
            thresholds = jax.lax.map(quantiles, route).ravel()
            repeated = jax.tree.map(lambda leaf: leaf.repeat(len(levels)), route)
            return repeated._replace(threshold=thresholds)

        alone, schema = [(agent, agent) for agent in range(count)], items.schema
        families = [family(Signal.CONFIDENCE, alone, LEVELS[:0])]
        if schema.has_confidence:
            families.append(family(Signal.CONFIDENCE, alone, LEVELS))
        if schema.has_answers and count > 1:
            pairs = list(combinations(range(count), 2))
            families.append(family(Signal.AGREEMENT, pairs, LEVELS[:0]))
        if weights is not None:
            families.append(family(Signal.FEATURES, alone, LEVELS))
        return cls(jax.tree.map(lambda *parts: jnp.concatenate(parts), *families), weights)

    def measure(self, items: Items, efforts: Efforts, *, held_out: bool) -> RouteFigures:
        """Plays every route on the items that its agents all have rows for.

        Args:
            items: The items that `fit` was given, or new ones if `held_out`.
            efforts: The `Efforts` of the same items.
        """
        replies = _Replies.of(items, _forecast(self.weights, items, efforts, held_out))
        blank = (items.answer == NO_ANSWER) & items.schema.has_answers
        cells = jnp.stack([items.score, blank * (1 - items.score), items.cost], 2)
        by_option = cells, efforts.values()[..., None], efforts.present
        cells, values, has_row = stored(jax.tree.map(_items_last, by_option))
        influences = stored(efforts.influences().T)
        squares, only_cost = (influences**2).sum(-1), np.array([0, 0, 1])[:, None, None]

        def play(route: Route) -> RouteFigures:
            sampled = replies.available[route.first] & replies.available[route.witness]
            counted = sampled & has_row[route.second]
            passes, own = replies.signal(route) <= route.threshold, cells[route.first]
            wasted = own * only_cost * (route.signal != Signal.FEATURES)
            found = jnp.where(passes, values[route.second] + wasted, own)
            found += cells[route.witness] * only_cost * (route.signal == Signal.AGREEMENT)
            by_sample = shares(counted.astype(cells.dtype), 0)
            found = stored((by_sample * found).sum(1))
            passed, kept = (_total((by_sample * side).sum(0)) for side in (passes, ~passes))
            count = (passed + kept).round()
            weight = 1 / jnp.maximum(count, 1)
            right, silent, cost = mean = _total(found) * weight
            influence = stored(weight * (found - counted.any(0) * mean[:, None]))
            shared = jnp.einsum("ki,koi->ko", influence, influences, precision="highest")
            variance = (_total(influence**2)[:, None] + squares - 2 * shared).T
            variance += weight**2 * np.array([1, 0, 0])  # As in `Efforts.errors`.
            return RouteFigures(
                probs=jnp.stack([right, 1 - right - silent, silent]),
                cost=cost,
                passed_on=passed * weight,
                errors=jnp.sqrt(jnp.maximum(variance, 0)),
                usable=(passed > 0) & (kept > 0) & (count >= min(MIN_ITEMS, len(items) / 2)),
            )

        return map_chunks(jax.vmap(lambda *parts: play(Route(*parts))), ROUTES_AT_ONCE, self.routes)


class _Replies(NamedTuple):
    """What signals are made of. Items come last, so that a route reads whole rows."""

    available: Bool[Array, "agent sample item"]
    answer: Int[Array, "agent sample item"]
    confidence: Float[Array, "agent sample item"]
    forecast: Float[Array, "option item"]

    @classmethod
    def of(cls, items: Items, forecast: Float[Array, "item option"]) -> Self:
        blank = (items.answer == NO_ANSWER) & items.schema.has_answers
        sure = jnp.where(blank, BLANK, 0.0 if items.confidence is None else items.confidence)
        return stored(cls(*map(_items_last, (items.available, items.answer, sure, forecast))))

    def signal(self, route: Route) -> Float[Array, "sample item"]:
        agrees = self.answer[route.first] == self.answer[route.witness]
        reply = jnp.where(agrees, self.confidence[route.first], BLANK)
        lead = self.forecast[route.first] - self.forecast[route.second]
        return jnp.where(route.signal == Signal.FEATURES, lead, reply)


def _items_last(values: Array) -> Array:
    return jnp.moveaxis(values, 0, -1)


def _total(values: Float[Array, "*rows item"]) -> Float[Array, "*rows"]:
    """Sums over items by a product, as XLA does not vectorise a sum of floats on a CPU."""
    return matmul(values, jnp.ones(values.shape[-1], values.dtype))


def _least_dominated(efforts: Efforts, agents: int) -> Int[Array, " kept"]:
    probs, costs = efforts.means()
    accuracy, cost = probs[:agents, 0], costs[:agents]
    betters = ((accuracy > accuracy[:, None]) & (cost <= cost[:, None])).sum(1)
    return jnp.lexsort((-accuracy, betters))[:MAX_ROUTED_AGENTS]


def _ridge_by_half(
    features: Float[Array, "item feature"], efforts: Efforts
) -> Float[Array, "2 feature option"]:
    """Predicts each option's score less its mean, from the even items and from the odd ones."""
    surplus = efforts.present * (efforts.outcomes[..., 0] - efforts.means()[0][:, 0])

    def ridge(inputs: Array, targets: Array) -> Array:
        gram, size = matmul(inputs.T, inputs), inputs.shape[1]
        scale = jnp.maximum(jnp.trace(gram) / size, 1e-12)
        damped = gram / scale + 0.1 * jnp.eye(size)
        return solve_or_zero(damped, matmul(inputs.T, targets) / scale)

    return jnp.stack([ridge(features[half::2], surplus[half::2]) for half in range(2)])


def _forecast(
    weights: Array | None, items: Items, efforts: Efforts, held_out: bool
) -> Float[Array, "item option"]:
    """A fitting item gets the forecast of the half that it is not in."""
    if weights is None or items.features is None:
        return jnp.zeros_like(efforts.cost)
    from_even, from_odd = matmul(items.features, weights)
    if held_out:
        return (from_even + from_odd) / 2
    return jnp.where(jnp.arange(len(items))[:, None] % 2 == 0, from_odd, from_even)
