"""Fitted policies that are to be put to use."""

from dataclasses import dataclass, field

import numpy as np

from jaxdeleg.env import Policy
from jaxdeleg.tables import AnswerTable


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted policy, with NumPy leaves, and what to call it in a sentence."""

    name: str
    policy: Policy = field(repr=False)


def swept_name(policy: str, cost_weight: float) -> str:
    """Returns the name of a sweep's policy at one cost weight."""
    return f"{policy} at cost weight {cost_weight:g}"


@dataclass(frozen=True, eq=False)
class Choice:
    """One policy, or two between which a coin decides on each item. `save_policy` takes this.

    Attributes:
        parts: Each candidate with its share of the items, the larger share first.
        seed: The seed of the fit.
        table: What the policies were fitted on. It has features only if they use them.
        train: The positions in it of the items whose mean costs are the prices.
    """

    parts: tuple[tuple[Candidate, float], ...]
    seed: int
    table: AnswerTable = field(repr=False)
    train: np.ndarray = field(repr=False)

    def policies(self) -> list[tuple[str, float, Policy]]:
        """Returns the name, the share of the items and the fitted policy of each part."""
        return [(part.name, share, part.policy) for part, share in self.parts]

    def __str__(self) -> str:
        (first, share), *others = self.parts
        if not others:
            return first.name
        return f"{first.name} on {share:.0%} of items, and {others[0][0].name} on the rest"
