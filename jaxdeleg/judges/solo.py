"""A judge that hands on one agent's reply, and so needs scores but no answers."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import logit
from jaxtyping import Array, Float

from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.judges.evidence import ANY_AGENT, Belief, Evidence, Verdict
from jaxdeleg.tables.arrays import Items, Schema
from jaxdeleg.tables.table import NO_ANSWER


class SoloJudge(struct.PyTreeNode):
    """Takes the first reply of the asked agent that is likeliest to be right.

    Its options are the agents. Each has a logistic curve over its own confidence, or just its
    accuracy where the table has no confidences. Ties go to the first agent. `edges` is as
    for `VoteJudge`.
    """

    log_odds: Float[Array, " agent"]
    slope: Float[Array, " agent"]
    scale: ConfidenceScale | None
    schema: Schema
    edges: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def fit(cls, items: Items, *, edges: bool = False) -> Self:
        """Returns the judge of a table's agents."""
        if items.schema.has_answers:
            items = items.replace(available=items.available & (items.answer != NO_ANSWER))
        accuracy = items.accuracy()
        log_odds = logit(jnp.clip(accuracy, 1e-4, 1 - 1e-4))
        slope, scale = jnp.zeros_like(log_odds), ConfidenceScale.fit(items)
        if scale is not None:
            assert items.confidence is not None
            cells = Evidence(items.available, items.answer, items.confidence)
            sureness, score = jax.vmap(scale)(cells)[:, 1, :, 0], items.score[..., 0]
            fit_curves = jax.vmap(_fit_curve, in_axes=(1, 1, 1, 0))
            log_odds, slope = fit_curves(sureness, score, items.available[..., 0], log_odds).T
        return cls(log_odds, slope, scale, items.schema, edges)

    def __call__(self, evidence: Evidence) -> Belief:
        asked, answer = evidence.asked[:, 0], evidence.answer[:, 0]
        log_odds = self.log_odds
        if self.edges and evidence.features is not None:
            log_odds += evidence.features
        if self.scale is not None:
            log_odds += self.slope * self.scale(evidence)[1, :, 0]
        replied = answer != NO_ANSWER if self.schema.has_answers else asked
        probability = jnp.where(replied, jax.nn.sigmoid(log_odds), 0.0)
        leader = jnp.argmax(jnp.where(asked, probability, -1.0))
        agent = jnp.where(asked[leader], leader, ANY_AGENT)
        verdict = Verdict(answer[leader], probability[leader], agent)
        return Belief(probability, jnp.diag(asked.astype(probability.dtype)), leader, verdict)

    def chances(self, items: Items) -> Float[Array, "item agent"]:
        """Returns each agent's chance of being right on each item, had it been asked."""
        return jax.vmap(lambda item: self(Evidence.complete(item)).probability)(items)

    def class_probabilities(self, evidence: Evidence) -> Float[Array, "agent class"]:
        """Gives each first answer its chance of being right, and the other classes the rest.

        A row is uniform for an agent that has named no class.
        """
        classes = self.schema.num_classes
        named = jax.nn.one_hot(evidence.answer[:, 0], classes)
        right = self(evidence).probability[:, None]
        spread = named * right + (1 - named) * (1 - right) / max(classes - 1, 1)
        return jnp.where(named.any(-1, keepdims=True), spread, 1 / classes)


def _fit_curve(confidence: Array, score: Array, present: Array, log_odds: Array) -> Array:
    """Returns a logistic curve's intercept and slope, under unit normal priors around flat."""
    inputs = jnp.stack([jnp.ones_like(confidence), confidence]) * present
    start = jnp.stack([log_odds, 0.0])

    def newton_step(_: int, curve: Array) -> Array:
        fitted = jax.nn.sigmoid(curve[0] + curve[1] * confidence)
        slope = (inputs * (fitted - score)).sum(-1) + curve - start
        (a, b), (_, d) = (inputs[:, None] * inputs * fitted * (1 - fitted)).sum(-1) + jnp.eye(2)
        step = jnp.stack([d * slope[0] - b * slope[1], a * slope[1] - b * slope[0]])
        return curve - jnp.clip(step / (a * d - b * b), -0.5, 0.5)

    return jax.lax.fori_loop(0, 12, newton_step, start)
