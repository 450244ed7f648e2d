"""Random matching in a population: who plays whom, what they earn, and their reputations."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxdeleg.checks import check_count, check_range
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import Payoffs, action_counts

MAX_MEMBERS = 256
MAX_MEMORY = 100


def check_population(payoffs: Any, members: int, memory: int | None, groups: int = 1) -> None:
    """Requires a valid game, and members who fill at least `groups` tables with none left over."""
    check_range("payoffs", payoffs)
    players = len(action_counts(jnp.asarray(payoffs)))
    check_count("members", members, groups * players, MAX_MEMBERS)
    if members % players:
        raise InputError(f"members must be a multiple of the {players} players, not {members}.")
    if memory is not None:
        check_count("memory", memory, 1, MAX_MEMORY)


def draw_lots(key: PRNGKeyArray, *shape: int) -> UInt32[Array, "*batch member"]:
    """Returns random numbers below 2**31, no two of them equal along the last axis."""
    bits = jax.random.bits(key, shape, jnp.uint32) >> 1
    return bits - bits % MAX_MEMBERS + jnp.arange(shape[-1], dtype=jnp.uint32)


class Seating(struct.PyTreeNode):
    """Members in a row of seats, which is cut into groups that each play one game."""

    seat: Int[Array, " member"]
    member: Int[Array, " seat"]

    @classmethod
    def by_lot(
        cls, lots: UInt32[Array, " member"], apart: Bool[ArrayLike, "*member"] = False
    ) -> Self:
        """Seats members in the order of their lots, with those marked `apart` after the rest."""
        lots |= jnp.asarray(apart, jnp.uint32) << 31
        places = jnp.arange(len(lots))
        # On a CPU, comparing all pairs is far quicker than sorting.
        seat = (lots[:, None] < lots).sum(0)
        return cls(seat, jnp.where(seat[:, None] == places, places[:, None], 0).sum(0))

    def partners(self, values: Array, players: int) -> list[Array]:
        """Returns, for each other player of a member's group, the value that this one holds."""
        first = self.seat - self.seat % players
        seats = (first + (self.seat + shift) % players for shift in range(1, players))
        return [values[self.member[seat]] for seat in seats]

    def along(self, values: Array, seats: int) -> Array:
        """Returns the value held by the member `seats` places further on, wrapping at the end."""
        return values[self.member[(self.seat + seats) % len(self.seat)]]

    def earnings(
        self, payoffs: Payoffs, defects: Bool[Array, " member"]
    ) -> Float[Array, " member"]:
        """Returns what each gets when all play their first action or, if they defect, the last."""
        players = len(payoffs)
        actions = jnp.where(defects[self.member], -1, 0).reshape(-1, players)
        return payoffs[:, *actions.T].T.ravel()[self.seat]


class Reputations(struct.PyTreeNode):
    """The public marks of each member: those of the last few rounds, or a sum of all."""

    marks: Float[Array, "round member"]
    forgets: bool = struct.field(pytree_node=False)

    @classmethod
    def blank(cls, members: int, memory: int | None) -> Self:
        """Returns empty records that last `memory` rounds or, with None, for good."""
        return cls(jnp.zeros((memory or 1, members)), memory is not None)

    @property
    def score(self) -> Float[Array, " member"]:
        return self.marks.sum(0)

    def after(self, marks: Float[Array, " member"]) -> Self:
        """Returns the records with one more round's marks."""
        kept = jnp.vstack([self.marks[1:], marks]) if self.forgets else self.marks + marks
        return self.replace(marks=kept)
