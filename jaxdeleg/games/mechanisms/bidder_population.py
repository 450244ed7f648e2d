"""The auctions, accounts and evolution of an economy whose members bid for the right to act."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.games.mechanisms.auctions import Sale, auction
from jaxdeleg.numerics.solving import select

UNANSWERED = -1.0
"""The value that stands for the answer's chance of being right before there is an answer."""
OPENERS = 0.5
"""The share of new members that bid for the first step of an item."""


class Population(struct.PyTreeNode):
    """A fixed number of slots, each of which may hold a member.

    Attributes:
        agent: The agent that the member calls when it wins.
        threshold: At 0 the member bids only while there is no answer. Otherwise it bids while the
            answer's chance of being right is below this.
        new: Whether the member has never won, and so has no bid of its own.
    """

    agent: Int[Array, " slot"]
    threshold: Float[Array, " slot"]
    bid: Float[Array, " slot"]
    wealth: Float[Array, " slot"]
    alive: Bool[Array, " slot"]
    new: Bool[Array, " slot"]

    @classmethod
    def drawn(cls, uniform: Float[Array, "2 *slot"], agents: int, wealth: ArrayLike) -> Self:
        """Makes newcomers from uniform draws."""
        threshold = jnp.maximum(uniform[1] - OPENERS, 0) / (1 - OPENERS)
        zero, yes = jnp.zeros_like(threshold), jnp.ones_like(threshold, bool)
        return cls((uniform[0] * agents).astype(int), threshold, zero, zero + wealth, yes, yes)

    def sale(
        self,
        free: Bool[Array, " slot"],
        chance: Float[Array, ""],
        *,
        reserve: bool,
        opening: ArrayLike = 0.0,
        increment: ArrayLike = 0.0,
        luck: Array | None = None,
    ) -> Sale:
        """Sells the next step in a first-price auction among the members who want to act.

        Args:
            free: Marks the slots whose agent can still be called.
            chance: The chance that the current answer is right, or `UNANSWERED`.
            reserve: Whether its holder refuses to sell for less than that chance.
            opening: The least bid for the first step.
            increment: What a newcomer bids above the others.
            luck: A uniform draw that breaks ties.
        """
        wakes = jnp.where(chance < 0, self.threshold == 0, chance < self.threshold)
        awake, least = self.alive & free & wakes, jnp.where(chance < 0, opening, chance * reserve)
        to_beat = jnp.maximum(jnp.where(awake & ~self.new, self.bid, 0).max(), least)
        bids = jnp.where(self.new, to_beat + increment, self.bid)
        return auction(bids, awake, least, "first", luck)

    def renewed(
        self,
        uniform: Float[Array, " 2"],
        stranger: Self,
        imitation: ArrayLike,
        variation: ArrayLike,
    ) -> Self:
        """Removes the bankrupt, and may refill the first empty slot.

        Args:
            stranger: A random newcomer. The child takes its wealth, and its agent or its threshold.
            imitation: The chance that the parent is the richest member.
            variation: The chance that it is the one that failed in this slot.
        """
        alive, slot = self.alive & (self.wealth >= 0), jnp.arange(len(self.alive))
        empty, richest = alive.argmin(), jnp.where(alive, self.wealth, -1).argmax()
        parent = jnp.where(uniform[0] < imitation, richest, empty)
        child = stranger.replace(
            agent=jnp.where(uniform[1] < 0.5, stranger.agent, self.agent[parent]),
            threshold=jnp.where(uniform[1] < 0.5, self.threshold[parent], stranger.threshold),
        )
        born = (slot == empty) & ~alive & (uniform[0] < jnp.add(imitation, variation))
        return select(born, child, self.replace(alive=alive, wealth=self.wealth * alive))

    def frozen(self) -> Self:
        """Returns the members that have a bid, with the richest first so that they win ties."""
        order = jnp.argsort(-self.wealth)
        kept = self.agent, self.threshold, self.bid, self.wealth, self.alive & ~self.new, self.new
        return type(self)(*(array[order] for array in kept))


def earnings(sales: list[Sale], reward: ArrayLike, shared: int = 1) -> Float[Array, " slot"]:
    """Returns what each slot makes in one episode, whose unsold steps come last.

    Each winner pays the one before it, and the first payment leaves the system. The last `shared`
    winners split the reward evenly.
    """
    sold = sum(sale.won.any().astype(int) for sale in sales)
    part = reward / jnp.clip(sold, 1, shared)
    resales = [*(sale.price for sale in sales[1:]), jnp.zeros(())]
    by_step = (
        sale.won * (resale - sale.price + part * (sold - step <= shared))
        for step, (sale, resale) in enumerate(zip(sales, resales, strict=True))
    )
    return jnp.asarray(sum(by_step))
