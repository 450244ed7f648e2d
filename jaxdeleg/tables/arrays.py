"""The arrays of a table as a pytree, for use inside compiled code."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.tables.features import GROUP
from jaxdeleg.tables.graph import Graph
from jaxdeleg.tables.means import PRIOR_ITEMS, agent_means
from jaxdeleg.tables.padding import pad
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable
from jaxdeleg.tables.wiring import Wiring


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
        graph: Who reads whom, among all of the table's agents.
    """

    num_classes: int = struct.field(pytree_node=False, default=0)
    free_form: bool = struct.field(pytree_node=False, default=False)
    has_confidence: bool = struct.field(pytree_node=False, default=False)
    sparsity: int = struct.field(pytree_node=False, default=1)
    has_samples: bool = struct.field(pytree_node=False, default=False)
    has_features: bool = struct.field(pytree_node=False, default=False)
    num_groups: int = struct.field(pytree_node=False, default=0)
    graph: Graph | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        """Returns the schema of a table."""
        coverage = table.available[:, :, 0].mean(0)
        return cls(
            num_classes=table.num_classes,
            free_form=bool(table.answer.max() >= table.num_classes),
            has_confidence=table.confidence is not None,
            sparsity=round(1 / float(coverage[coverage > 0].mean())),
            has_samples=table.answer.shape[2] > 1,
            has_features=table.features is not None,
            num_groups=sum(
                len(feature.categories) for feature in table.inputs if feature.name == GROUP
            ),
            graph=table.graph,
        )

    @property
    def has_answers(self) -> bool:
        """False for a table of scores alone."""
        return self.num_classes > 0 or self.free_form


class Items(struct.PyTreeNode):
    """A batch of items or, once indexed, one item. The fields are those of `AnswerTable`.

    A missing confidence or latency is 0 here. `a + b` joins two batches.

    Attributes:
        real: None, unless the batch is padded to a fixed length. Then it marks the real items,
            which come first, and the others have no available cell. Only built-in learners are
            handed such a batch.
        nodes: Each agent's position in `schema.graph`, once `of_agents` has picked some.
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
    real: Bool[Array, "*item"] | None = None
    nodes: Int[Array, "*item agent"] | None = None

    @classmethod
    def of(cls, table: AnswerTable, size: int | None = None) -> Self:
        """Returns all items of a table on the default device, and empty ones up to a `size`."""
        floating = jax.dtypes.canonicalize_dtype(float)

        def placed(values: np.ndarray | None, filler: float = 0) -> Any:
            if values is None:
                return None
            if values.dtype.kind == "f":
                values = np.nan_to_num(values.astype(floating), copy=False)
            return jax.device_put(values if size is None else pad(values, size, filler))

        return cls(
            answer=placed(table.answer, NO_ANSWER),
            available=placed(table.available),
            score=placed(table.score),
            cost=placed(table.cost),
            confidence=placed(table.confidence),
            latency=placed(table.latency),
            label=placed(table.label, NO_ANSWER),
            schema=Schema.of(table),
            features=placed(table.features),
        )

    @property
    def count(self) -> Any:
        """The number of real items. It is traced if the batch is padded."""
        return len(self) if self.real is None else self.real.sum()

    @property
    def num_agents(self) -> int:
        return self.answer.shape[-2]

    @property
    def num_samples(self) -> int:
        return self.answer.shape[-1]

    @property
    def wiring(self) -> Wiring | None:
        """Who reads whom among these agents; None if every agent answers alone."""
        if self.schema.graph is None:
            return None
        whole = Wiring.of(self.schema.graph)
        if self.nodes is None:
            return whole
        return whole.of_agents(self.nodes.reshape(-1, self.num_agents)[0])

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda values: values[index], self)

    def __add__(self, other: Self) -> Self:
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), self, other)
        if self.real is None:
            return joined
        # The first batch's padding moves to the end.
        place, gap = jnp.arange(len(joined)), len(self) - self.count
        source = jnp.where(place < len(joined) - gap, place + gap, place - len(other))
        return joined[jnp.where(place < self.count, place, source)]

    def take(self, positions: Int[Array, " item"], count: Int[Array, ""] | None = None) -> Self:
        """Returns the items at some positions. Past a `count`, those must be of empty items."""
        real = None if count is None else jnp.arange(len(positions)) < count
        return self[positions].replace(real=real)

    def with_missing(self, missing: Bool[np.ndarray, "item agent sample"]) -> Self:
        """Lets cells without a row be asked for, as on live calls, at an infinite cost.

        A play that asks for one thereby shows that its outcome is not known.
        """
        missing = pad(missing, len(self))
        cost, available = jax.device_get((self.cost, self.available))
        filled = {"available": available | missing, "cost": np.where(missing, np.inf, cost)}
        return self.replace(**jax.device_put(filled))

    def mean(self, values: Float[Array, "item *rest"] | Int[Array, "item *rest"]) -> Array:
        """Returns the mean of some values over the real items."""
        if self.real is None:
            return values.mean(0)
        return jnp.where(self.real, values.T, 0).T.sum(0) / self.count

    def of_agents(self, agents: Int[Array, " kept"]) -> Self:
        """Returns the same items with only the given agents."""
        kept = self._map_cells(lambda cells: cells[..., agents, :])
        if self.schema.graph is None:
            return kept
        nodes = jnp.arange(self.num_agents) if self.nodes is None else self.nodes
        return kept.replace(nodes=jnp.broadcast_to(nodes[..., agents], kept.answer.shape[:-1]))

    def first_samples(self, count: int) -> Self:
        """Returns the same items with at most `count` samples of each agent."""
        return self._map_cells(lambda cells: cells[..., :count])

    def from_sample(self, first: Int[Array, ""]) -> Self:
        """Starts each agent at a later sample. Those before it come round again at the end."""
        if self.schema.graph is not None:  # A reply holds only for the samples that it read.
            return self
        sample, count = jnp.arange(self.num_samples), self.available.sum(-1, keepdims=True)
        source = jnp.where(sample < count, (sample + first) % jnp.maximum(count, 1), sample)
        return self._map_cells(lambda cells: jnp.take_along_axis(cells, source, -1))

    def fold_samples(self, count: int) -> Self:
        """Makes each run of `count` samples an item of its own, to learn from all of them.

        Runs that an agent lacks repeat its first one, so no agent seems absent that is not.
        """
        runs = self.num_samples // count
        if runs < 2 or self.schema.graph is not None:
            return self.first_samples(count)

        def cut(cells: Array) -> Array:
            return cells[..., : runs * count].reshape(len(self), -1, runs, count)

        complete = cut(self.available).all(-1, keepdims=True)

        def fold(cells: Array) -> Array:
            filled = jnp.where(complete, cut(cells), cut(cells)[:, :, :1])
            return jnp.moveaxis(filled, 2, 0).reshape(runs * len(self), -1, count)

        repeated = jax.tree.map(lambda values: jnp.concatenate([values] * runs), self._by_item())
        folded = self._map_cells(fold).replace(**repeated)
        return folded if folded.real is None else folded[jnp.argsort(~folded.real, stable=True)]

    def mean_score(self) -> Float[Array, "*item agent"]:
        """Returns each agent's score on each item, averaged over its samples; 0 without a row."""
        return self.score.sum(-1) / jnp.maximum(self.available.sum(-1), 1)

    def accuracy(self) -> Float[Array, " agent"]:
        """Returns each agent's mean score, drawn towards the pool's where it has few rows."""
        return self.agent_means(self.score, PRIOR_ITEMS)

    def agent_means(
        self, values: Float[Array, "item agent sample"], prior_items: float = 0.0
    ) -> Float[Array, " agent"]:
        """Returns each agent's mean over the items that it has rows for; see `agent_means`."""
        return agent_means(values, self.available, prior_items)

    def _by_item(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("label", "features", "real", "nodes")}

    def _map_cells(self, change: Callable[[Array], Array]) -> Self:
        by_item = self._by_item()
        return jax.tree.map(change, self.replace(**dict.fromkeys(by_item))).replace(**by_item)
