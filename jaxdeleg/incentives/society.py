"""Tabular learners in a dilemma, with punishment, public scores and a choice of partner."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_count, check_numbers, check_range, check_shape, check_size
from jaxdeleg.env import Record
from jaxdeleg.errors import InputError
from jaxdeleg.incentives.encounters import Reputations, Seating, check_population, draw_lots

MAX_MOVES = 2_000_000


class QTables(struct.PyTreeNode):
    """Every member's Q-table for one yes-or-no decision, and the last transition to learn from."""

    no: Float[Array, "state member"]
    yes: Float[Array, "state member"]
    state: Int[Array, " member"]
    said_yes: Bool[Array, " member"]
    reward: Float[Array, " member"]

    @classmethod
    def new(cls, states: int, members: int) -> Self:
        """Returns tables of zeros, with no step to learn from."""
        table, zero = jnp.zeros((states, members)), jnp.zeros(members)
        return cls(table, table, jnp.full(members, -1), zero > 0, zero)

    def decide(
        self, state: Array, uniform: Array, exploration: Array, rate: float, discount: float
    ) -> Self:
        """Learns from the last step, which led to `state`, and takes an epsilon-greedy one."""
        no, yes = (jax.lax.select_n(state, *table) for table in (self.no, self.yes))
        target = self.reward + discount * jnp.maximum(no, yes)
        step = rate * (self.state == jnp.arange(len(self.no))[:, None])
        chance = (1 + (1 - exploration) * jnp.sign(yes - no)) / 2
        no = self.no + step * ~self.said_yes * (target - self.no)
        yes = self.yes + step * self.said_yes * (target - self.yes)
        return self.replace(no=no, yes=yes, state=state, said_yes=uniform < chance)


class Society(struct.PyTreeNode):
    """Members pair up, play, may punish, and learn each decision by a Q-table of their own.

    Choosing and playing learn from the game's payoff less fines; punishing learns from its own
    cost and reward. The figures are means over the last tenth of the rounds. `learned` holds every
    round's `payoffs` and `reputation` of each member.

    Attributes:
        payoffs: A game of two players, whose first action cooperates and whose last defects.
        direct: Whether a member may punish its partner.
        third_party: Whether a member may punish one of another pair.
        reputation: Whether players see if their own score and their partner's reach the average.
        partner_choice: Whether a member may ask for a partner whose score does. Those who ask, and
            whose own score does too, are paired with each other.
        fine: What a punishment costs its target.
        cost: What it costs the punisher.
        reward: What the punisher gets back if the target had defected.
        marks: What a score gains by cooperating, defecting, punishing a defector, and punishing a
            cooperator.
        memory: How many rounds of marks a score adds up. By default all.
        exploration: The chance of a random move at first. It falls evenly to 0.
    """

    payoffs: Float[Array, "2 action action"]
    direct: bool = struct.field(pytree_node=False, default=False)
    third_party: bool = struct.field(pytree_node=False, default=False)
    reputation: bool = struct.field(pytree_node=False, default=False)
    partner_choice: bool = struct.field(pytree_node=False, default=False)
    fine: float = 3.0
    cost: float = 1.0
    reward: float = 2.0
    marks: tuple[float, float, float, float] = (1.0, -1.0, 1.0, -1.0)
    learning_rate: float = 0.1
    discount: float = 0.5
    exploration: float = 0.3
    memory: int | None = struct.field(pytree_node=False, default=None)
    members: int = struct.field(pytree_node=False, default=16)
    rounds: int = struct.field(pytree_node=False, default=2000)

    def check(self) -> None:
        check_population(self.payoffs, self.members, self.memory, groups=1 + bool(self.third_party))
        check_shape("payoffs", self.payoffs, players=2, rows=None, columns=None)
        if self.partner_choice and not self.reputation:
            raise InputError("partner_choice needs reputation, as partners are chosen by it.")
        check_numbers(0, fine=self.fine, cost=self.cost, reward=self.reward)
        check_numbers(0, 1, learning_rate=self.learning_rate, discount=self.discount)
        check_numbers(0, 1, exploration=self.exploration)
        check_range("marks", self.marks)
        check_shape("marks", jnp.asarray(self.marks), marks=4)
        check_count("rounds", self.rounds)
        check_size("A seed", self.rounds * self.members, "moves", MAX_MOVES, "Use fewer rounds.")

    def run(self, key: PRNGKeyArray) -> Record:
        states = {
            "defect": 4 if self.reputation else 1,
            "choose": 2 * self.partner_choice,
            "direct": 2 * self.direct,
            "third_party": 2 * self.third_party,
        }
        tables = {name: QTables.new(count, self.members) for name, count in states.items() if count}
        lot_key, uniform_key = jax.random.split(key)
        lots = draw_lots(lot_key, self.rounds, self.members)
        uniform = jax.random.uniform(uniform_key, (len(tables), self.rounds, self.members))
        exploration = self.exploration * (1 - jnp.arange(self.rounds) / self.rounds)
        start = tables, Reputations.blank(self.members, self.memory)
        draws = lots, dict(zip(tables, uniform, strict=True)), exploration
        defected, just, unjust, payoffs, scores = jax.lax.scan(self._round, start, draws)[1]
        chances = max(self.direct + self.third_party, 1)
        curves = {
            "cooperation": 1 - defected.mean(1),
            "just_punishment": just.mean(1) / chances,
            "unjust_punishment": unjust.mean(1) / chances,
            "payoff": payoffs.mean(1),
        }
        figures = {name: curve[-self.rounds // 10 :].mean() for name, curve in curves.items()}
        return Record(figures, curves, {"payoffs": payoffs, "reputation": scores})

    def _round(
        self, carry: tuple[dict[str, QTables], Reputations], draws: tuple[Array, dict, Array]
    ) -> tuple[tuple[dict[str, QTables], Reputations], tuple[Array, ...]]:
        tables, records = dict(carry[0]), carry[1]
        lots, uniform, exploration = draws

        def decide(name: str, state: Array) -> Bool[Array, " member"]:
            settings = exploration, self.learning_rate, self.discount
            tables[name] = tables[name].decide(state.astype(int), uniform[name], *settings)
            return tables[name].said_yes

        good = (records.score >= records.score.mean()) & self.reputation
        seating = Seating.by_lot(lots, self.partner_choice and decide("choose", good) & good)

        def partner(values: Array) -> Array:
            return seating.partners(values, 2)[0]

        defects = decide("defect", 2 * good + partner(good))
        earned = seating.earnings(self.payoffs, defects)
        views = {
            "direct": (partner, partner),
            "third_party": (lambda own: seating.along(own, 2), lambda own: seating.along(own, -2)),
        }
        just = unjust = policing = jnp.zeros(self.members)
        for name, (of_target, of_judge) in views.items():
            if name in tables:
                guilty = of_target(defects)
                punishes = decide(name, guilty)
                earned -= self.fine * of_judge(punishes)
                reward = punishes * (self.reward * guilty - self.cost)
                tables[name], policing = tables[name].replace(reward=reward), policing + reward
                just, unjust = just + (punishes & guilty), unjust + (punishes & ~guilty)
        for name in tables.keys() - views.keys():
            tables[name] = tables[name].replace(reward=earned)
        if_cooperated, if_defected, if_just, if_unjust = self.marks
        marks = jnp.where(defects, if_defected, if_cooperated) + if_just * just + if_unjust * unjust
        records = records.after(marks)
        return (tables, records), (defects, just, unjust, earned + policing, records.score)
