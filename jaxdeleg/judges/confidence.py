"""Puts the confidences of different agents on one scale."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxdeleg.judges.evidence import Evidence
from jaxdeleg.tables.arrays import Items

MARGIN = 1e-11
"""Half of a strong model's token probabilities lie within 1e-5 of 1, and still tell items apart.
Those that were rounded to 1 are surer than the nearest number in single precision."""


class ConfidenceScale(struct.PyTreeNode):
    """Standardises each agent's confidence, and its log odds, which tell 0.99 from 0.9999.

    Attributes:
        margin: In the odds, a confidence and its complement count as at least this.
    """

    mean: Float[Array, "2 agent"]
    spread: Float[Array, "2 agent"]
    margin: float = struct.field(pytree_node=False, default=MARGIN)

    @classmethod
    def fit(cls, items: Items) -> Self | None:
        """Returns the scale of a table's confidences, or None if it has none."""
        if items.confidence is None:
            return None
        forms = _forms(items.confidence, MARGIN)
        means = jax.vmap(items.agent_means)
        mean = means(forms)
        return cls(mean, jnp.sqrt(means((forms - mean[:, None, :, None]) ** 2) + 1e-4))

    def __call__(self, evidence: Evidence) -> Float[Array, "2 agent sample"]:
        """Returns both standardised forms of each paid cell's confidence, and 0 elsewhere."""
        forms = _forms(evidence.confidence, self.margin)
        standard = (forms - self.mean[..., None]) / self.spread[..., None]
        return jnp.where(evidence.asked, jnp.clip(standard, -5, 5), 0.0)


def _forms(confidence: Float[Array, "*cell"], margin: float) -> Float[Array, "2 *cell"]:
    odds = confidence.clip(margin) / (1 - confidence).clip(margin)
    return jnp.stack([confidence, jnp.log(odds)])
