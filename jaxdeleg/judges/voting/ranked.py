"""Judges that read an agent's repeated samples as its ranking, or its rating, of the answers."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxdeleg.judges.evidence import Belief, Evidence
from jaxdeleg.judges.voting.rules import voting_accuracy
from jaxdeleg.judges.voting.weighted_vote import conclude
from jaxdeleg.numerics.array_api import ratio, shares
from jaxdeleg.numerics.peers import borda_points, lead_over_unnamed, peer_merit
from jaxdeleg.numerics.tally import tally, vote_share
from jaxdeleg.tables.arrays import Items, Schema


class BordaJudge(struct.PyTreeNode):
    """A Borda count in which each agent ranks the answers by how often it gave them.

    With one sample of each agent it picks what plurality does.
    """

    weight: Float[Array, " agent"]
    schema: Schema

    @classmethod
    def fit(cls, items: Items) -> Self:
        """Weighs all agents alike."""
        return cls(jnp.ones(items.num_agents), items.schema)

    def __call__(self, evidence: Evidence) -> Belief:
        cells, answer = evidence.cells_by_option(self.schema), evidence.answer
        votes = cells.sum(-1)
        backed = votes.any(-1)
        options = (backed | (jnp.arange(len(votes)) < self.schema.num_classes)).sum()
        same = answer[:, :, None] == answer[:, None, :]
        names = (answer >= 0) & (same.argmax(-1) == jnp.arange(answer.shape[-1]))
        points = borda_points(same.sum(-1), names)
        lead = names * lead_over_unnamed(points, names.sum(-1, keepdims=True), options)
        score = tally((cells * lead).sum(-1), self.weight)
        return conclude(votes, score, backed, vote_share(score))


class PeerJudge(struct.PyTreeNode):
    """Takes the first answer of the agent whom the others rate highest.

    An agent rates an answer by the share of its own samples that match it.
    """

    reputation: Float[Array, " agent"]
    schema: Schema

    @classmethod
    def fit(cls, items: Items) -> Self:
        """Takes each agent's accuracy as its reputation."""
        return cls(voting_accuracy(items), items.schema)

    def __call__(self, evidence: Evidence) -> Belief:
        cells, answer = evidence.cells_by_option(self.schema), evidence.answer
        votes, samples = cells.sum(-1), (answer >= 0).sum(-1)
        own = jnp.take_along_axis(answer, (answer >= 0).argmax(-1, keepdims=True), -1)[:, 0]
        rating = ratio((answer[:, None, :] == own[:, None]).sum(-1), samples[:, None])
        merit = peer_merit(rating, self.reputation * (samples > 0))
        authored = own == jnp.arange(len(votes))[:, None]
        support = tally(shares(votes, 0), self.reputation)
        return conclude(votes, (authored * merit).max(-1), authored.any(-1), vote_share(support))
