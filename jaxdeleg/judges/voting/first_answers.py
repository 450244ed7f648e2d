"""The agents' first answers on the training items, from which voting rules learn weights."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.judges.evidence import Evidence
from jaxdeleg.numerics.array_api import product
from jaxdeleg.numerics.reliability import open_softmax
from jaxdeleg.numerics.tally import ballots, tally, vote_share
from jaxdeleg.tables.arrays import Items


class FirstAnswers(NamedTuple):
    """Each agent's first answer to each item, without labels. It implements `Contest`.

    Attributes:
        answer: Codes as in `Evidence`.
        marks: The answers as one-hot `ballots`, for fast matrix products. None for free-form
            answers, where that array would be too large.
        possible: Marks the classes, and the other answers that were given.
        options: The number of classes or, with other answers, the most that any item has.
    """

    answer: Int[Array, "item agent"]
    marks: Float[Array, "item option agent"] | None
    possible: Bool[Array, "item option"]
    options: Int[Array, ""]

    @classmethod
    def of(cls, items: Items) -> Self:
        """Collects the first answers of some items."""
        items, schema = items.first_samples(1), items.schema
        answer = jax.vmap(Evidence.complete)(items).answer[..., 0]
        codes = jnp.arange(schema.num_classes + schema.free_form * items.num_agents)
        possible = jnp.broadcast_to(codes < schema.num_classes, (len(items), len(codes)))
        marks = None if schema.free_form else ballots(answer, len(codes))
        if schema.free_form:
            possible |= _scatter(answer, jnp.ones(items.num_agents), len(codes)) > 0
        return cls(answer, marks, possible, jnp.maximum(possible.sum(-1).max(), 2))

    def score(self, weight: Float[Array, " agent"]) -> Float[Array, "item option"]:
        if self.marks is not None:
            return tally(self.marks, weight)
        return _scatter(self.answer, weight, self.possible.shape[-1])

    def backing(self, values: Float[Array, "item option"]) -> Float[Array, " agent"]:
        if self.marks is not None:
            return product(values.ravel(), self.marks.reshape(values.size, -1))
        return jnp.where(self.answer >= 0, jnp.take_along_axis(values, self.answer, -1), 0).sum(0)

    def share(self, score: Float[Array, "item option"]) -> Float[Array, "item option"]:
        return vote_share(score)

    def posterior(self, score: Float[Array, "item option"]) -> Float[Array, "item option"]:
        return open_softmax(score, self.possible, self.options)

    def agreement_counts(self) -> tuple[Float[Array, "agent agent"], Float[Array, "agent agent"]]:
        """Counts, for each pair of agents, the items they agreed on and both answered."""
        voted = 1.0 * (self.answer >= 0)
        shared = product(voted.T, voted)
        if self.marks is not None:
            marks = self.marks.reshape(-1, len(shared))
            return product(marks.T, marks), shared

        def agreed(own: Int[Array, " item"]) -> Array:
            return (voted * (self.answer == own[:, None])).sum(0)

        return jax.lax.map(agreed, self.answer.T), shared


def _scatter(answer: Int[Array, "item agent"], weight: Array, options: int) -> Array:
    item = jnp.arange(len(answer))[:, None]
    return jnp.zeros((len(answer), options)).at[item, answer].add(weight * (answer >= 0))
