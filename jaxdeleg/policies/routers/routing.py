"""The mechanism that routers share: score the agents, ask the top k at once, and vote."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdeleg.env import Action, Memoryless, Verdict, View
from jaxdeleg.judges import ANY_AGENT, SoloJudge
from jaxdeleg.judges.voting.weighted_vote import weighted_vote
from jaxdeleg.policies.panel import ask_first
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.table import NO_ANSWER


class Ranking(NamedTuple):
    """A router's score for each agent, the number to ask, and the weight of each one's vote."""

    merit: Float[Array, " agent"]
    size: Int[ArrayLike, ""]
    weight: Float[ArrayLike, "#agent"] = 1.0


class Router(Memoryless):
    """A base for policies that differ only in their ranking. They use first samples.

    An agent that cannot be asked is replaced by the next. Ties in the vote go to the lowest code.
    In a table of scores alone, the verdict is the reply that is most likely to be right.

    Attributes:
        solo: Gives each agent's probability of being right; see `backed_vote`.
    """

    solo: SoloJudge

    def rank(self, view: View) -> Ranking:
        """Returns the ranking, which must not depend on any answer."""
        raise NotImplementedError

    def choose(self, view: View) -> Action:
        ranking = self.rank(view)
        return ask_first(jnp.argsort(-ranking.merit), ranking.size, view)

    def decide(self, view: View) -> Verdict:
        weight = jnp.broadcast_to(self.rank(view).weight, view.legal.shape)
        voters = view.asked & (weight > 0)[:, None]
        view = view.replace(asked=voters, answer=jnp.where(voters, view.answer, NO_ANSWER))
        alone = self.solo(view)
        if not self.solo.schema.has_answers:
            return alone.verdict
        return backed_vote(view, weight, alone.probability, self.solo.schema)


def backed_vote(view: View, weight: Array, p_correct: Array, schema: Schema) -> Verdict:
    """Returns a weighted vote. Its probability is the best `p_correct` of the winner's voters."""
    verdict = weighted_vote(view, weight, schema).verdict
    return verdict.replace(probability=((view.answer[:, 0] == verdict.answer) * p_correct).max())


def pool(
    probabilities: Float[Array, "agent class"], weight: Float[Array, "agent *class"]
) -> Float[Array, " class"]:
    """Returns the weighted mean of the agents' class probabilities; uniform without any weight."""
    weight = weight.reshape(len(probabilities), -1)
    mean = (weight * probabilities).sum(0) / jnp.maximum(weight.sum(0), 1e-30) + 1e-12
    return mean / mean.sum()


def pooled_verdict(probabilities: Array, weight: Array) -> Verdict:
    """Returns the most probable class of the pool. Ties go to the first."""
    pooled = pool(probabilities, weight)
    return Verdict(pooled.argmax(), pooled.max(), jnp.array(ANY_AGENT))
