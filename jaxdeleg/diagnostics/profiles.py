"""The strategy profiles that must be simulated, and the index of each payoff among them."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jaxdeleg.checks import check_count, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed

MAX_PLAYERS = 30
MAX_CHOICES = 200
MAX_NUMBERS = 20_000_000


@dataclass(frozen=True)
class Profiles:
    """All profiles or, in a symmetric game, one for each count of the choices, in rising order.

    A cell is a position in a flattened array of `[profile, player]`.

    Attributes:
        choices: The names of each player's choices.
    """

    choices: tuple[tuple[str, ...], ...]
    symmetric: bool

    def __post_init__(self) -> None:
        check_count("players", self.players, 1, MAX_PLAYERS)
        for own in self.choices:
            if not own or len(set(own)) < len(own):
                raise InputError(f"a player needs choices with distinct names, not [{listed(own)}]")
        if max(self.sizes) < 2:
            raise InputError("a game needs a player with at least 2 choices")
        if self.symmetric and len(set(self.choices)) > 1:
            raise InputError("in a symmetric game all players must have the same choices")
        check_size("A player", max(self.sizes), "choices", MAX_CHOICES, "Leave some out.")
        size = self.count * self.players**2 * max(self.sizes)
        check_size("This game", size, "comparisons", MAX_NUMBERS, "Use fewer players or choices.")

    @property
    def players(self) -> int:
        return len(self.choices)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.choices))

    @property
    def count(self) -> int:
        if self.symmetric:
            return math.comb(self.players + self.sizes[0] - 1, self.players)
        return math.prod(self.sizes)

    @cached_property
    def played(self) -> Int[np.ndarray, "profile player"]:
        if not self.symmetric:
            return self._all_profiles()
        rising = itertools.combinations_with_replacement(range(self.sizes[0]), self.players)
        return np.array(sorted(rising, key=lambda profile: profile[::-1]))

    def cells(self, profiles: Int[np.ndarray, "*batch player"], player: int) -> np.ndarray:
        """Returns the cell that holds a player's payoff at any profiles."""
        if not self.symmetric:
            row = np.ravel_multi_index(tuple(np.moveaxis(profiles, -1, 0)), self.sizes)
            return row * self.players + player
        # The combinatorial number system counts the rising profiles that come before.
        seats, choices = range(self.players), range(self.sizes[0])
        before = np.array([[math.comb(c + seat, seat + 1) for c in choices] for seat in seats])
        row = before[np.arange(self.players), np.sort(profiles)].sum(-1)
        return row * self.players + (profiles < profiles[..., player, None]).sum(-1)

    def deviations(self) -> tuple[Int[np.ndarray, "profile move"], Int[np.ndarray, "profile move"]]:
        """Returns the cells that a player leaves and reaches, for each change of one choice."""
        left, reached = [], []
        for player, size in enumerate(self.sizes):
            for shift in range(1, size):
                moved = self.played.copy()
                moved[:, player] = (moved[:, player] + shift) % size
                left.append(np.arange(self.count) * self.players + player)
                reached.append(self.cells(moved, player))
        return np.column_stack(left), np.column_stack(reached)

    def evened(self, payoffs: Float[np.ndarray, "profile player item"]) -> np.ndarray:
        """In a symmetric game, gives players who choose alike the mean of their payoffs."""
        if not self.symmetric:
            return payoffs
        alike = self.played[:, :, None] == self.played[:, None]
        return (alike / alike.sum(-1, keepdims=True)) @ payoffs

    def tensor(self, values: Float[np.ndarray, " cell"]) -> Float[np.ndarray, "player *choice"]:
        """Returns the value of every player at every profile."""
        size = self.players**2 * math.prod(self.sizes)
        check_size("The full tensor", size, "look-ups", MAX_NUMBERS, "Use fewer players.")
        everything = self._all_profiles()
        cells = [self.cells(everything, player) for player in range(self.players)]
        return values[np.array(cells)].reshape(-1, *self.sizes)

    def _all_profiles(self) -> Int[np.ndarray, "profile player"]:
        return np.indices(self.sizes).reshape(self.players, -1).T
