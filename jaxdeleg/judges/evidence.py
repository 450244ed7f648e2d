"""What a judge is shown and what it returns."""

from typing import Protocol, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.tables.arrays import Items, Schema
from jaxdeleg.tables.table import NO_ANSWER

ANY_AGENT = -1


class Evidence(struct.PyTreeNode):
    """The answers to one item that have been paid for.

    Attributes:
        asked: The paid cells.
        answer: A class keeps its code. Other answers are numbered on from the last class, in the
            order first seen. `NO_ANSWER` in unpaid cells and for an empty answer.
        confidence: 0 in unpaid cells and where none was given.
        features: What is known of the item for free, if the user has asked for features.
    """

    asked: Bool[Array, "agent sample"]
    answer: Int[Array, "agent sample"]
    confidence: Float[Array, "agent sample"]
    features: Float[Array, " feature"] | None = struct.field(default=None, kw_only=True)

    @classmethod
    def complete(cls, item: Items) -> Self:
        """Returns what is seen of an item once every call that it has is paid for."""
        return cls.of_cells(item, item.available)

    @classmethod
    def of_cells(cls, item: Items, asked: Bool[Array, "agent sample"]) -> Self:
        """Returns the evidence of some cells without playing an episode, for fitting.

        An answer that is no class is numbered by the first cell that holds it.
        """
        answer = jnp.where(asked, item.answer, NO_ANSWER)
        if item.schema.free_form:
            classes = item.schema.num_classes
            first = jnp.where(answer[..., None] == answer.ravel(), jnp.arange(asked.size), 1 << 30)
            answer = jnp.where(answer >= classes, classes + first.min(-1), answer)
        confidence = 0.0 if item.confidence is None else item.confidence
        return cls(asked, answer, jnp.where(asked, confidence, 0.0), features=item.features)

    def cells_by_option(self, schema: Schema) -> Float[Array, "option agent sample"]:
        """Marks the cells that back each answer code."""
        options = schema.num_classes + schema.free_form * self.asked.size
        return jax.nn.one_hot(self.answer, options, axis=0)


class Verdict(struct.PyTreeNode):
    """A decision on one item.

    Attributes:
        answer: A code as in `Evidence`, or `NO_ANSWER`.
        probability: The chance that the decision is right.
        agent: Whose reply is handed on, or `ANY_AGENT`. In a table of scores alone, this is the
            whole decision.
    """

    answer: Int[Array, ""]
    probability: Float[Array, ""]
    agent: Int[Array, ""]

    @classmethod
    def none(cls) -> Self:
        """Returns the verdict that names no answer, and scores 0."""
        return cls(jnp.array(NO_ANSWER), jnp.array(0.0), jnp.array(ANY_AGENT))


class Belief(struct.PyTreeNode):
    """A judge's view of the options on one item. An option keeps its place as evidence grows.

    Attributes:
        probability: The chance that each option is right.
        votes: How often each agent has backed each option.
        leader: The likeliest option; of equals, the first.
        verdict: That option as a decision.
    """

    probability: Float[Array, " option"]
    votes: Float[Array, "option agent"]
    leader: Int[Array, ""]
    verdict: Verdict


class Judge(Protocol):
    """A fitted pytree that weighs evidence."""

    def __call__(self, evidence: Evidence) -> Belief: ...
