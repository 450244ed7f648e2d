"""DQN for cached answers: fit the judge, learn what asking gains, keep the best candidate."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need
from jaxdeleg.errors import InputError
from jaxdeleg.learn.dqn.recipe import MAX_ASKS, Recipe
from jaxdeleg.learn.dqn.training import Prepared, RawFeatures, settle, train_network
from jaxdeleg.learn.rl.hyperparameters import QLearning
from jaxdeleg.learn.rl.loop_checks import check_loop
from jaxdeleg.policies import Shortlisted
from jaxdeleg.policies.judged_pool import JudgedPool, PoolStage, known_items
from jaxdeleg.policies.panel import SoloRecord
from jaxdeleg.policies.ranking import shortlist_size
from jaxdeleg.tables.padding import padded_size

KNOTS = (0.006, 0.02, 0.1, 0.3, 0.8)
"""The cost weights at which gains are learned. Gains change slowly between them."""
FEW_AGENTS, MANY_AGENTS = 5, 10
SMALL_TABLE, AGENTS_IF_SMALL = padded_size(2000), 3
"""On so few items, a further agent adds more errors of the judge than it adds evidence."""
TERMS = ("budget", "abstain_reward", "max_steps", "reward", "observation")


@dataclass(frozen=True)
class DQN(Recipe):
    """Learns whom to ask next and when to stop, by deep Q-learning on cached answers.

    It follows Mnih et al., "Human-level control through deep reinforcement learning" (2015), with
    the advantage learning of Bellemare et al., "Increasing the action gap" (2016).
    `docs/methods.md` says why each default is so.

    Attributes:
        loop: The settings of Q-learning.
        hidden: The widths of the network's hidden layers.
        dueling: Whether the network has a dueling head (Wang et al., 2016).
        judge_steps: Adam steps for the judge; see `VoteJudge.fit`.
        gains: Learn what an ask gains over stopping, instead of whole returns.
        one_network: Serve all cost weights with one network, which takes the weight as an input.
        price_by_confidence: Train on OI-MAS's reward, in which cost counts less when unsure.
        max_samples: The most samples to take from one agent.
        max_asks: Nobody is asked once this many calls are made on an item. By default it is five,
            and in a graph as many more as any agent has ancestors.
        openings: How many first actions to try, each with every cap on asks. With 0, the
            network is followed as it is.
        selection_items: The most items to try them on.
        fallback: Hand over to best-single where that is better on those items.
        judge: Fits a judge of your own to the train and validation items, given a key.
        network: A Flax module of your own, linen or NNX, in place of the hidden layers.
        max_agents: With more agents than this on a typical item, a shortlist is used. By default
            it holds the three to six that do best together, by the table. A user's own reward or
            observation knows agents by their places, so with either all are kept.

    Example:
        >>> import jaxdeleg as jd
        >>> table = jd.tables.synthetic([0.6, 0.7, 0.9], [1, 2, 20], items=2000)
        >>> result = jd.sweep(table, {"dqn": jd.learn.DQN(max_asks=3)}, seeds=2)
        >>> bool(result.utility("dqn").mean() > 0.7)
        True
    """

    needs: ClassVar[tuple[Need, ...]] = ()
    honours_reads: ClassVar[bool] = True

    @classmethod
    def textbook(cls, **changes: Any) -> Self:
        """Returns plain DQN on the true rewards, for ablations; `changes` set single options."""
        plain = cls(
            loop=QLearning(),
            hidden=(64, 64),
            judge_steps=0,
            gains=False,
            one_network=False,
            openings=0,
            fallback=False,
            max_agents=MANY_AGENTS,
        )
        return plain.replace(**changes)

    @property
    def honours(self) -> tuple[str, ...]:
        """The optional fields of `EnvParams` that it optimises."""
        return TERMS

    def shared_stage(self, items: Items) -> PoolStage:
        """Returns the first stage, which shortlists agents and fits the judge."""
        agents = self.max_agents or _usual_shortlist(items)
        return self._pool_stage(items, shortlist_size(items.schema, agents), edges=True)

    def prepare(
        self,
        shared: JudgedPool,
        train: Items,
        validation: Items,
        params: EnvParams,
        key: PRNGKeyArray,
    ) -> Prepared:
        """The second stage. One network of gains is trained here, for any cost weight."""
        self._check(params)
        known = known_items(train, validation)
        if params.reward is not None or params.observation is not None:
            shared = self._whole_pool(shared, train, validation, params, key)
        needs_record = self.openings or self.fallback or len(shared.agents) < known.num_agents
        prepared = Prepared(shared, SoloRecord.of(known) if needs_record else None, None)
        if not self.serves_any_weight:
            return prepared
        trained = train_network(self, prepared, known, params, jnp.array(KNOTS), key)
        return prepared._replace(trained=trained)

    def fit_ladder(
        self,
        shared: Prepared,
        train: Items,
        validation: Items,
        params: EnvParams,
        cost_weights: Float[Array, " weight"],
        key: PRNGKeyArray,
    ) -> tuple[Shortlisted, Metrics]:
        """The last stage: a policy for each cost weight. Every leaf has that leading axis.

        Whole returns depend too much on the weight to be interpolated, so they are learned here.
        """
        trained, known = shared.trained, known_items(train, validation)
        if trained is None and self.one_network:
            trained = train_network(self, shared, known, params, jnp.sort(cost_weights), key)

        def at_weight(cost_weight: Array) -> tuple[Shortlisted, Metrics]:
            own = trained or train_network(self, shared, known, params, cost_weight[None], key)
            return settle(self, shared, own, params.replace(cost_weight=cost_weight))

        return jax.vmap(at_weight)(cost_weights)

    def fit_weights(
        self,
        train: Items,
        validation: Items,
        params: EnvParams,
        cost_weights: Float[Array, " weight"],
        key: PRNGKeyArray,
    ) -> tuple[Shortlisted, Metrics]:
        """Runs all three stages.

        Args:
            train: Items to learn from.
            validation: More of them.
            params: The prices and other terms. Their cost weight is not used.
            cost_weights: The weights to serve.
            key: Fixes all randomness.

        Returns:
            The policies and their metrics. Every leaf has the weights as its leading axis.
        """
        pool = self.shared_stage(train)(train, validation, params, key)
        prepared = self.prepare(pool, train, validation, params, key)
        return self.fit_ladder(prepared, train, validation, params, cost_weights, key)

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Shortlisted, Metrics]:
        """Does as `fit_weights` for the one cost weight of `params`."""
        cost_weights = jnp.array([params.cost_weight], float)
        fitted = self.fit_weights(train, validation, params, cost_weights, key)
        return jax.tree.map(lambda leaf: leaf[0], fitted)

    def _pool_stage(self, items: Items, agents: int, *, edges: bool) -> PoolStage:
        return PoolStage.of(
            items,
            agents,
            samples=self.max_samples,
            max_asks=self.max_asks or MAX_ASKS,
            steps=self.judge_steps,
            features=edges,
            fit_judge=self.judge,
        )

    def _whole_pool(
        self,
        shared: JudgedPool,
        train: Items,
        validation: Items,
        params: EnvParams,
        key: PRNGKeyArray,
    ) -> JudgedPool:
        """Returns a pool of all agents, which leaves the features as they are for `observation`."""
        stage = self._pool_stage(train, train.num_agents, edges=params.observation is None)
        if stage != self.shared_stage(train):
            shared = stage(train, validation, params, key)
        if params.observation is None or train.features is None:
            return shared
        raw: Any = RawFeatures()
        return shared._replace(projection=raw, edges=known_items(train, validation).features)

    def _check(self, params: EnvParams) -> None:
        check_loop(self.loop)
        for term in (*TERMS, "respond"):
            if getattr(params, term) is not None and term not in self.honours:
                raise InputError(f"{type(self).__name__} does not optimise under {term}")


def _usual_shortlist(items: Items) -> int:
    """Returns how many agents to keep. Where all are kept, the baselines share DQN's judge."""
    schema = items.schema
    if schema.sparsity > 1:
        return MANY_AGENTS
    if items.features is not None or len(items) > SMALL_TABLE or items.num_agents <= FEW_AGENTS:
        return FEW_AGENTS + (items.features is not None)
    # Without confidences or further samples, only one more vote can tell how sure an answer is.
    return AGENTS_IF_SMALL + (not (schema.has_confidence or schema.has_samples))
