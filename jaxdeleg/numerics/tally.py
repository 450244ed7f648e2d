"""The tally and the tie rule in which every vote ends. They take NumPy or JAX arrays."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdeleg.checks import check_choice
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import AnyArray, namespace, product, ratio, safe_log, shares

TIES = ("lowest", "first", "random", "abstain")
NO_DECISION = -1


def ballots(
    answers: Int[AnyArray, "*batch voter"], options: int
) -> Float[AnyArray, "*batch option voter"]:
    """One-hot encodes the votes.

    Args:
        answers: Each voter's option. A negative answer is no vote.
        options: The number of options.

    Returns:
        1 where a voter chose an option, and 0 elsewhere.
    """
    return 1.0 * (answers[..., None, :] == namespace(answers).arange(options)[:, None])


def tally(votes: AnyArray, points: AnyArray, prior: AnyArray = 0.0) -> AnyArray:
    """Adds up weighted votes. `softmax(score / T)` turns the result into a soft decision.

    Args:
        votes: Counts whose last axis is the kinds of vote.
        points: What one vote of each kind adds. With votes `[option, agent]` it is each agent's
            weight; with votes `[item, agent * said]` it is a row of points for every class.
        prior: The score before any vote.

    Returns:
        The score of each option.
    """
    return prior + product(votes, points)


def leaders(
    score: Float[AnyArray, "*batch option"], possible: AnyArray, tolerance: float = 0.0
) -> Bool[AnyArray, "*batch option"]:
    """Marks the possible options that are within the tolerance of the best of them."""
    score = namespace(score, possible).where(possible, score, -np.inf)
    return possible & (score >= score.max(-1, keepdims=True) - tolerance)


def decide(
    score: Float[AnyArray, "*batch option"],
    possible: AnyArray,
    ties: str = "lowest",
    *,
    heard: Int[AnyArray, "*batch answer"] | None = None,
    key: Any = None,
    tolerance: float = 0.0,
) -> Int[AnyArray, "*batch"]:
    """Picks the option with the highest score.

    Args:
        score: Each option's score.
        possible: Marks the options that may win.
        ties: Among tied options, take the "lowest" index, the one "first" in `heard`, a "random"
            one, or none ("abstain").
        heard: The answers in the order in which they came.
        key: A JAX key or a NumPy `Generator`, for random ties.
        tolerance: Scores within this distance of the best are tied.

    Returns:
        The winner's index, or -1 if there is none.
    """
    check_choice("ties", ties, *TIES)
    if (ties == "first" and heard is None) or (ties == "random" and key is None):
        raise InputError(f"ties={ties!r} needs {'heard' if ties == 'first' else 'key'}")
    tied = leaders(score, possible, tolerance)
    xp, merit = namespace(tied), tied
    if ties == "first":
        assert heard is not None
        earliness = ballots(heard, score.shape[-1]) * xp.arange(heard.shape[-1], 0, -1)
        merit = xp.where(tied, earliness.max(-1), -1)
    elif ties == "random":
        merit = xp.where(tied, _uniform(key, tied.shape), -1)
    decided = tied.sum(-1) == 1 if ties == "abstain" else tied.any(-1)
    return xp.where(decided, merit.argmax(-1), NO_DECISION)


def expected_credit(
    score: Float[AnyArray, "*batch option"],
    possible: AnyArray,
    right: Float[AnyArray, "*#batch option"],
    tolerance: float = 0.0,
) -> Float[AnyArray, "*batch"]:
    """Returns the expected accuracy of a vote whose ties are broken at random.

    Args:
        score: Each option's score.
        possible: Marks the options that may win.
        right: How correct each option is, from 0 to 1.
        tolerance: Scores within this distance of the best are tied.

    Returns:
        The mean of `right` over the leaders: `1/t` if the label is one of `t` tied options.
    """
    tied = leaders(score, possible, tolerance)
    return ratio((tied * right).sum(-1), tied.sum(-1))


def vote_share(score: Float[AnyArray, "*batch option"]) -> Float[AnyArray, "*batch option"]:
    """Returns each option's share of the positive scores. It is not a calibrated probability."""
    return shares(namespace(score).maximum(score, 0))


def log_odds_weight(accuracy: AnyArray, options: AnyArray) -> AnyArray:
    """Returns the optimal weight of an independent voter whose errors are spread evenly.

    For two classes this is the rule of Nitzan and Paroush.

    Args:
        accuracy: The chance that the voter is right.
        options: The number of classes.

    Returns:
        `log((options - 1) * accuracy / (1 - accuracy))`, which is 0 for a voter who guesses.
    """
    accuracy = namespace(accuracy).clip(accuracy, 1e-6, 1 - 1e-6)
    return safe_log((options - 1) * accuracy / (1 - accuracy))


def smoothed_accuracy(right: AnyArray, seen: AnyArray) -> AnyArray:
    """Returns Laplace's estimate, which is never 0 or 1."""
    return (right + 1) / (seen + 2)


def effective_size(size: AnyArray, correlation: AnyArray) -> AnyArray:
    """Returns the effective sample size of a team, by the usual design effect.

    Args:
        size: The number of members.
        correlation: The mean correlation of two members' errors.

    Returns:
        The number of independent members that would be worth as much.
    """
    return ratio(size, 1 + (size - 1) * correlation)


def _uniform(key: Any, shape: tuple[int, ...]) -> AnyArray:
    if isinstance(key, np.random.Generator):
        return key.random(shape)
    import jax

    return jax.random.uniform(key, shape)
