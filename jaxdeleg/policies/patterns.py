"""Numbers the planner's states: who has been asked, and who agrees with whom."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from math import factorial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxdeleg.tables.table import NO_ANSWER


@dataclass(frozen=True, eq=False)
class Patterns:
    """Every pair of a subset of agents and a pattern of agreement among its members.

    A pattern has a digit for each member, in the agents' order: 0 for no answer, else one more
    than the place of the first member with the same answer. State 0 has asked nobody.

    Attributes:
        subsets: The members of each subset, padded with -1.
        subset_of_mask: A subset's row, by its bit mask.
        state_of: A state, by its subset's row and its digits read as one number.
        members: The subset of each state.
        digits: The pattern of each state, padded with 0.
        parents: The state without the member in each place.
    """

    subsets: Int[np.ndarray, "subset place"]
    subset_of_mask: Int[np.ndarray, " mask"]
    state_of: Int[np.ndarray, "subset number"]
    members: Int[np.ndarray, "state place"]
    digits: Int[np.ndarray, "state place"]
    parents: Int[np.ndarray, "state place"]

    def subset(self, asked: Bool[Array, " agent"]) -> Int[Array, ""]:
        """Returns the row of a subset."""
        return jnp.asarray(self.subset_of_mask)[(asked << jnp.arange(len(asked))).sum()]

    def state(self, subset: Array, answer: Int[Array, "agent *item"]) -> Int[Array, "*item"]:
        """Returns the state that the answers of a subset's members lead to."""
        members = jnp.asarray(self.subsets)[subset]
        said = [jnp.where(member >= 0, answer[member], NO_ANSWER) for member in members]
        number: ArrayLike = 0
        for place, own in enumerate(said):
            digit: ArrayLike = place + 1
            for earlier in reversed(range(place)):
                digit = jnp.where(said[earlier] == own, earlier + 1, digit)
            number += jnp.where(own == NO_ANSWER, 0, digit) * factorial(place + 1)
        return jnp.asarray(self.state_of)[subset, number]


@cache
def patterns(agents: int, depth: int) -> Patterns:
    """Returns the states in which at most `depth` of `agents` agents have been asked."""
    subsets = [
        members for size in range(depth + 1) for members in combinations(range(agents), size)
    ]
    states = [(subset, digits) for subset in subsets for digits in _patterns(len(subset))]
    row = {subset: index for index, subset in enumerate(subsets)}
    state = {pair: index for index, pair in enumerate(states)}

    subset_of_mask = np.zeros(1 << agents, np.int32)
    subset_of_mask[[sum(1 << agent for agent in subset) for subset in subsets]] = list(row.values())
    state_of = np.zeros((len(subsets), factorial(depth + 1)), np.int32)
    for (subset, digits), index in state.items():
        number = sum(digit * factorial(place + 1) for place, digit in enumerate(digits))
        state_of[row[subset], number] = index
    parents = [
        tuple(
            state[_without(subset, place), _digits(_without(digits, place))]
            for place in range(len(subset))
        )
        for subset, digits in states
    ]

    def padded(rows: list[tuple[int, ...]], filler: int) -> np.ndarray:
        return np.array([values + (filler,) * (depth - len(values)) for values in rows], np.int32)

    return Patterns(
        subsets=padded(subsets, -1),
        subset_of_mask=subset_of_mask,
        state_of=state_of,
        members=padded([subset for subset, _ in states], -1),
        digits=padded([digits for _, digits in states], 0),
        parents=padded(parents, 0),
    )


@cache
def _patterns(size: int) -> list[tuple[int, ...]]:
    candidates = product(*(range(place + 2) for place in range(size)))
    return [digits for digits in candidates if _digits(digits) == digits]


@cache
def _digits(answers: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the pattern of answers in which 0 stands for no answer."""
    return tuple(answer and answers.index(answer) + 1 for answer in answers)


def _without(values: tuple[int, ...], place: int) -> tuple[int, ...]:
    return values[:place] + values[place + 1 :]
