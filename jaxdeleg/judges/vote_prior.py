"""The normal prior of the calibrated judge's weights, centred and scaled for a table."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdeleg.numerics.draws import quick_uniform
from jaxdeleg.tables.arrays import Items

SPREAD = {
    "vote": 3.0,
    "agent": 1.5,
    "edge": 0.5,
    "confidence": 1.0,
    "sureness": 0.5,
    "influence": 0.5,
    "attention": 0.5,
    "dissent": 0.4,
    "dilution": 0.5,
    "overlap": 0.5,
    "crowding": 0.15,
    "silence": 0.15,
    "beside": 0.7,
    "together": 0.7,
    "pairing": 0.5,
    "group": 1.0,
    "none": 5.0,
    "doubt": 0.5,
    "ease": 0.5,
    "rivalry": 5.0,
    "prior": 1.0,
    "confusion": 0.12,
    "hidden": 0.75,
    "hidden_bias": 1.0,
    "output": 0.3,
    "revision": 0.5,
    "reviser": 0.2,
    "firmness": 0.8,
    "verdict": 1.0,
    "check_overlap": 0.5,
}
"""The standard deviation of each of `VoteModel`'s weights before any item is seen."""
MEAN = {"confidence": [[0.0], [1.3]], "dilution": [0.4, 0.6], "overlap": [-0.3, 0.0]}
"""The means that are not zero, and do not depend on the table."""
CLASS_WEIGHTS = "prior", "confusion", "output"
"""With these at zero, the model treats all classes alike."""
CLASS_SCALE = 0.15, 4.0
"""Their spreads are scaled by twice the `class_effect`, within these limits."""
RARE = 4.0
"""The log odds against an outcome that a table cannot have."""


class Prior(NamedTuple):
    """Independent normals. The fit moves one vector, in standard deviations from their means.

    Attributes:
        shapes: Those of the model's parameters, by name.
    """

    shapes: dict[str, tuple[int, ...]]
    mean: Float[Array, " weight"]
    spread: Float[Array, " weight"]

    @classmethod
    def of(cls, variables: Any, items: Items, distinct: ArrayLike) -> Self:
        """Returns the prior under which each agent alone is as right as it is on the items.

        Args:
            variables: The shapes of the model's variables.
            items: The training items.
            distinct: How many questions those come from.
        """
        shapes = {name: like.shape for name, like in variables["params"].items()}
        classes, spread = items.schema.num_classes, dict[str, Any](SPREAD)
        # Where labels are classes, some class is right. Without labels, only a vote can score.
        labelled = ((items.label >= 0) & (items.label < classes)).sum() / items.count
        none = RARE * (1 - 2 * labelled) * (classes > 0)
        rivals = jnp.log(jnp.exp(none) + max(classes - 1, 0))
        agent = logit(items.accuracy().clip(0.02, 0.98)) + rivals - 1
        if classes:
            strength = jnp.clip(2 * class_effect(items, distinct), *CLASS_SCALE)
            spread |= {name: strength * SPREAD[name] for name in CLASS_WEIGHTS}
        return cls(
            shapes, _vector(shapes, MEAN | {"agent": agent, "none": none}), _vector(shapes, spread)
        )

    def start(self, key: PRNGKeyArray) -> Float[Array, " weight"]:
        """Returns the means, but for a random hidden layer, whose units must differ."""
        if "hidden" not in self.shapes:
            return jnp.zeros_like(self.mean)
        return _vector(self.shapes, {"hidden": quick_uniform(key, self.shapes["hidden"]) - 0.5})

    def weights(self, standard: Float[Array, " weight"]) -> Any:
        """Returns the model's variables."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        parts = jnp.split(self.mean + self.spread * standard, ends[:-1])
        named = zip(self.shapes.items(), parts, strict=True)
        return {"params": {name: part.reshape(shape) for (name, shape), part in named}}


def class_effect(items: Items, distinct: ArrayLike) -> Float[Array, ""]:
    """Returns how far the agents are from treating all classes alike, beyond chance.

    It is Cohen's w, less its bias, of the agents' confusion counts against those of agents whose
    errors fall evenly. It is near 0 for shuffled option letters, and above 0.5 for digits.
    """
    classes = items.schema.num_classes
    label, answer = (
        jax.nn.one_hot(codes, classes) for codes in (items.label, items.answer[..., 0])
    )
    counts = jnp.einsum("il,iak->alk", label, answer, precision="highest") * distinct / items.count
    diagonal, by_label = jnp.eye(classes, dtype=bool), counts.sum(-1, keepdims=True)
    right = (diagonal * counts).sum((1, 2), keepdims=True) / by_label.sum(1, keepdims=True).clip(
        1e-9
    )
    expected = by_label * jnp.where(diagonal, right, (1 - right) / max(classes - 1, 1))
    chi_square = ((counts - expected) ** 2 / expected.clip(1e-9)).sum()
    freedom = ((by_label > 0).sum((1, 2)) * (classes - 1) - 1).clip(0).sum()
    return jnp.sqrt((chi_square - freedom).clip(0) / counts.sum().clip(1))


def _vector(shapes: dict[str, tuple[int, ...]], values: dict[str, Any]) -> Array:
    """Joins a value for each parameter into one vector. Those without one are 0."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    fixed, traced, start = np.zeros(sum(sizes)), [], 0
    # What is known while tracing stays in NumPy, as XLA would compile a kernel for each parameter.
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        value = values.get(name, 0)
        if isinstance(value, jax.Array):
            padding = start, len(fixed) - start - size
            traced.append(jnp.pad(jnp.broadcast_to(value, shape).ravel(), padding))
        else:
            fixed[start : start + size] = np.broadcast_to(value, shape).ravel()
        start += size
    return sum(traced, jnp.asarray(fixed, float))
