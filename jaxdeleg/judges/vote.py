"""The calibrated judge, and how it is fitted."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.judges.evidence import ANY_AGENT, Belief, Evidence, Verdict
from jaxdeleg.judges.lineage import Lineage
from jaxdeleg.judges.option_scores import option_score
from jaxdeleg.judges.vote_model import IMPOSSIBLE, Ballots, VoteModel, only_possible, option_odds
from jaxdeleg.judges.vote_prior import Prior
from jaxdeleg.numerics.descent import minimise
from jaxdeleg.numerics.draws import quick_keys, quick_uniform
from jaxdeleg.numerics.xla import stored
from jaxdeleg.tables.arrays import Items, Schema
from jaxdeleg.tables.table import NO_ANSWER
from jaxdeleg.tables.wiring import Wiring

BATCH = 128
LEARNING_RATE = 0.05
ITEMS_PER_STEP, STEPS = 4, (300, 800)
"""A fit takes one step for so many items, within these limits."""
WHOLE_PANELS, WHOLE_PANELS_AMONG_SMALL = 0.6, 0.15
"""The share of examples that show every answer, without and with `max_asks`."""
SMALL_SHARE = 0.8
"""Most episodes stop well before `max_asks`, so the other subsets hold up to this share of it."""


class VoteJudge(struct.PyTreeNode):
    """Weighs answers by who gave them, who agrees with whom, and by class and confidence.

    Its options are the answer codes, so agents that agree share one probability, and it can name
    a class that no agent gave. Ties go to the lowest code.

    In a graph, an answer that repeats one that the agent has read is no second witness. What it
    says of an option to be kept, dropped, accepted or rejected is learned for each agent.

    Attributes:
        weights: Those of `VoteModel`, or None for a plurality vote. In a graph, that counts only
            the answers that no paid answer has revised.
        edges: Whether an item's features are each agent's edge on it, as a shift in log odds.
        lineage: None if every agent answers alone.
    """

    weights: Any
    scale: ConfidenceScale | None
    schema: Schema
    edges: bool = struct.field(pytree_node=False, default=False)
    lineage: Lineage | None = None

    @classmethod
    def fit(
        cls,
        items: Items,
        key: PRNGKeyArray,
        *,
        max_asks: int | None = None,
        steps: int | None = None,
        edges: bool = False,
        distinct: Array | int | None = None,
    ) -> Self:
        """Fits the judge by maximum a posteriori on random subsets of each item's answers.

        Args:
            items: The training items.
            key: Fixes the first weights, the batches and the subsets.
            max_asks: Most subsets hold up to about this many answers, and a few are whole panels.
                With None, most are whole panels.
            steps: Adam steps; by default 300 to 800, by the number of items. With 0, the judge is
                a plurality vote.
            edges: Whether the items' features are the agents' edges.
            distinct: How many questions the items come from, if samples were folded into items.
                The prior weighs against this many.

        Returns:
            The fitted judge.
        """
        lineage = Lineage.of(wiring := items.wiring)
        if steps == 0:
            return cls(None, None, items.schema, lineage=lineage)
        init_key, train_key = quick_keys(key, (2,))
        distinct = items.count if distinct is None else distinct
        judge = cls(None, ConfidenceScale.fit(items), items.schema, edges, lineage)
        example = jax.eval_shape(lambda: judge._ballots(Evidence.complete(items[0]))[0])
        prior = Prior.of(jax.eval_shape(judge._model.init, key, example), items, distinct)

        def draw(_: Any, key: PRNGKeyArray) -> tuple[Ballots, Array]:
            draws = quick_uniform(key, (BATCH, 3 + items.num_agents * items.num_samples))
            batch = items[(draws[:, 0] * items.count).astype(int)]
            panel = partial(_random_panel, max_asks=max_asks, wiring=wiring)
            asked = jax.vmap(panel)(batch.available, draws[:, 1:])
            return jax.vmap(judge._example)(batch, asked)

        def loss(standard: Array, batch: tuple[Ballots, Array]) -> Array:
            errors = jax.vmap(judge.replace(weights=prior.weights(standard))._cross_entropy)(*batch)
            return errors.mean() + (standard**2).sum() / (2 * distinct)

        batches = jnp.clip(distinct // ITEMS_PER_STEP, *STEPS) if steps is None else steps
        start = prior.start(init_key)
        fitted = minimise(
            loss, draw, start, train_key, batches=batches, learning_rate=LEARNING_RATE
        )
        return judge.replace(weights=prior.weights(fitted))

    @jax.jit
    def __call__(self, evidence: Evidence) -> Belief:
        ballots, cells = self._ballots(evidence)
        votes = cells.sum(-1)
        outputs: Any
        if self.weights is None:
            counted = votes if self.lineage is None else self.lineage.standing(votes)
            outputs = only_possible(counted.sum(1), votes, self.schema.num_classes), 0.0, 1.0
        else:
            outputs = self._model.apply(self.weights, ballots)
        right, wrong = option_odds(*outputs)
        probability, logits = right / (right + wrong), outputs[0]
        leader = jnp.argmax(logits)
        answer = jnp.where(logits.max() > IMPOSSIBLE, leader, NO_ANSWER)
        verdict = Verdict(answer, probability.max(), jnp.array(ANY_AGENT))
        return Belief(probability, votes, leader, verdict)

    @property
    def _model(self) -> Any:
        return VoteModel(self.schema.num_classes)

    def _ballots(self, evidence: Evidence) -> tuple[Ballots, Float[Array, "option agent sample"]]:
        """Returns the model's input, and all the paid cells that back each option."""
        cells = evidence.cells_by_option(self.schema)
        asks = evidence.asked.sum(-1, dtype=cells.dtype)
        confidence = by_class = readings = None
        if self.scale is not None:
            cells, confidence = stored((cells, self.scale(evidence)))
        witnesses = cells
        if self.lineage is not None:
            readings = self.lineage.readings(cells, asks, confidence)
            witnesses = self.lineage.witnesses(cells)
            asks = asks * self.lineage.votes - (cells - witnesses).sum((0, 2))
        if confidence is not None:
            by_class = (witnesses[: self.schema.num_classes, None] * confidence).sum(-1)
        edge = evidence.features if self.edges else None
        ballots = stored(Ballots(witnesses, asks, confidence, by_class, edge, readings))
        return ballots, ballots.cells if self.lineage is None else cells

    def _example(self, item: Items, asked: Array) -> tuple[Ballots, Float[Array, " option"]]:
        """Returns what the model sees of some cells, and the score of each option."""
        ballots, cells = self._ballots(Evidence.of_cells(item, asked))
        total, backers = (cells * item.score).sum((1, 2)), cells.sum((1, 2))
        options = jnp.arange(len(backers))
        return ballots, option_score(total, backers, options, item.label, self.schema.num_classes)

    def _cross_entropy(self, ballots: Ballots, score: Float[Array, " option"]) -> Array:
        """Returns the loss of one example: multinomial for classes, else binary for each option."""
        logits, none, rivalry = self._model.apply(self.weights, ballots)
        if self.schema.num_classes:
            total = score.sum()
            chosen = (score * logits).sum() + jnp.maximum(1 - total, 0) * none
            return jnp.logaddexp(jax.nn.logsumexp(logits), none) - chosen / jnp.maximum(total, 1)
        right, wrong = (odds + 1e-12 for odds in option_odds(logits, none, rivalry))
        log_chance = score * jnp.log(right) + (1 - score) * jnp.log(wrong) - jnp.log(right + wrong)
        return -log_chance.sum()


def _random_panel(
    available: Array, draws: Array, max_asks: int | None, wiring: Wiring | None
) -> Bool[Array, "agent sample"]:
    """Returns some of an item's cells, given two uniform draws and one more for each cell."""
    whole = draws[0] < (WHOLE_PANELS if max_asks is None else WHOLE_PANELS_AMONG_SMALL)
    share = 0.1 + 0.9 * draws[1]
    if max_asks is not None:
        share *= SMALL_SHARE * jnp.minimum(max_asks / jnp.maximum(available.sum(), 1), 1)
    chance = draws[2:].reshape(available.shape)
    if wiring is None:
        return available & (whole | (chance < share))
    # An agent brings its ancestors along. At these odds, a chain is cut at every depth alike.
    drawn = available & (whole | (chance * (1 + wiring.ancestors.sum(-1, keepdims=True)) < share))
    read = (drawn.any(-1, keepdims=True) & wiring.ancestors).any(0)
    return drawn | (available & read[:, None] & (jnp.arange(available.shape[1]) == 0))
