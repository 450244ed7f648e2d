"""The fitted policies of one seed that are to be put to use."""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxdeleg.env import Policy
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.tables import AnswerTable


@dataclass(frozen=True, eq=False)
class Candidate:
    """One policy at one cost weight, over all seeds.

    Attributes:
        name: What to call it in a sentence.
        column: Its place on the trial's axis of cost weights.
    """

    name: str
    trial: Trial = field(repr=False)
    column: int = field(repr=False)

    @classmethod
    def swept(cls, policy: str, cost_weight: float, trial: Trial, column: int) -> "Candidate":
        """Returns a candidate named after its policy and cost weight."""
        return cls(f"{policy} at cost weight {cost_weight:g}", trial, column)

    @property
    def validation(self) -> Outcomes:
        return jax.tree.map(lambda leaf: leaf[:, self.column], self.trial.validation)

    @property
    def test(self) -> Outcomes:
        return jax.tree.map(lambda leaf: leaf[:, self.column], self.trial.test)

    def policy(self, row: int) -> Policy:
        """Returns the policy of the seed in a given row, with NumPy leaves."""
        if isinstance(self.trial.policy, np.ndarray):  # A grid gave policies of several shapes.
            return self.trial.policy[row, self.column]
        return jax.tree.map(lambda leaf: np.asarray(leaf[row, self.column]), self.trial.policy)


@dataclass(frozen=True, eq=False)
class Choice:
    """One policy, or two between which a coin decides on each item. `save_policy` takes this.

    Attributes:
        parts: Each candidate with its share of the items.
        seed: The seed whose fitted policies are meant.
        row: That seed's place in the sweep.
        train: The positions of its training items, whose mean costs are the prices.
    """

    parts: tuple[tuple[Candidate, float], ...]
    seed: int
    row: int = field(repr=False)
    table: AnswerTable = field(repr=False)
    train: np.ndarray = field(repr=False)

    def policies(self) -> list[tuple[str, float, Policy]]:
        """Returns the name, the share of the items and the fitted policy of each part."""
        return [(part.name, share, part.policy(self.row)) for part, share in self.parts]

    def __str__(self) -> str:
        (first, share), *others = self.parts
        if not others:
            return first.name
        return f"{first.name} on {share:.0%} of items, and {others[0][0].name} on the rest"
