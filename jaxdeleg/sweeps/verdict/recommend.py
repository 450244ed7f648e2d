"""Chooses among candidates on one seed's validation items. No test item reaches this file.

A few cost weights rarely land on the accuracy or the spend that is wanted. Sending a random share
of the items to each of two candidates reaches every point on the line between them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

SHARES = np.arange(1, 100) / 100
SURE = 2.5
"""A margin or a budget must hold with this many standard errors to spare. That is more than two
because the best of many is taken, and most candidates have already seen the validation items."""
EQUAL = 1.0
"""A candidate that trails the baseline by fewer standard errors than this counts as its equal."""
UNSEEN = 4.0
"""The error allows for this many more items on which a candidate and the baseline differ, as the
Agresti-Coull interval does. Otherwise a few items without any difference would pass for proof."""
WORTH_MIXING = 0.02
"""A mix must beat single candidates by this share of the baseline's cost,"""
WORTH_MIXING_ACCURACY = 0.002
"""or, under a budget, by this much accuracy."""

ByCandidate = Float[np.ndarray, "candidate item"]


def cheapest_equal(
    score: ByCandidate,
    cost: ByCandidate,
    margin: float,
    class_weight: Float[np.ndarray, " known"] | None = None,
) -> Float[np.ndarray, " candidate"]:
    """Returns the shares of the cheapest mix that is as accurate as candidate 0, the baseline.

    The mix must not be visibly worse than the baseline, and must be surely within the margin of
    it. The baseline always qualifies. With `class_weight`, the same goes for the weighted score.
    Those weights go on past these items to the training items, where a class may occur alone.
    """
    items = score.shape[1]
    weights = [np.ones(1)] if class_weight is None else [np.ones(1), class_weight]
    frontiers = [_frontier(score * weight[:items], cost) for weight in weights]
    mixes = _Mixes.of(np.union1d(0, np.concatenate(frontiers)))  # The baseline comes first.
    spend, _ = mixes.mean_and_error(cost)
    spend += mixes.mixed * WORTH_MIXING * cost[0].mean()
    exposed, _ = mixes.mean_and_error(np.arange(len(score))[:, None] > 0)
    for weight in weights:
        gain, error = mixes.mean_and_error(weight[:items] * (score - score[0]))
        doubt = np.hypot(error, exposed * weight.max() * np.sqrt(UNSEEN) / items)
        # Two other candidates can be mixed to match the baseline exactly, and so get no allowance.
        allowance = EQUAL * error * (~mixes.mixed | (mixes.first == 0))
        spend[(gain + allowance < 0) | (gain - SURE * doubt < -margin)] = np.inf
    return mixes.shares(spend.argmin(), len(score))


def best_within(
    score: ByCandidate, cost: ByCandidate, budget: float
) -> Float[np.ndarray, " candidate"] | None:
    """Returns the shares of the most accurate mix whose mean cost surely fits, if there is one."""
    mixes = _Mixes.of(_frontier(score, cost))
    accuracy, _ = mixes.mean_and_error(score)
    spend, error = mixes.mean_and_error(cost)
    fits = spend + SURE * error <= budget * (1 + 1e-6)
    accuracy -= mixes.mixed * WORTH_MIXING_ACCURACY
    best = np.where(fits, accuracy, -np.inf).argmax()
    return mixes.shares(best, len(score)) if fits.any() else None


def _frontier(score: ByCandidate, cost: ByCandidate) -> Int[np.ndarray, " kept"]:
    """Returns the candidates that beat all cheaper ones, cheapest first; of equals, the first."""
    accuracy = score.mean(1)
    order = np.lexsort((-accuracy, cost.mean(1)))
    record = np.maximum.accumulate(accuracy[order])
    return order[np.diff(record, prepend=-np.inf) > 0]


class _Mixes(NamedTuple):
    """Each of the `kept` candidates alone, then each pair of them at each share for the first."""

    kept: Int[np.ndarray, " kept"]
    first: Int[np.ndarray, " mix"]
    second: Int[np.ndarray, " mix"]
    share: Float[np.ndarray, " mix"]

    @classmethod
    def of(cls, kept: np.ndarray) -> "_Mixes":
        alone, pairs = np.arange(len(kept)), np.triu_indices(len(kept), 1)
        first, second = (np.append(alone, each.repeat(len(SHARES))) for each in pairs)
        share = np.append(np.ones(len(kept)), np.tile(SHARES, len(pairs[0])))
        return cls(kept, first, second, share)

    @property
    def mixed(self) -> np.ndarray:
        return self.first != self.second

    def mean_and_error(self, values: ByCandidate) -> tuple[np.ndarray, np.ndarray]:
        """Returns each mix's expected mean over the items, and its standard error."""
        kept, first, second, share = self
        mean, covariance = values[kept].mean(1), np.atleast_2d(np.cov(values[kept], bias=True))
        variance = (
            share**2 * covariance[first, first]
            + 2 * share * (1 - share) * covariance[first, second]
            + (1 - share) ** 2 * covariance[second, second]
        )
        error = np.sqrt(np.maximum(variance, 0) / max(values.shape[1] - 1, 1))
        return share * mean[first] + (1 - share) * mean[second], error

    def shares(self, mix: np.intp, candidates: int) -> np.ndarray:
        members = self.kept[[self.first[mix], self.second[mix]]]
        return np.bincount(members, [self.share[mix], 1 - self.share[mix]], candidates).round(2)
