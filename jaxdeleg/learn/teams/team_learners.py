"""The team learners. All give a `TeamPolicy`, and differ only in how they train it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.checks import check_choice, check_count
from jaxdeleg.env import EnvParams, Items, Metrics, Need
from jaxdeleg.learn.rl.loop_checks import check_loop
from jaxdeleg.learn.rl.networks import QNetwork
from jaxdeleg.learn.rl.qlearning import History, QLearning, train
from jaxdeleg.learn.teams.actor_critic import ActorCritic, train_team
from jaxdeleg.learn.teams.decomposition import TARGETS, decomposed
from jaxdeleg.learn.teams.gates import Team, TeamPolicy
from jaxdeleg.learn.teams.volunteering import Volunteering
from jaxdeleg.policies.shortlisted import OnShortlist

MAX_ROUNDS = 10
SELECTION_ITEMS = 2048
Q_LOOP = QLearning(lookahead=2, exploration=0.5, advantage=0.5, learning_rate=0.01)
COMA_LOOP = ActorCritic(
    "counterfactual",
    clip=None,
    learning_rate=0.003,
    critic_learning_rate=0.02,
    entropy=0.3,
    trace=0.3,
    averaging=0.5,
)
"""COMA's actor learns only from the critic, so it is slowed down until the critic is accurate."""


@dataclass(frozen=True, kw_only=True)
class TeamLearner(OnShortlist):
    """Trains the gates, and keeps the snapshot that does best on validation and training items.

    Attributes:
        loop: The settings of training.
        rounds: How many times the members may work and then speak.
        hidden: The widths of the gates' hidden layers.
    """

    loop: Any
    rounds: int = 2
    hidden: tuple[int, ...] = (32,)
    max_agents: int = 6
    needs: ClassVar[tuple[Need, ...]] = ("dense",)
    loop_type: ClassVar[type] = QLearning

    def __post_init__(self) -> None:
        check_count("rounds", self.rounds, most=MAX_ROUNDS)
        check_count("max_agents", self.max_agents)
        check_count("max_samples", self.max_samples, most=1)
        check_loop(self.loop, self.loop_type)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[TeamPolicy, Metrics]:
        items, held_out = train.fold_samples(1), validation.fold_samples(1)[:SELECTION_ITEMS]
        task = Volunteering(items, params, Team.fit(items, params, self.rounds))
        network, (init_key, train_key) = self.network(), jax.random.split(key)
        features = jax.eval_shape(task.reset, key)[1].features
        weights = network.init(init_key, jnp.zeros(features.shape))
        history = self.learn(task, network, weights, train_key)
        known = held_out + items[: SELECTION_ITEMS - len(held_out)]

        def utility(weights: Any) -> Float[Array, " item"]:
            actions = TeamPolicy(task.team, weights, network).actions
            ends = jax.vmap(lambda item: task.play(actions, item))(known)
            return ends.score - params.penalty(ends.episode.view.spent)

        utilities = jax.lax.map(utility, history.weights)
        best = utilities.mean(1).argmax()
        policy = TeamPolicy(task.team, jax.tree.map(lambda x: x[best], history.weights), network)
        curve = utilities[:, : len(held_out)].mean(1)
        return policy, {"updates": history.updates, "loss": history.loss, "curve": curve}

    def network(self) -> QNetwork:
        """Returns the network that all gates share."""
        raise NotImplementedError

    def learn(
        self, task: Volunteering, network: QNetwork, weights: Any, key: PRNGKeyArray
    ) -> History:
        """Trains the network's weights."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class VDN(TeamLearner):
    """Q-learning in which the team's value is the sum of its members'.

    From Sunehag et al., "Value-Decomposition Networks".
    """

    loop: QLearning = Q_LOOP

    def network(self) -> QNetwork:
        return QNetwork(1, 2, self.hidden, dueling=True, output_scale=0.1)

    def learn(self, task: Any, network: Any, weights: Any, key: PRNGKeyArray) -> History:
        return train(task, decomposed(network.apply, self.loop), weights, self.loop, key)


@dataclass(frozen=True, kw_only=True)
class MultiAdvisor(VDN):
    """VDN with one head for accuracy and one for cost.

    From Laroche et al., "Multi-Advisor Reinforcement Learning". `target` is as for `decomposed`.
    """

    target: str = "empathic"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("target", self.target, *TARGETS)

    def network(self) -> QNetwork:
        return super().network().clone(objectives=2)

    def learn(self, task: Any, network: Any, weights: Any, key: PRNGKeyArray) -> History:
        method = decomposed(network.apply, self.loop, target=self.target)
        return train(task, method, weights, self.loop, key)


@dataclass(frozen=True, kw_only=True)
class MAPPO(TeamLearner):
    """PPO with a central critic, which sees every confidence and who is right.

    From Yu et al., "The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games".
    """

    loop: ActorCritic = ActorCritic()  # noqa: RUF009 (it is frozen)
    loop_type: ClassVar[type] = ActorCritic

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loop.check()

    def network(self) -> QNetwork:
        return QNetwork(1, 2, self.hidden, output_scale=1.0)

    def learn(self, task: Any, network: Any, weights: Any, key: PRNGKeyArray) -> History:
        def actor(weights: Any, features: Array) -> Array:
            return network.apply(weights, features)[..., 0, :]

        return train_team(task, actor, weights, self.loop, key)


@dataclass(frozen=True, kw_only=True)
class IPPO(MAPPO):
    """Independent PPO, whose critic sees only a member's own observation.

    From "Is Independent Learning All You Need in the StarCraft Multi-Agent Challenge?".
    """

    loop: ActorCritic = ActorCritic("local")  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True, kw_only=True)
class COMA(MAPPO):
    """Credits each member with the effect of its action, given the others' actions.

    From Foerster et al., "Counterfactual Multi-Agent Policy Gradients".
    """

    loop: ActorCritic = COMA_LOOP
