"""The fixed points that a recommendation is measured against or can fall back on."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need
from jaxdeleg.judges import SoloJudge
from jaxdeleg.policies import Panel

BASELINE, CHEAPEST, NOBODY = ANCHORS = range(3)


@dataclass(frozen=True)
class Anchors:
    """Fits three panels in one program: the baseline agent, the cheapest agent, and nobody.

    They take the place of a trial's cost weights. Where the baseline has no row, the most accurate
    agent that has one stands in; for the cheapest, the next cheapest.

    Attributes:
        baseline: An agent's index, or None for the most accurate on train and validation items.
    """

    baseline: int | None
    needs: ClassVar[tuple[Need, ...]] = ()

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Panel, Metrics]:
        # Without curves over confidence the judge compiles faster, and decides the same.
        known = (train + validation).replace(confidence=None)
        merit = known.accuracy()
        if self.baseline is not None:
            merit = merit.at[self.baseline].set(jnp.inf)
        return Panel(jnp.lexsort((params.expected_cost, -merit)), 1, SoloJudge.fit(known)), {}

    def fit_weights(
        self, train: Items, validation: Items, params: EnvParams, _: Array, key: PRNGKeyArray
    ) -> tuple[Panel, Metrics]:
        baseline, metrics = self.fit(train, validation, params, key)
        by_price = jnp.argsort(params.expected_cost[baseline.order])
        cheapest = baseline.replace(order=baseline.order[by_price])
        panels = baseline, cheapest, baseline.replace(size=0)
        return jax.tree.map(lambda *leaves: jnp.array(leaves), *panels), metrics
