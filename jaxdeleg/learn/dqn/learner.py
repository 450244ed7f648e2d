"""DQN for cached answers: fit the judge, learn what asking gains, keep the best candidate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg import env
from jaxdeleg.env import EnvParams, Items, Metrics
from jaxdeleg.judges import Judge, SoloJudge, VoteJudge
from jaxdeleg.learn.dqn.critic import NO_OPENING, Critic, QPolicy
from jaxdeleg.learn.dqn.selection import select
from jaxdeleg.learn.dqn.task import AskingTask
from jaxdeleg.learn.rl.loop_checks import check_loop
from jaxdeleg.learn.rl.networks import QNetwork
from jaxdeleg.learn.rl.qlearning import Method, QLearning, one_action, train
from jaxdeleg.policies import BestSingle, OnShortlist, Shortlisted
from jaxdeleg.policies.projection import Projection, edges

RECIPE = QLearning(lookahead=11, advantage=0.8, weight_decay=1e-4)
GAIN_SCALE = 0.1


@dataclass(frozen=True)
class DQN(OnShortlist):
    """Learns whom to ask next and when to stop. `docs/methods.md` says why each default is so.

    Attributes:
        loop: The settings of Q-learning.
        hidden: The widths of the network's hidden layers.
        dueling: Whether the network has a dueling head.
        judge_steps: Adam steps for the judge; see `VoteJudge.fit`.
        gains: Learn what an ask gains over stopping, instead of whole returns.
        one_network: Serve all cost weights with one network that has outputs for each.
        price_by_confidence: Train on OI-MAS's reward, in which cost counts less when unsure.
        max_asks: The most asks on one item.
        openings: How many first actions to try, each with every cap on asks. With 0, the
            network is followed as it is, and no learning curve is measured.
        selection_items: The most items to try them on.
        fallback: Hand over to best-single where that is better on the validation items.
        judge: Fits a judge of your own to the training items, given a key.
        network: A module of your own in place of the hidden layers.
    """

    loop: QLearning = RECIPE
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = True
    judge_steps: int | None = None
    gains: bool = True
    one_network: bool = True
    price_by_confidence: bool = False
    max_samples: int = 3
    max_asks: int = 5
    openings: int = 3
    selection_items: int = 10_000
    fallback: bool = True
    judge: Callable[[Items, PRNGKeyArray], Judge] | None = None
    network: nn.Module | None = None

    @classmethod
    def textbook(cls, **changes: Any) -> Self:
        """Returns plain DQN on the true rewards, for ablations; `changes` set single options."""
        plain = cls(
            loop=QLearning(),
            dueling=False,
            judge_steps=0,
            gains=False,
            one_network=False,
            openings=0,
            fallback=False,
        )
        return replace(plain, **changes)

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Shortlisted, Metrics]:
        fitted = self.fit_weights(train, validation, params, jnp.array([params.cost_weight]), key)
        return jax.tree.map(lambda each: each[0], fitted)

    def fit_weights(
        self,
        train: Items,
        validation: Items,
        params: EnvParams,
        cost_weights: Float[Array, " weight"],
        key: PRNGKeyArray,
    ) -> tuple[Shortlisted, Metrics]:
        """Fits a policy for each cost weight. Every leaf of the result has that leading axis."""
        check_loop(self.loop)
        agents, projection, *parts = self.narrow(train, validation, params)
        items, held_out = (each.fold_samples(self.max_samples) for each in parts)

        def learn(cost_weights: Array) -> tuple[QPolicy, dict[str, Array]]:
            return self._learn(items, held_out, params.of_agents(agents), cost_weights, key)

        if self.one_network:
            learned = learn(cost_weights)
        else:
            learned = jax.tree.map(lambda each: each[:, 0], jax.vmap(learn)(cost_weights[:, None]))

        def back_up(
            policy: QPolicy, metrics: Metrics, cost_weight: Array
        ) -> tuple[Shortlisted, Metrics]:
            terms = params.replace(cost_weight=cost_weight)
            backup = None
            if self.fallback or len(agents) < train.num_agents:
                backup, _ = BestSingle().fit(train, validation, terms, key)
            whole = Shortlisted(policy, agents, backup, False, self.max_samples, projection)
            if not self.fallback:
                return whole, metrics

            def utility(use_backup: Array) -> Array:
                return env.mean_utility(
                    whole.replace(use_backup=use_backup), validation, terms, key
                )

            own, single = jax.lax.map(utility, jnp.array([False, True]))
            return whole.replace(use_backup=own < single), {**metrics, "fallback": own < single}

        return jax.lax.map(lambda each: back_up(*each), (*learned, cost_weights))

    def task(
        self,
        items: Items,
        params: EnvParams,
        cost_weights: Float[Array, " weight"],
        key: PRNGKeyArray,
    ) -> AskingTask:
        """Fits the judge, and returns the problem that the Q-learning loop is to solve."""
        max_asks = min(self.max_asks, items.num_agents * items.num_samples)
        has_edges = items.features is not None
        if self.judge is not None:
            judge = self.judge(items, key)
        elif items.schema.has_answers:
            judge = VoteJudge.fit(
                items, key, max_asks=max_asks, steps=self.judge_steps, edges=has_edges
            )
        else:
            judge = SoloJudge.fit(items, edges=has_edges)
        network: nn.Module = QNetwork(
            objectives=len(cost_weights),
            actions=items.num_agents + (not self.gains),
            hidden=self.hidden,
            dueling=self.dueling,
            output_scale=GAIN_SCALE if self.gains else None,
        )
        if self.network is not None:
            network = nn.Sequential((self.network, network.clone(hidden=())))
        baseline = items.accuracy().max()
        guess = judge(env.reset(items[0], params).view).verdict.probability
        price = params.replace(cost_weight=cost_weights[:, None]).penalty(params.expected_cost)
        plain = Critic(
            judge=judge,
            price=price if self.gains else None,
            opening_stop=guess - baseline,
            network=network,
            schema=items.schema,
            prior_confidence=baseline if self.price_by_confidence else None,
        )
        critic = self.critic(plain, cost_weights, max_asks)
        return AskingTask(items, params, cost_weights, critic, max_asks, baseline)

    def project(self, train: Items) -> tuple[Projection | None, Items]:
        return edges(train)

    def critic(self, plain: Critic, cost_weights: Array, max_asks: int) -> Critic:
        """Lets a variant replace the critic. `method` and `policy` do the same for theirs."""
        return plain

    def method(self, critic: Critic) -> Method:
        return one_action(critic.values, self.loop)

    def policy(self, *fields: Any) -> QPolicy:
        return QPolicy(*fields)

    def _learn(
        self,
        items: Items,
        validation: Items,
        params: EnvParams,
        cost_weights: Array,
        key: PRNGKeyArray,
    ) -> tuple[QPolicy, dict[str, Array]]:
        judge_key, init_key, train_key = jax.random.split(key, 3)
        task = self.task(items, params, cost_weights, judge_key)
        start = task.critic.network.init(init_key, task.start(items[0])[1].features)
        history = train(task, self.method(task.critic), start, self.loop, train_key)
        weights = jax.tree.map(lambda each: each[-1], history.weights)
        selection = None
        if self.openings:
            selection = select(task, history, validation, self.openings, self.selection_items)

        def serve(objective: Array) -> tuple[QPolicy, dict[str, Array]]:
            policy = self.policy(task.critic, weights, objective, NO_OPENING, task.max_asks)
            metrics = {"updates": history.updates, "loss": history.loss}
            if selection is not None:
                opening, max_asks, curve = (each[objective] for each in selection)
                policy = policy.replace(opening=opening, max_asks=max_asks)
                metrics |= {"max_asks": max_asks, "curve": curve}
            return policy, metrics

        return jax.vmap(serve)(jnp.arange(len(cost_weights)))
