"""Runs a policy on a few of the agents, with the best single agent standing by."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxdeleg.env import (
    Action,
    EnvParams,
    Feedback,
    Items,
    Memoryless,
    Metrics,
    Need,
    Verdict,
    View,
)
from jaxdeleg.judges import ANY_AGENT
from jaxdeleg.policies.panel import BestSingle, Panel
from jaxdeleg.policies.projection import Projection
from jaxdeleg.policies.ranking import shortlist, shortlist_size


class Shortlisted(Memoryless, struct.PyTreeNode):
    """Shows `policy` only the shortlisted agents. `backup` acts if none of them can be asked.

    Attributes:
        backup: None if it would never act, as all agents are on the list.
        samples: How many samples of an agent `policy` knows how to use.
        use_backup: Leave every item to `backup`.
        projection: Makes the features that `policy` is shown. None: it is shown none.
    """

    policy: Any
    agents: Int[Array, " kept"]
    backup: Panel | None
    use_backup: Bool[ArrayLike, ""] = False
    samples: int = struct.field(pytree_node=False, default=1)
    projection: Projection | None = None

    def choose(self, view: View) -> Action:
        inner = self._inner(view)
        action = self.policy.choose(inner)
        if self.backup is None:
            return action
        backs_up = self._backup_acts(inner)
        ask = (action.ask & (jnp.arange(len(view.legal))[:, None] == self.agents)).any(-1)
        ask = jnp.where(backs_up, self.backup.choose(view).ask, ask)
        return action.replace(ask=ask, abstain=action.abstain & ~backs_up)

    def decide(self, view: View) -> Verdict:
        inner = self._inner(view)
        verdict = self.policy.decide(inner)
        if self.backup is None:
            return verdict
        agent = jnp.where(verdict.agent == ANY_AGENT, ANY_AGENT, self.agents[verdict.agent])
        return jax.tree.map(
            lambda backup, own: jnp.where(self._backup_acts(inner), backup, own),
            self.backup.decide(view),
            verdict.replace(agent=agent),
        )

    def begin(self, key: PRNGKeyArray) -> tuple[Self, Any]:
        """Passes the start of an item on to an online policy."""
        policy, memo = self.policy.begin(key)
        return self.replace(policy=policy), memo

    def learn(self, feedback: Feedback) -> Self:
        """Passes feedback on to an online policy."""
        names = "asked", "score", "cost", "latency"
        own = {name: getattr(feedback, name)[self.agents] for name in names}
        inner = feedback.replace(**own, features=self._features(feedback.features))
        return self.replace(policy=self.policy.learn(inner))

    def _inner(self, view: View) -> View:
        inner = view.restrict(slice(None) if self.backup is None else self.agents, self.samples)
        return inner.replace(features=self._features(view.features))

    def _features(self, features: Any) -> Array | None:
        return None if self.projection is None else self.projection(features)

    def _backup_acts(self, inner: View) -> Bool[Array, ""]:
        return ~(inner.legal.any() | inner.asked.any()) | self.use_backup


@dataclass(frozen=True, kw_only=True)
class OnShortlist:
    """A base for learners that are fitted on a shortlist, and on the features they `project`.

    Attributes:
        max_agents: With more agents than this on a typical item, a shortlist is used.
        max_samples: The most samples that the policy takes from one agent.
    """

    max_agents: int = 10
    max_samples: int = 1
    enumerates: ClassVar[bool] = False
    """Whether the work grows so fast with the agents that a sparse table gets no more of them."""

    @property
    def needs(self) -> tuple[Need, ...]:
        return ()

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Shortlisted, Metrics]:
        agents, projection, own, held_out = self.narrow(train, validation, params)
        policy, metrics = self.fit_shortlist(own, held_out, params.of_agents(agents), key)
        backup = None
        if len(agents) < train.num_agents:
            backup, _ = BestSingle().fit(train, validation, params, key)
        return Shortlisted(policy, agents, backup, False, self.max_samples, projection), metrics

    def narrow(
        self, train: Items, validation: Items, params: EnvParams
    ) -> tuple[Array, Projection | None, Items, Items]:
        """Returns the shortlist, the projection, and both parts as the policy will see them."""
        size = self.max_agents if self.enumerates else shortlist_size(train.schema, self.max_agents)
        agents = shortlist(train, params, size)
        if len(agents) < train.num_agents:
            train, validation = train.of_agents(agents), validation.of_agents(agents)
        projection, train = self.project(train)
        if projection is None:
            return agents, None, train.replace(features=None), validation.replace(features=None)
        return agents, projection, train, projection.of_items(validation)

    def project(self, train: Items) -> tuple[Projection | None, Items]:
        """Returns the projection of the features, if they are used, and the items under it."""
        return None, train

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Any, Metrics]:
        """Returns a `Memoryless` policy for the shortlisted agents, and figures about its fit."""
        raise NotImplementedError
