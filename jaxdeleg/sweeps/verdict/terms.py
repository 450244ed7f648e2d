"""The terms on which a policy, or a coin between two, is held against the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.sweeps.verdict.baselines import PERCENTILE
from jaxdeleg.sweeps.verdict.bounds import ONE_TEST, RISK, effective_items, lower_bound, upper_bound
from jaxdeleg.sweeps.verdict.crossfit import MAX_ITEMS
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.recall import class_weights, hides_rare_classes
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.tables import AnswerTable

NEGLIGIBLE = 0.02
"""A smaller saving than this is none."""
MORE_ITEMS = 2 ** np.arange(0.125, 13, 0.125)
"""The multiples of a table's size among which the one that would settle a verdict is sought."""

Mix = tuple[tuple[Rung, float], ...]
"""One rung, or two between which a coin decides, each with its share of the items."""


class Estimate(NamedTuple):
    """A mean over items with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Float[np.ndarray, " item"], items: float) -> Self:
        mean, error = float(values.mean()), float(values.std()) / math.sqrt(items)
        half = float(ndtri(1 - RISK / 2)) * error
        return cls(mean, mean - half, mean + half)


def alone(rung: Rung) -> Mix:
    """Returns the mix that gives a rung all items."""
    return ((rung, 1.0),)


def blend(parts: Sequence[Outcomes], shares: Sequence[float]) -> Outcomes:
    """Returns the expected outcomes when a coin with these odds picks the policy."""
    return jax.tree.map(lambda *leaves: np.array(shares) @ np.array(leaves, float), *parts)


def saving_of(cost: np.ndarray, baseline: np.ndarray, items: float) -> Estimate:
    """Returns the share of the baseline's bill that is saved, paired by item."""
    if not (bill := baseline.mean(dtype=float)):
        return Estimate(0.0, 0.0, 0.0)
    # The ratio of two means, made linear in each item's costs (the delta method).
    ratio = cost.mean(dtype=float) / bill
    return Estimate.of(1 - ratio - (cost - ratio * baseline.astype(float)) / bill, items)


def usual_latency(parts: Sequence[Outcomes], shares: Sequence[float] = (1.0,)) -> float | None:
    """Returns the 95th percentile of the latency of a mix; None without latencies."""
    if parts[0].latency is None:
        return None
    latency = np.concatenate([np.asarray(part.latency) for part in parts])
    weights = np.repeat(shares, len(latency) // len(parts))
    return float(np.quantile(latency, PERCENTILE, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True, eq=False)
class Terms:
    """A baseline, and how far a policy may fall behind it.

    Attributes:
        items: How many independent items the ladder's are worth.
        class_weight: If given, the margin must also hold for the scores under these weights.
        max_latency: A bound on the 95th percentile of latency.
    """

    baseline: Rung
    margin: float
    items: float
    class_weight: Float[np.ndarray, " item"] | None
    max_latency: float | None

    @classmethod
    def of(cls, table: AnswerTable, baseline: Rung, goal: Goal) -> Self:
        """Returns a goal's terms, which cover recall where one class dominates."""
        needs_recall = hides_rare_classes(table.label, float(baseline.outcomes.score.mean()))
        weight = class_weights(table.label) if needs_recall else None
        items = effective_items(table.family)
        return cls(baseline, float(goal.margin), items, weight, goal.max_latency)

    def saving(self, mix: Mix) -> Estimate:
        cost = np.sum([share * rung.outcomes.cost.astype(float) for rung, share in mix], 0)
        return saving_of(cost, self.baseline.outcomes.cost, self.items)

    def differences(self, mix: Mix) -> Float[np.ndarray, " item"]:
        score = np.sum([share * rung.outcomes.score.astype(float) for rung, share in mix], 0)
        return score - self.baseline.outcomes.score

    def is_eligible(self, mix: Mix) -> bool:
        """Returns whether a mix surely saves and is quick enough. No label has a part in that."""
        saving = self.saving(mix)
        return saving.mean > NEGLIGIBLE and saving.low > 0 and self.is_quick(mix)

    def is_quick(self, mix: Mix) -> bool:
        """Returns whether surely no more than 5% of items take longer than `max_latency`.

        The baseline was not picked among many, and so needs no room for chance.
        """
        if (limit := self.max_latency) is None:
            return True
        late = sum(share * np.mean(np.array(rung.outcomes.latency) > limit) for rung, share in mix)
        error = math.sqrt(PERCENTILE * (1 - PERCENTILE) / self.items)
        room = 0.0 if mix == alone(self.baseline) else ONE_TEST * error
        return bool(late <= max(1 - PERCENTILE - room, 0))

    def passes(self, mix: Mix, critical: float) -> bool:
        """Returns whether a mix is within the margin, with so many standard errors to spare."""
        return bool(self._worst(self.differences(mix), self.items, critical) >= -self.margin)

    def could_pass(self, differences: Float[np.ndarray, " item"]) -> bool:
        """Returns whether a policy is not clearly outside the margin."""
        return upper_bound(differences, self.items) >= -self.margin

    def items_needed(self, rung: Rung, critical: float) -> float:
        """Returns how many items would show a rung within the margin; infinity if none would.

        A rung that looks worse than half the margin but could be the baseline's equal is taken to
        be half the margin worse.
        """
        differences = self.differences(alone(rung))
        weight = 1 if self.class_weight is None else self.class_weight
        worse = min(differences, differences * weight, key=np.mean)
        shortfall, most = max(-self.margin / 2 - worse.mean(), 0), max(np.abs(worse).max(), 1)
        if shortfall and upper_bound(worse / most, self.items) < 0:
            return math.inf
        bounds = self._worst(differences, self.items * MORE_ITEMS, critical) + shortfall
        sizes = len(differences) * MORE_ITEMS
        return sizes.min(where=(bounds >= -self.margin) & (sizes <= MAX_ITEMS), initial=math.inf)

    def recall_bound(
        self, differences: np.ndarray, items: float | np.ndarray, critical: float
    ) -> np.ndarray:
        """Returns the lower bound of the difference in mean recall over classes."""
        assert self.class_weight is not None
        most = self.class_weight.max()
        return most * lower_bound(differences * self.class_weight / most, items, critical)

    def _worst(
        self, differences: np.ndarray, items: float | np.ndarray, critical: float
    ) -> np.ndarray:
        bound = lower_bound(differences, items, critical)
        if self.class_weight is None:
            return bound
        return np.minimum(bound, self.recall_bound(differences, items, critical))
