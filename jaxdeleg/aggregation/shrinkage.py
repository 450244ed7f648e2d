"""Dawid and Skene's EM with empirical-Bayes priors, for agents who gave few answers.

An agent's confusion matrix is shrunk towards one that has only its accuracy, and that accuracy
towards the crowd's. The strength of each prior is estimated from how much more the agents differ
than chance would make them. So a thin crowd gets about a plurality vote, and a dense one about the
classic estimate.
"""

import numpy as np
from jaxtyping import Float

from jaxdeleg.numerics.array_api import AnyArray, ratio, shares
from jaxdeleg.numerics.reliability import Confusions, expected_counts

STRENGTHS = 0.5, 1e6
"""The bounds on a prior's strength, in pseudo-counts."""
CROWD_PRIOR = 2, 1
"""Right and wrong answers added to the crowd's, so that a few votes do not look like chance."""
DOUBT = 1.0
"""Agents are taken to differ only by what exceeds chance by this many standard errors."""


def shrunk(
    counts: Float[np.ndarray, "*row outcome"], centre: Float[np.ndarray, "*#row outcome"]
) -> Float[np.ndarray, "*row outcome"]:
    """Returns each row's posterior mean under a Dirichlet prior around the centre.

    The prior's strength matches the moments: with `k` outcomes and strength `s`, Pearson's
    statistic for a row of `n` counts has the mean `(k - 1) * (1 + (n - 1) / (s + 1))`.
    """
    total, freedom = counts.sum(-1, keepdims=True), counts.shape[-1] - 1
    expected = total * centre
    pearson = ratio((counts - expected) ** 2, expected).sum(-1, keepdims=True)
    pairs = np.maximum(total - 1, 0)
    weight = pairs / (pairs + 10)  # A row says more as it grows, until the prior hardly counts.
    noise = np.sqrt(2 * freedom * (weight**2).sum())
    excess = (weight * (pearson - freedom)).sum() - DOUBT * noise
    strength = freedom * (weight * pairs).sum() / excess - 1 if excess > 0 else np.inf
    return shares(counts + np.clip(strength, *STRENGTHS) * centre)


def shrunk_accuracy(
    right: Float[np.ndarray, " agent"], seen: Float[np.ndarray, " agent"]
) -> Float[np.ndarray, " agent"]:
    """Returns each agent's accuracy, shrunk towards the crowd's."""
    counts = np.column_stack([right, seen - right])
    return shrunk(counts, shares(counts.sum(0) + CROWD_PRIOR))[:, 0]


def shrunk_confusions(counts: AnyArray, posterior: Float[np.ndarray, "item true"]) -> Confusions:
    """The M step, with the arguments of `Confusions.fit`."""
    seen = expected_counts(counts, posterior)
    size, pooled = posterior.shape[1], seen.sum(0)
    diagonal = np.eye(size, dtype=bool)
    usual = (np.trace(pooled) + CROWD_PRIOR[0]) / (pooled.sum() + sum(CROWD_PRIOR))
    crowd = shrunk(pooled, np.where(diagonal, usual, (1 - usual) / max(size - 1, 1)))
    accuracy = shrunk_accuracy(np.trace(seen, axis1=1, axis2=2), seen.sum((1, 2)))[:, None, None]
    centre = shares(crowd * np.where(diagonal, accuracy / usual, (1 - accuracy) / (1 - usual)))
    return Confusions(shrunk(posterior.sum(0), np.full(size, 1 / size)), shrunk(seen, centre))
