"""An RLFA-style roster: a failing member is shadowed by a candidate, and replaced if it loses."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.env import EnvParams, Feedback, Items, Need, View
from jaxdeleg.judges import SoloJudge
from jaxdeleg.policies.online.selectors import Online, OnlineRouter
from jaxdeleg.policies.ranking import ranks, solo_utility
from jaxdeleg.policies.routers.routing import Ranking

NOBODY = -1


class RosterPolicy(OnlineRouter, struct.PyTreeNode):
    """The active agents vote. A candidate on probation is asked and paid, but has no vote.

    Attributes:
        recent: Each agent's latest rewards, newest last; NaN until its window is full.
        strikes: The number of consecutive items on which its mean reward was below `floor`.
        flagged: The member that `candidate` is compared with, or `NOBODY`.
        shadowed: The number of items on which both have been graded.
        lead: The candidate's total reward less the member's on those items.
        waiting: How long each reserve agent has waited. The longest is the next candidate.
    """

    active: Bool[Array, " agent"]
    recent: Float[Array, "agent window"]
    strikes: Int[Array, " agent"]
    flagged: Int[Array, ""]
    candidate: Int[Array, ""]
    shadowed: Int[Array, ""]
    lead: Float[Array, ""]
    waiting: Float[Array, " agent"]
    price: Float[Array, " agent"]
    floor: Float[ArrayLike, ""]
    patience: Int[ArrayLike, ""]
    probation: Int[ArrayLike, ""]
    margin: Float[ArrayLike, ""]
    solo: SoloJudge

    def rank(self, view: View) -> Ranking:
        trying = jnp.arange(len(self.active)) == self.candidate
        can_try = (trying & (view.legal | view.asked[:, 0])).any()
        return Ranking(2.0 * (self.active | trying), self.active.sum() + can_try, ~trying)

    def learn(self, feedback: Feedback) -> Self:
        agent, reward = jnp.arange(len(self.active)), feedback.score - self.price
        checked = feedback.graded & self.active
        moved = jnp.hstack([self.recent[:, 1:], reward[:, None]])
        recent = jnp.where(checked[:, None], moved, self.recent)
        strikes = jnp.where(
            checked, (self.strikes + 1) * (recent.mean(1) < self.floor), self.strikes
        )

        trying = self.flagged != NOBODY
        paired = trying & feedback.graded[self.flagged] & feedback.graded[self.candidate]
        shadowed = self.shadowed + paired
        lead = self.lead + paired * (reward[self.candidate] - reward[self.flagged])
        ends = shadowed >= self.probation
        swaps = ends & (lead > self.margin * shadowed)
        moves = swaps & ((agent == self.flagged) | (agent == self.candidate))

        opens = ~trying & (strikes.max() >= self.patience) & ~self.active.all()
        candidate = jnp.where(self.active, -jnp.inf, self.waiting).argmax()
        return self.replace(
            active=self.active ^ moves,
            recent=jnp.where(moves[:, None], jnp.nan, recent),
            strikes=strikes * ~moves,
            flagged=jnp.select([opens, ends], [strikes.argmax(), NOBODY], self.flagged),
            candidate=jnp.select([opens, ends], [candidate, NOBODY], self.candidate),
            shadowed=shadowed * ~ends,
            lead=lead * ~ends,
            waiting=jnp.where((ends & (agent == self.candidate)) | moves, 0, self.waiting + ends),
        )


@dataclass(frozen=True)
class FreeAgents(Online):
    """An RLFA-style roster, which starts with the agents of the best training utility.

    Attributes:
        size: The number of active agents.
        window: The number of recent rewards that are averaged.
        floor: A mean reward below this counts against a member. By default it is the training
            utility of the best reserve agent.
        patience: A member is flagged after this many consecutive items below the floor.
        probation: The number of items on which a candidate is compared with it.
        margin: The mean lead that the candidate needs to replace it.
    """

    size: int = 1
    window: int = 100
    floor: float | None = None
    patience: int = 20
    probation: int = 50
    margin: float = 0.05
    needs: ClassVar[tuple[Need, ...]] = ("dense",)

    def start(self, train: Items, params: EnvParams, solo: SoloJudge) -> RosterPolicy:
        utility, agents = solo_utility(train, params), train.num_agents
        active, nobody = ranks(utility) < self.size, jnp.array(NOBODY)
        return RosterPolicy(
            active=active,
            recent=jnp.full((agents, self.window), jnp.nan),
            strikes=jnp.zeros(agents, int),
            flagged=nobody,
            candidate=nobody,
            shadowed=jnp.array(0),
            lead=jnp.zeros(()),
            waiting=1 / (2.0 + ranks(utility)),
            price=params.penalty(params.expected_cost),
            floor=jnp.where(active, -1e9, utility).max() if self.floor is None else self.floor,
            patience=self.patience,
            probation=self.probation,
            margin=self.margin,
            solo=solo,
        )
