"""Cooperation among strangers who can see each other's recent moves."""

import functools

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxdeleg.checks import check_chances, check_count, check_number, check_shape, check_size
from jaxdeleg.env import Record
from jaxdeleg.games.social.population import reweighted
from jaxdeleg.incentives.encounters import Reputations, Seating, check_population, draw_lots
from jaxdeleg.numerics.draws import drawn
from jaxdeleg.numerics.solving import matmul

SCRIPTS = ("cooperate", "discriminate", "defect")
TRIALS = 32
"""The number of games over which a newcomer's payoff is averaged."""
MAX_MOVES = 20_000_000


class Reputation(struct.PyTreeNode):
    """CoopEval-style reputation: partners are redrawn each round, and better scripts spread.

    Members always cooperate, always defect, or discriminate: they cooperate only with partners
    whose record is clean. Each generation plays from blank records, and one population step
    follows. One member keeps to each script, so that every script's fitness is known.

    `learned` holds the final `shares`, in the order of `SCRIPTS`; `payoffs[usual, own]`, what one
    member earns by a script when all others follow the usual one; and whether each usual script
    `is_equilibrium` of those.

    Attributes:
        payoffs: The stage game. A player's first action cooperates, and its last defects.
        discount: Round t of a generation has the weight `discount**t`.
        rate: The step size of the population dynamics, per unit of mean payoff.
        start: The first shares of `SCRIPTS`, which often decide the end.
        memory: How many rounds a defection stays on a record; None for good.
        second_order: Whether past partners' records are seen too. A clean member who defects
            against one with a bad record then stays clean.
    """

    payoffs: Float[Array, "players *actions"]
    discount: float = 0.8
    rate: float = 0.1
    start: tuple[float, float, float] = (1 / 3, 1 / 3, 1 / 3)
    members: int = struct.field(pytree_node=False, default=24)
    rounds: int = struct.field(pytree_node=False, default=15)
    memory: int | None = struct.field(pytree_node=False, default=3)
    second_order: bool = struct.field(pytree_node=False, default=True)
    generations: int = struct.field(pytree_node=False, default=1000)

    def check(self) -> None:
        check_population(self.payoffs, self.members, self.memory, groups=2)
        check_count("members", self.members, len(SCRIPTS))
        check_number("discount", self.discount, 0, 1)
        check_number("rate", self.rate, 0)
        check_chances("start", self.start)
        check_shape("start", jnp.asarray(self.start), scripts=len(SCRIPTS))
        check_count("rounds", self.rounds, 1, 1000)
        check_count("generations", self.generations)
        moves = self.generations * self.rounds * self.members
        check_size("A seed", moves, "moves", MAX_MOVES, "Use fewer generations.")

    def run(self, key: PRNGKeyArray) -> Record:
        scripts, member = jnp.arange(len(SCRIPTS)), jnp.arange(self.members)
        birth_key, lot_key, trial_key = jax.random.split(key, 3)

        def generation(log_shares: Array, draws: tuple[Array, Array]) -> tuple[Array, dict]:
            birth, lots = draws
            born = drawn(jnp.exp(log_shares).cumsum()[:-1], birth)
            script = jnp.where(member < len(scripts), member, born)
            follows = script == scripts[:, None]
            means = matmul(follows / follows.sum(1, keepdims=True), self._play(script, lots).T)
            payoff, cooperation = matmul(jnp.exp(log_shares), means)
            log_shares = reweighted(log_shares, means[:, 0], self.rate)
            shares = dict(zip(SCRIPTS, jnp.exp(log_shares), strict=True))
            return log_shares, {"cooperation": cooperation, "payoff": payoff} | shares

        births = jax.random.uniform(birth_key, (self.generations, self.members))
        lots = draw_lots(lot_key, self.generations, self.rounds, self.members)
        start = jnp.log(jnp.asarray(self.start, float))
        log_shares, curves = jax.lax.scan(generation, start, (births, lots))

        def newcomer(usual: Array, own: Array) -> Array:
            play = functools.partial(self._play, jnp.where(member == 0, own, usual))
            return jax.vmap(play)(trials)[:, 0, 0].mean()

        trials = draw_lots(trial_key, TRIALS, self.rounds, self.members)
        payoffs = jax.vmap(jax.vmap(newcomer, (None, 0)), (0, None))(scripts, scripts)
        stable = payoffs.diagonal() >= payoffs.max(1) - 1e-5 * jnp.ptp(self.payoffs)
        learned = {"shares": jnp.exp(log_shares), "payoffs": payoffs, "is_equilibrium": stable}
        return Record({name: curve[-1] for name, curve in curves.items()}, curves, learned)

    def _play(
        self, script: Int[Array, " member"], lots: UInt32[Array, "round member"]
    ) -> Float[Array, "2 member"]:
        """Returns each member's discounted mean payoff, and the same of its cooperating."""

        def meet(
            carry: tuple[Reputations, Array], inputs: tuple[Array, Array]
        ) -> tuple[tuple, None]:
            (records, totals), (lots, weight) = carry, inputs
            seating = Seating.by_lot(lots)
            tainted = records.score < 0
            wary = functools.reduce(jnp.logical_or, seating.partners(tainted, len(self.payoffs)))
            retaliates = (script == SCRIPTS.index("discriminate")) & wary
            defects = (script == SCRIPTS.index("defect")) | retaliates
            blamed = defects & (tainted | ~wary) if self.second_order else defects
            totals += weight * jnp.stack([seating.earnings(self.payoffs, defects), ~defects])
            return (records.after(-1.0 * blamed), totals), None

        weights = self.discount ** jnp.arange(self.rounds, dtype=float)
        start = Reputations.blank(self.members, self.memory), jnp.zeros((2, self.members))
        return jax.lax.scan(meet, start, (lots, weights / weights.sum()))[0][1]
