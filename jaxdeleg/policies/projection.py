"""Shrinks an item's features to the few numbers that a policy uses."""

from functools import partial

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxdeleg.env import Items

MAX_ITEMS = 50_000
PENALTIES = (1.0, 10.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4, 1e5, 1e9)
einsum = partial(jnp.einsum, precision="highest")


class Projection(struct.PyTreeNode):
    """A linear map of an item's features less their training mean."""

    centre: Float[Array, " feature"]
    matrix: Float[Array, "feature output"]

    def __call__(self, features: Float[Array, "*item feature"]) -> Float[Array, "*item output"]:
        return einsum("...f,fo->...o", features - self.centre, self.matrix)

    def of_items(self, items: Items) -> Items:
        """Returns the items with their features projected."""
        assert items.features is not None
        return items.replace(features=self(items.features))


def components(train: Items, width: int) -> tuple[Projection, Items]:
    """Projects on the `width` leading principal components of the standardised features.

    Returns:
        The projection, scaled to a mean variance of 1, and the training items under it.
    """
    axes, variation = _axes(train)
    size = jnp.sqrt(variation[-width:].mean() / min(len(train), MAX_ITEMS) + 1e-12)
    projection = axes.replace(matrix=axes.matrix[:, -width:] / size)
    return projection, projection.of_items(train)


def edges(train: Items) -> tuple[Projection | None, Items]:
    """Predicts each agent's edge on an item: how far its log odds there are above its usual ones.

    It is ridge regression on the scores. An item's difficulty for all agents and the differences
    between them each get the penalty with the least leave-one-out error.

    Returns:
        The projection, and the training items with the edges that leave each item out. Whatever
        is fitted on those trusts them no more than they deserve on new items. None and
        the same items, if they have no features.
    """
    if train.features is None:
        return None, train
    axes, variation = _axes(train)
    known = train[:MAX_ITEMS]
    assert known.features is not None
    inputs = _real_only(known, axes(known.features))
    present, accuracy = known.available[..., 0], train.accuracy()
    surprise = present * (known.mean_score() - accuracy)
    difficulty = present * surprise.sum(1, keepdims=True) / present.sum(1, keepdims=True).clip(1)
    targets = jnp.stack([difficulty, surprise - difficulty])
    moments = einsum("if,pia->pfa", inputs, targets)

    inverse = 1 / (variation + jnp.array(PENALTIES)[:, None])
    leverage = einsum("if,rf->ri", inputs**2, inverse)[:, None, :, None]
    fitted = einsum("if,rpfa->rpia", inputs, inverse[:, None, :, None] * moments)
    # An item is left out of the means too. Or, given enough features, the others would reveal it.
    share = 1 / jnp.maximum(known.count, 2)
    against_others = targets / (1 - share)
    left_out = (fitted - leverage * against_others) / (1 - share - leverage).clip(1e-3)
    best = ((left_out - against_others) ** 2).sum((2, 3)).argmin(0)

    to_log_odds = 1 / (log_odds_slope(accuracy) * known.mean(present).clip(0.05))
    weights = (inverse[best, :, None] * moments).sum(0) * to_log_odds
    projection = axes.replace(matrix=einsum("fc,ca->fa", axes.matrix, weights))
    honest = left_out[best, jnp.arange(2)].sum(0) * to_log_odds
    features = jnp.concatenate([honest, projection(train.features[MAX_ITEMS:])])
    return projection, train.replace(features=features)


def log_odds_slope(accuracy: Float[Array, " agent"]) -> Float[Array, " agent"]:
    """Returns the accuracy that a unit of edge is worth."""
    return (accuracy * (1 - accuracy)).clip(0.05)


def _axes(train: Items) -> tuple[Projection, Float[Array, " feature"]]:
    """Returns all principal components, the weakest first, and the sum of squares along each."""
    known = train[:MAX_ITEMS]
    assert known.features is not None
    centre = known.mean(known.features)
    centred = _real_only(known, known.features - centre)
    varies = _real_only(known, known.features != known.features[0]).any(0)
    scale = varies / jnp.where(varies, jnp.sqrt(known.mean(centred**2)), 1)
    standard = centred * scale
    variation, axes = jnp.linalg.eigh(einsum("if,ig->fg", standard, standard))
    return Projection(centre, scale[:, None] * axes), variation.clip(0)


def _real_only(items: Items, values: Array) -> Array:
    """Zeroes the rows of a matrix that belong to padding."""
    return values if items.real is None else values * items.real[:, None]
