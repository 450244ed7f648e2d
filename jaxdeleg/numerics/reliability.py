"""Dawid and Skene's EM: how reliable agents are, and what is true, without labels.

It takes NumPy or JAX arrays, and counts may be a SciPy sparse array.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from jaxtyping import Float

from jaxdeleg.numerics.array_api import (
    AnyArray,
    namespace,
    product,
    repeat,
    safe_log,
    shares,
    softmax,
)
from jaxdeleg.numerics.tally import log_odds_weight, smoothed_accuracy, tally

ITERATIONS = 100
SMOOTHING = 0.01

Clamp = Callable[[AnyArray], AnyArray]
"""Overwrites a posterior with the labels that are known."""


class Confusions(NamedTuple):
    """The parameters of Dawid and Skene's model: class priors and each agent's confusion matrix."""

    prior: Float[AnyArray, " true"]
    confusion: Float[AnyArray, "agent true said"]

    @classmethod
    def fit(
        cls,
        counts: Float[AnyArray, "item agent_said"],
        posterior: Float[AnyArray, "item true"],
        smoothing: float = SMOOTHING,
    ) -> "Confusions":
        """The M step. `smoothing` is added to each count of a confusion matrix."""
        return cls(shares(posterior.sum(0)), shares(expected_counts(counts, posterior) + smoothing))

    def score(self, counts: Float[AnyArray, "*item agent_said"]) -> Float[AnyArray, "*item true"]:
        """Returns the log of the joint chance of the answers and each class."""
        points = safe_log(self.confusion).swapaxes(1, 2).reshape(-1, len(self.prior))
        return tally(counts, points, safe_log(self.prior))


def expected_counts(
    counts: Float[AnyArray, "item agent_said"], posterior: Float[AnyArray, "item true"]
) -> Float[AnyArray, "agent true said"]:
    """Returns how often each agent is expected to have given each answer to each true class."""
    classes = posterior.shape[1]
    return product(counts.T, posterior).T.reshape(classes, -1, classes).swapaxes(0, 1)


def dawid_skene(
    counts: Float[AnyArray, "item agent_said"],
    classes: int,
    *,
    iterations: int = ITERATIONS,
    smoothing: float = SMOOTHING,
    clamp: Clamp = lambda posterior: posterior,
    fit: Callable[[AnyArray, AnyArray], Confusions] | None = None,
) -> Float[AnyArray, "item true"]:
    """Infers the true classes by expectation maximisation (Dawid and Skene, 1979).

    It starts from the vote shares and finds a local optimum.

    Args:
        counts: How often each agent named each class, in column `agent * classes + class`.
        classes: The number of classes.
        iterations: The number of EM steps.
        smoothing: A pseudo-count added to each entry of a confusion matrix.
        clamp: Overwrites the posterior of the items whose labels are known.
        fit: Replaces the M step, `Confusions.fit`. It takes the counts and the posterior.

    Returns:
        The posterior probability of each class for each item.
    """
    xp = namespace(counts)
    estimate = fit or partial(Confusions.fit, smoothing=smoothing)
    votes = tally(counts, xp.tile(xp.eye(classes), (counts.shape[1] // classes, 1)))

    def step(posterior: AnyArray) -> AnyArray:
        return clamp(softmax(estimate(counts, posterior).score(counts)))

    return repeat(step, clamp(shares(votes)), iterations)


class Contest(Protocol):
    """Votes for options that need not mean the same on different items."""

    @property
    def options(self) -> AnyArray:
        """How many answers an item is taken to allow."""

    def score(self, weight: Float[AnyArray, " agent"]) -> AnyArray:
        """Returns the tally of every option of every item."""

    def backing(self, values: AnyArray) -> Float[AnyArray, " agent"]:
        """Returns each agent's sum of the values of the options that it voted for."""

    def share(self, score: AnyArray) -> AnyArray:
        """Returns each option's share of its item's score."""

    def posterior(self, score: AnyArray) -> AnyArray:
        """Returns the `open_softmax` of each item's scores."""


def one_coin(
    contest: Contest,
    agents: Float[AnyArray, " agent"],
    *,
    iterations: int = ITERATIONS,
    clamp: Clamp = lambda posterior: posterior,
    fit: Callable[[AnyArray, AnyArray], AnyArray] = smoothed_accuracy,
) -> Float[AnyArray, " agent"]:
    """Fits the one-coin Dawid-Skene model, in which each agent has a single accuracy.

    Args:
        contest: The votes.
        agents: The weights of the first vote, usually all 1.
        iterations: The number of EM steps.
        clamp: Overwrites the posterior of the items whose labels are known.
        fit: The M step: each agent's accuracy, from its expected right answers and all its answers.

    Returns:
        Each agent's log-odds weight.
    """
    first = contest.score(agents)
    seen = contest.backing(namespace(first).ones_like(first))

    def weights(posterior: AnyArray) -> AnyArray:
        accuracy = fit(contest.backing(clamp(posterior)), seen)
        return log_odds_weight(accuracy, contest.options)

    def step(weight: AnyArray) -> AnyArray:
        return weights(contest.posterior(contest.score(weight)))

    return repeat(step, weights(contest.share(first)), iterations - 1)


def open_softmax(
    score: Float[AnyArray, "*item option"], possible: AnyArray, options: AnyArray
) -> Float[AnyArray, "*item option"]:
    """Returns a softmax over the `possible` options, in which the other `options` have logit 0."""
    xp = namespace(score)
    others = xp.maximum(options - possible.sum(-1, keepdims=True), 0)
    rest = xp.where(others > 0, safe_log(others), -xp.inf)
    return softmax(xp.concatenate([xp.where(possible, score, -xp.inf), rest], -1))[..., :-1]
