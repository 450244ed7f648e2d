"""The calibrated judge: a softmax over the answers seen, the classes, and "none of them"."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.judges.evidence import ANY_AGENT, Belief, Evidence, Verdict
from jaxdeleg.numerics.descent import minimise
from jaxdeleg.numerics.solving import stored
from jaxdeleg.tables.arrays import Items, Schema
from jaxdeleg.tables.table import NO_ANSWER

MAX_PAIRED_AGENTS = 16
"""With more agents than this, tables are too small to show how each pair gets on."""
MAX_GROUP = 8
HIDDEN_UNITS = 32
BATCH = 128
LEARNING_RATE = 0.035
IMPOSSIBLE = -1e9

PRIOR_SPREAD = {
    "vote": 3.0,
    "none": 10.0,
    "prior": 1.0,
    "agent": 1.5,
    "group": 1.0,
    "crowding": 0.15,
    "silence": 0.15,
    "together": 0.5,
    "beside": 0.5,
    "pairing": 0.5,
    "doubt": 0.5,
    "edge": 0.5,
    "ease": 0.5,
    "sureness": 1.0,
    "confusion": 0.1,
    "hidden": 0.75,
    "hidden_bias": 1.0,
    "output": 0.75,
}
"""The standard deviation of each kind of weight before any item is seen."""


class VoteModel(nn.Module):
    """The logits of the options and of "none of them". Untrained, it is a plurality vote."""

    num_classes: int

    @nn.compact
    def __call__(
        self,
        votes: Float[Array, "option agent"],
        sureness: Float[Array, "option 2*agent"] | None,
        asks: Float[Array, " agent"],
        edge: Float[Array, " agent"] | None,
    ) -> tuple[Float[Array, " option"], Float[Array, ""]]:
        agents = len(asks)
        support, voted = votes.sum(1), votes.sum(0)
        panel = _one_hot(voted.sum())
        worth = 1 + self.weight("vote") + self.weight("agent", agents)
        if edge is not None:
            worth += edge * (1 + panel @ self.weight("edge", MAX_GROUP))
        if agents <= MAX_PAIRED_AGENTS:
            worth += panel @ self.weight("crowding", MAX_GROUP, agents)
            worth += (asks - voted) @ self.weight("silence", agents)
            pairs = voted @ self.weight("beside", agents, agents)
            pairs += votes @ self.weight("together", agents, agents)
            worth += (
                pairs * (1 + panel @ self.weight("pairing", MAX_GROUP)) / jnp.sqrt(1 + voted.sum())
            )
        logits = (votes * worth).sum(1)
        logits += _one_hot(support) @ (panel @ self.weight("group", MAX_GROUP, MAX_GROUP))
        if sureness is not None:
            logits += sureness @ self.weight("sureness", 2 * agents)
        if self.num_classes:
            logits += jnp.pad(
                self.class_logits(votes, sureness), (0, len(votes) - self.num_classes)
            )
        none = self.weight("none") + (asks - voted) @ self.weight("doubt", agents)
        if edge is not None:
            none -= edge.mean() * (panel @ self.weight("ease", MAX_GROUP))
        return _only_possible(logits, votes, self.num_classes), none

    def class_logits(self, votes: Array, sureness: Array | None) -> Float[Array, " class"]:
        """What it says of each class that these agents named these classes, this surely."""
        classes = self.num_classes
        named = votes[:classes].ravel()
        logits = self.weight("prior", classes) + named @ self.weight(
            "confusion", len(named), classes
        )
        if sureness is None:
            return logits
        inputs = jnp.concatenate([named, sureness[:classes].ravel()])
        layer = self.param("hidden", nn.initializers.normal(0.3), (len(inputs), HIDDEN_UNITS))
        hidden = nn.relu(
            inputs @ (PRIOR_SPREAD["hidden"] * layer) + self.weight("hidden_bias", HIDDEN_UNITS)
        )
        return logits + hidden @ self.weight("output", HIDDEN_UNITS, classes)

    def weight(self, name: str, *shape: int) -> Array:
        """A parameter that starts at zero, stored in units of its prior spread."""
        return PRIOR_SPREAD[name] * self.param(name, nn.initializers.zeros, shape)


def _only_possible(logits: Array, votes: Array, num_classes: int) -> Array:
    """Rules out the options that are neither a class nor anybody's answer."""
    return jnp.where(
        (votes.sum(1) > 0) | (jnp.arange(len(votes)) < num_classes), logits, IMPOSSIBLE
    )


def _one_hot(count: Array) -> Array:
    return jax.nn.one_hot(jnp.minimum(count, MAX_GROUP).astype(int) - 1, MAX_GROUP)


class VoteJudge(struct.PyTreeNode):
    """Weighs answers by who gave them, who agrees with whom, and by class and confidence.

    Its options are the answer codes, so agents that agree share one probability, and it can name
    a class that no agent gave. Ties go to the lowest code.

    Attributes:
        edges: Whether an item's features are each agent's edge on it, as a shift in log odds.
    """

    weights: Any
    scale: ConfidenceScale | None
    schema: Schema
    edges: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def fit(
        cls,
        items: Items,
        key: PRNGKeyArray,
        *,
        max_asks: int | None = None,
        steps: int | None = None,
        edges: bool = False,
    ) -> Self:
        """Fits the judge by maximum a posteriori on random subsets of each item's answers.

        Args:
            items: The training items.
            key: Fixes the first weights, the batches and the subsets.
            max_asks: The subsets hold up to about this many answers. None: all of them.
            steps: Adam steps; by default enough to see each item about 35 times, within limits.
                With 0, the judge is a plurality vote.
        """
        steps = min(max(35 * len(items) // BATCH, 500), 2000) if steps is None else steps
        if not steps:
            return cls(None, None, items.schema)
        init_key, train_key = jax.random.split(key)
        judge = cls(None, ConfidenceScale.fit(items), items.schema, edges)
        example = Evidence.complete(items[0])
        weights = judge.model.init(init_key, *judge.inputs(example))

        def draw(_: Any, key: PRNGKeyArray) -> tuple[Items, Array]:
            draws = jax.random.uniform(key, (BATCH, 2 + example.asked.size))
            batch = items[(draws[:, 0] * len(items)).astype(int)]
            asked = batch.available
            if max_asks is not None:
                cells = jnp.maximum(asked.sum((1, 2)), 1)
                share = (0.1 + draws[:, 1]) * jnp.minimum(max_asks / cells, 1)
                asked &= (draws[:, 2:] < share[:, None]).reshape(asked.shape)
            return batch, stored(asked)

        def loss(weights: Any, batch: tuple[Items, Array]) -> Array:
            surprise = jax.vmap(judge.replace(weights=weights).surprise)(*batch)
            return surprise.mean() + optax.tree.norm(weights, squared=True) / (2 * len(items))

        weights = minimise(
            loss, draw, weights, train_key, batches=steps, learning_rate=LEARNING_RATE
        )
        return judge.replace(weights=weights)

    @jax.jit
    def __call__(self, evidence: Evidence) -> Belief:
        votes, *others = self.inputs(evidence)
        if self.weights is None:
            logits, none = _only_possible(votes.sum(1), votes, self.schema.num_classes), 0.0
        else:
            logits, none = self.model.apply(self.weights, votes, *others)
        probability = jax.nn.softmax(jnp.append(logits, none))[:-1]
        leader = jnp.argmax(logits)
        answer = jnp.where(logits.max() > IMPOSSIBLE, leader, NO_ANSWER)
        verdict = Verdict(answer, probability.max(), jnp.array(ANY_AGENT))
        return Belief(probability, votes, leader, verdict)

    @property
    def model(self) -> Any:
        return VoteModel(self.schema.num_classes)

    def inputs(self, evidence: Evidence) -> tuple[Array, Array | None, Array, Array | None]:
        """Returns the arguments of `VoteModel`."""
        cells = evidence.replace(answer=stored(evidence.answer)).cells_by_option(self.schema)
        asks = evidence.asked.sum(-1, dtype=cells.dtype)
        sureness = None
        if self.scale is not None:
            by_form = (cells[:, None] * stored(self.scale(evidence))).sum(-1)
            sureness = stored(by_form).reshape(len(cells), -1)
        return stored(cells.sum(-1)), sureness, asks, evidence.features if self.edges else None

    def surprise(self, item: Items, asked: Array) -> Float[Array, ""]:
        """Returns the cross entropy between the options' scores and the judge's belief."""
        evidence = Evidence.of_cells(item, asked)
        logits, none = self.model.apply(self.weights, *self.inputs(evidence))
        cells = evidence.cells_by_option(self.schema)
        backers = cells.sum((1, 2))
        option = jnp.arange(len(cells))
        is_label = (option == item.label) & (option < self.schema.num_classes)
        scores = (cells * item.score).sum((1, 2)) / jnp.maximum(backers, 1)
        right = jnp.where(backers > 0, scores, is_label)
        target = jnp.append(right, jnp.maximum(1 - right.sum(), 0)) / jnp.maximum(right.sum(), 1)
        return optax.softmax_cross_entropy(jnp.append(logits, none), target)
