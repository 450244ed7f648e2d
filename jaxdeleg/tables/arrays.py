"""The arrays of a table as a pytree, for use inside compiled code."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.tables.features import GROUP
from jaxdeleg.tables.table import AnswerTable

PRIOR_ITEMS = 5.0
"""An agent's accuracy starts as the pool's, with the weight of this many items."""


class Schema(struct.PyTreeNode):
    """What compiled code must know of a table in advance. No label has a part in it.

    Attributes:
        num_classes: Codes below this mean the same on every item.
        free_form: Whether some answers are not classes.
        has_confidence: Whether agents report a confidence.
        sparsity: One agent in this many has a row for a typical item.
        has_samples: Whether agents answered an item more than once.
        has_features: Whether items have features.
        num_groups: The first so many features mark the item's group.
    """

    num_classes: int = struct.field(pytree_node=False, default=0)
    free_form: bool = struct.field(pytree_node=False, default=False)
    has_confidence: bool = struct.field(pytree_node=False, default=False)
    sparsity: int = struct.field(pytree_node=False, default=1)
    has_samples: bool = struct.field(pytree_node=False, default=False)
    has_features: bool = struct.field(pytree_node=False, default=False)
    num_groups: int = struct.field(pytree_node=False, default=0)

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        """Returns the schema of a table."""
        return cls(
            num_classes=table.num_classes,
            free_form=bool(table.answer.max() >= table.num_classes),
            has_confidence=table.confidence is not None,
            sparsity=round(1 / float(table.available[:, :, 0].mean())),
            has_samples=table.answer.shape[2] > 1,
            has_features=table.features is not None,
            num_groups=sum(len(each.categories) for each in table.inputs if each.name == GROUP),
        )

    @property
    def has_answers(self) -> bool:
        """False for a table of scores alone."""
        return self.num_classes > 0 or self.free_form


class Items(struct.PyTreeNode):
    """A batch of items or, once indexed, one item. The fields are those of `AnswerTable`.

    A missing confidence or latency is 0 here. `a + b` joins two batches.
    """

    answer: Int[Array, "*item agent sample"]
    available: Bool[Array, "*item agent sample"]
    score: Float[Array, "*item agent sample"]
    cost: Float[Array, "*item agent sample"]
    confidence: Float[Array, "*item agent sample"] | None
    latency: Float[Array, "*item agent sample"] | None
    label: Int[Array, "*item"]
    schema: Schema
    features: Float[Array, "*item feature"] | None = None

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        """Returns all items of a table, on the default device."""
        floating = jax.dtypes.canonicalize_dtype(float)

        def real(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else np.nan_to_num(values.astype(floating), copy=False)

        reals = map(real, (table.score, table.cost, table.confidence, table.latency))
        fields = (table.answer, table.available, *reals, table.label, Schema.of(table))
        return cls(*jax.device_put((*fields, real(table.features))))

    @property
    def num_agents(self) -> int:
        return self.answer.shape[-2]

    @property
    def num_samples(self) -> int:
        return self.answer.shape[-1]

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda values: values[index], self)

    def __add__(self, other: Self) -> Self:
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self, other)

    def of_agents(self, agents: Int[Array, " kept"]) -> Self:
        """Returns the same items with only the given agents."""
        return self._map_cells(lambda cells: cells[..., agents, :])

    def first_samples(self, count: int) -> Self:
        """Returns the same items with at most `count` samples of each agent."""
        return self._map_cells(lambda cells: cells[..., :count])

    def from_sample(self, first: Int[Array, ""]) -> Self:
        """Starts each agent at a later sample. Those before it come round again at the end."""
        sample, count = jnp.arange(self.num_samples), self.available.sum(-1, keepdims=True)
        source = jnp.where(sample < count, (sample + first) % jnp.maximum(count, 1), sample)
        return self._map_cells(lambda cells: jnp.take_along_axis(cells, source, -1))

    def fold_samples(self, count: int) -> Self:
        """Makes each run of `count` samples an item of its own, to learn from all of them.

        Runs that an agent lacks repeat its first one, so no agent seems absent that is not.
        """
        runs = self.num_samples // count
        if runs < 2:
            return self.first_samples(count)

        def cut(cells: Array) -> Array:
            return cells[..., : runs * count].reshape(len(self), -1, runs, count)

        complete = cut(self.available).all(-1, keepdims=True)

        def fold(cells: Array) -> Array:
            filled = jnp.where(complete, cut(cells), cut(cells)[:, :, :1])
            return jnp.moveaxis(filled, 2, 0).reshape(runs * len(self), -1, count)

        label, features = jax.tree.map(
            lambda each: jnp.concatenate([each] * runs), (self.label, self.features)
        )
        return self._map_cells(fold).replace(label=label, features=features)

    def mean_score(self) -> Float[Array, "*item agent"]:
        """Returns each agent's score on each item, averaged over its samples; 0 without a row."""
        return self.score.sum(-1) / jnp.maximum(self.available.sum(-1), 1)

    def accuracy(self) -> Float[Array, " agent"]:
        """Returns each agent's mean score, drawn towards the pool's where it has few rows."""
        return self.agent_means(self.score, PRIOR_ITEMS)

    def agent_means(
        self, values: Float[Array, "item agent sample"], prior_items: float = 0.0
    ) -> Float[Array, " agent"]:
        """Returns each agent's mean over the items it has rows for.

        The mean of the whole pool counts as `prior_items` more items, so it is also the
        result for an agent without any.
        """
        samples = self.available.sum(-1)
        totals = (jnp.where(self.available, values, 0).sum(-1) / jnp.maximum(samples, 1)).sum(0)
        counts = (samples > 0).sum(0)
        pooled = totals.sum() / jnp.maximum(counts.sum(), 1)
        prior = jnp.where(counts > 0, prior_items, 1)
        return (totals + prior * pooled) / (counts + prior)

    def _map_cells(self, change: Callable[[Array], Array]) -> Self:
        cells = jax.tree.map(change, self.replace(label=None, features=None))
        return cells.replace(label=self.label, features=self.features)
