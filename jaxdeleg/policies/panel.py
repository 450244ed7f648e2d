"""Policies that ask a fixed number of agents at once: one, a chosen few, or all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Metrics, Need, Verdict, View
from jaxdeleg.env.protocols import StagedLearner
from jaxdeleg.judges import Evidence, Judge, SoloJudge, VoteJudge
from jaxdeleg.policies.poll import Poll
from jaxdeleg.policies.ranking import solo_utility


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


@dataclass(frozen=True)
class BestSingle(StagedLearner):
    """Asks the agent with the best utility on the train and validation items, and takes its word.

    Where that agent has no row, it asks the next best.
    """

    needs: ClassVar[tuple[Need, ...]] = ()

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Panel, Metrics]:
        known = (train + validation).replace(confidence=None)
        order = jnp.argsort(-solo_utility(known, params))
        return Panel(order, jnp.array(1), SoloJudge.fit(known)), {}


@dataclass(frozen=True)
class AskAll:
    """Asks every agent once, and lets a judge fitted on whole panels decide.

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

    def fit(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[Panel | Poll, Metrics]:
        samples = min(self.samples, train.num_samples)
        known = (train + validation).fold_samples(samples)
        judge = VoteJudge.fit(known, key, steps=400) if self.rule is None else self.rule(known)
        if samples > 1:
            return Poll(judge, samples), {}
        return Panel(jnp.arange(train.num_agents), jnp.array(train.num_agents), judge), {}
