"""Chooses the most accurate policy within a mean cost.

A few cost weights rarely land on the spend that is wanted. Sending a random share of the items to
each of two candidates reaches every point on the line between them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

SHARES = np.arange(1, 100) / 100
SURE = 2.5
"""A budget must hold with this many standard errors to spare, as the best of many is taken."""
WORTH_MIXING = 0.002
"""A mix must beat single candidates by this much accuracy."""

ByCandidate = Float[np.ndarray, "candidate item"]


def best_within(
    score: ByCandidate, cost: ByCandidate, budget: float
) -> Float[np.ndarray, " candidate"] | None:
    """Returns the shares of the most accurate mix whose mean cost surely fits, if there is one."""
    mixes = _Mixes.of(_frontier(score, cost))
    accuracy, _ = mixes.mean_and_error(score)
    spend, error = mixes.mean_and_error(cost)
    fits = spend + SURE * error <= budget * (1 + 1e-6)
    accuracy -= mixes.mixed * WORTH_MIXING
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
        first, second = (np.append(alone, side.repeat(len(SHARES))) for side in pairs)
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
