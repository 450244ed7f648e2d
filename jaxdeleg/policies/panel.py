"""Policies that ask a fixed number of agents at once: one, a chosen few, or all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Metrics, Need, Verdict, View
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.judges import Evidence, Judge, SoloJudge
from jaxdeleg.policies.judged_pool import JudgedPool, PoolStage
from jaxdeleg.policies.poll import Poll


def ask_first(order: Int[Array, " agent"], size: Int[ArrayLike, ""], view: View) -> Action:
    """Asks the first agents of an order that can be asked, until `size` of them have been."""
    asked = view.asked[:, 0]
    free = view.legal & ~asked
    place = jnp.cumsum(free[order])[jnp.argsort(order)]
    return Action(free & (place <= size - asked.sum()))


class Panel(Memoryless, struct.PyTreeNode):
    """Asks the first `size` agents of an order that can be asked, once each, and judges."""

    order: Int[Array, " agent"]
    size: Int[ArrayLike, ""]
    judge: Judge

    def choose(self, view: View) -> Action:
        return ask_first(self.order, self.size, view)

    def decide(self, view: View) -> Verdict:
        first = Evidence(view.asked[:, :1], view.answer[:, :1], view.confidence[:, :1])
        return self.judge(first).verdict


class SoloRecord(NamedTuple):
    """How each agent did alone on the known items."""

    accuracy: Float[Array, " agent"]
    judge: SoloJudge

    @classmethod
    def of(cls, known: Items) -> Self:
        """Returns the record of these items."""
        return cls(known.accuracy(), SoloJudge.fit(known.replace(confidence=None)))

    def utility(self, params: EnvParams) -> Float[Array, "*weight agent"]:
        """Returns each agent's utility on these terms."""
        return self.accuracy - params.penalty(params.expected_cost)

    def best_single(self, params: EnvParams) -> Panel:
        """Returns the policy that asks the best agent that can be asked, on these terms."""
        return Panel(jnp.argsort(-self.utility(params)), jnp.array(1), self.judge)


@dataclass(frozen=True)
class BestSingle(StagedLearner):
    """Asks the agent with the best utility on the train and validation items, and takes its word.

    Where that agent has no row, it asks the next best.
    """

    needs: ClassVar[tuple[Need, ...]] = ()

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Panel, Metrics]:
        return SoloRecord.of(train + validation).best_single(params), {}


@dataclass(frozen=True)
class AskAll(StagedLearner):
    """Asks every agent once, and lets the calibrated judge decide.

    Attributes:
        rule: Fits the judge on the train and validation items. By default it is a `VoteJudge`.
        samples: How many answers to take from each agent that has them.
    """

    rule: Callable[[Items], Judge] | None = None
    samples: int = 1
    needs: ClassVar[tuple[Need, ...]] = ("answers",)

    @property
    def description(self) -> str:
        """What this learner does, in one line."""
        return str((self.rule or self).__doc__).splitlines()[0]

    @property
    def takes_padding(self) -> bool:
        return self.rule is None

    def shared_stage(self, items: Items) -> PoolStage | None:
        if self.rule is not None:
            return None
        return PoolStage.of(items, items.num_agents, samples=self.samples, max_asks=None)

    def fit_shared(
        self,
        shared: JudgedPool,
        train: Items,
        validation: Items,
        params: EnvParams,
        key: PRNGKeyArray,
    ) -> tuple[Panel | Poll, Metrics]:
        samples = min(self.samples, train.num_samples)
        if self.rule is None:
            judge = shared.judge
        else:
            judge = self.rule((train + validation).fold_samples(samples))
        if samples > 1:
            return Poll(judge, samples), {}
        return Panel(jnp.arange(train.num_agents), jnp.array(train.num_agents), judge), {}
