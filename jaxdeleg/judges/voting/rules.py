"""Judges that give each agent a fixed weight, or a confusion matrix, and add the votes up."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdeleg.checks import check_choice
from jaxdeleg.judges.evidence import Belief, Evidence
from jaxdeleg.judges.voting.first_answers import FirstAnswers
from jaxdeleg.judges.voting.weighted_vote import conclude, sample_worth, weighted_vote
from jaxdeleg.numerics.array_api import ratio, shares, softmax
from jaxdeleg.numerics.peers import consensus_weights, peerrank_weights
from jaxdeleg.numerics.reliability import Confusions, dawid_skene, one_coin, open_softmax
from jaxdeleg.numerics.solving import select
from jaxdeleg.numerics.tally import log_odds_weight, smoothed_accuracy, tally
from jaxdeleg.tables.arrays import Items, Schema


class WeightedJudge(struct.PyTreeNode):
    """A weighted plurality vote. Its probability is the leader's share; ties go to the lowest code.

    Attributes:
        weight: The weight of each agent's vote.
        correlation: Between one agent's samples. At 0 each is a vote; at 1 they share one vote.
    """

    weight: Float[Array, " agent"]
    schema: Schema
    correlation: Float[ArrayLike, ""] = 0.0

    @classmethod
    def fit(cls, items: Items, rule: str = "plurality") -> Self:
        """Fits the weights, without labels.

        Args:
            items: The training items.
            rule: "plurality" for equal weights. "peerrank" (Walsh's PeerRank) and
                "signed-consensus" (after Altafini) derive them from how often agents agree.
        """
        check_choice("rule", rule, "plurality", "peerrank", "signed-consensus")
        if rule == "plurality":
            return cls(jnp.ones(items.num_agents), items.schema)
        answers = FirstAnswers.of(items)
        if rule == "peerrank":
            return cls(peerrank_weights(*answers.agreement_counts()), items.schema)
        return cls(consensus_weights(*answers.agreement_counts(), answers.options), items.schema)

    def __call__(self, evidence: Evidence) -> Belief:
        weight = self.weight * sample_worth(evidence, self.correlation)
        return weighted_vote(evidence, weight, self.schema)


class OddsJudge(struct.PyTreeNode):
    """The log-odds weighted vote: Bayes' rule for independent agents with uniform errors.

    Attributes:
        weight: Log odds; negative for an agent that is worse than chance.
        log_prior: The log prior of each class, relative to a flat prior.
        options: How many answers an item is taken to allow.
        correlation: As in `WeightedJudge`.
    """

    weight: Float[Array, " agent"]
    log_prior: Float[Array, " class"]
    options: Int[Array, ""]
    schema: Schema
    correlation: Float[ArrayLike, ""] = 0.0

    @classmethod
    def fit(cls, items: Items, *, use_labels: bool = True) -> Self:
        """Takes accuracies from the scores or, without labels, from one-coin Dawid-Skene."""
        classes = items.schema.num_classes
        if not use_labels:
            answers = FirstAnswers.of(items)
            weight = one_coin(answers, jnp.ones(items.num_agents))
            return cls(weight, jnp.zeros(classes), answers.options, items.schema)
        options = FirstAnswers.of(items).options
        prior = classes * shares(jax.nn.one_hot(items.label, classes).sum(0) + 1)
        weight = log_odds_weight(voting_accuracy(items), options)
        return cls(weight, jnp.log(prior), options, items.schema)

    def __call__(self, evidence: Evidence) -> Belief:
        votes, classes = evidence.cells_by_option(self.schema).sum(-1), self.schema.num_classes
        prior = jnp.pad(self.log_prior, (0, len(votes) - classes))
        score = tally(votes, self.weight * sample_worth(evidence, self.correlation), prior)
        possible = votes.any(-1) | (jnp.arange(len(votes)) < classes)
        return conclude(votes, score, possible, open_softmax(score, possible, self.options))


class ConfusionJudge(struct.PyTreeNode):
    """Dawid and Skene's model (1979): independent agents with a confusion matrix each.

    It needs classes. An answer that is not a class wins only if it has the most votes.
    """

    prior: Float[Array, " true"]
    confusion: Float[Array, "agent true said"]
    schema: Schema

    @classmethod
    def fit(cls, items: Items, *, use_labels: bool = False) -> Self:
        """Runs Dawid-Skene. With `use_labels`, items whose label is a class keep it."""
        classes = items.schema.num_classes
        named = jax.nn.one_hot(items.answer, classes) * items.available[..., None]
        counts = named.sum(2).reshape(len(items), -1)

        def clamp(posterior: Array) -> Array:
            if not use_labels:
                return posterior
            known = jax.nn.one_hot(items.label, classes)
            return jnp.where(known.any(-1, keepdims=True), known, posterior)

        return cls(*Confusions.fit(counts, dawid_skene(counts, classes, clamp=clamp)), items.schema)

    def __call__(self, evidence: Evidence) -> Belief:
        plurality, classes = weighted_vote(evidence, 1.0, self.schema), self.schema.num_classes
        votes = plurality.votes
        score = Confusions(self.prior, self.confusion).score(votes[:classes].T.ravel())
        posterior = jnp.pad(softmax(score), (0, len(votes) - classes))
        belief = conclude(votes, posterior, jnp.arange(len(votes)) < classes, posterior)
        return select(plurality.leader >= classes, plurality, belief)


def voting_accuracy(items: Items) -> Float[Array, " agent"]:
    """Returns each agent's smoothed accuracy on the items where it cast a vote."""
    voted = items.available & (items.answer >= 0)
    right = ratio((items.score * voted).sum(-1), voted.sum(-1))
    return smoothed_accuracy(right.sum(0), voted.any(-1).sum(0))
