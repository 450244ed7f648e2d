"""The weighted vote that all fixed voting rules share."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxdeleg.judges.evidence import ANY_AGENT, Belief, Evidence, Verdict
from jaxdeleg.numerics.tally import decide, effective_size, tally, vote_share
from jaxdeleg.tables.arrays import Schema


def weighted_vote(evidence: Evidence, weight: Float[ArrayLike, "#agent"], schema: Schema) -> Belief:
    """Gives each paid answer its agent's weight. Ties go to the lowest code.

    An option's probability is its share of all the weight cast, which is not calibrated.
    """
    votes = evidence.cells_by_option(schema).sum(-1)
    score = tally(votes, jnp.broadcast_to(weight, votes.shape[-1:]))
    return conclude(votes, score, votes.any(-1), vote_share(score))


def conclude(
    votes: Float[Array, "option agent"],
    score: Float[Array, " option"],
    possible: Bool[Array, " option"],
    probability: Float[Array, " option"],
) -> Belief:
    """Returns a `Belief` whose verdict is the best-scoring possible option, if any voted."""
    answer = decide(score, possible & votes.any())
    leader = jnp.maximum(answer, 0)
    p_leader = jnp.where(answer >= 0, probability[leader], 0.0)
    return Belief(probability, votes, leader, Verdict(answer, p_leader, jnp.array(ANY_AGENT)))


def sample_worth(evidence: Evidence, correlation: Float[ArrayLike, ""]) -> Float[Array, " agent"]:
    """Returns the weight of one of an agent's `m` samples: from 1, to `1/m` if all alike."""
    samples = jnp.maximum((evidence.answer >= 0).sum(-1), 1)
    return effective_size(samples, correlation) / samples
