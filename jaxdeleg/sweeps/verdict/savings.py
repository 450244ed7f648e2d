"""The verdict: what the recommendation saves against the baseline, in figures and in words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxdeleg.formatting import amount, counted_points, percent, points
from jaxdeleg.messages import counted, listed
from jaxdeleg.sweeps.choice import Candidate, Choice
from jaxdeleg.sweeps.trial import Outcomes

Status = Literal["shown", "no saving", "too few items"]
NEGLIGIBLE = 0.02
"""A smaller saving than this is no reason to ask for more items."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Savings:
    """The recommendation against the baseline, as means over all seeds' test items.

    Each `_low` and `_high` bounds a 95% interval. Costs are per item, in the user's units.

    Attributes:
        status: "shown" only if `difference_low >= -margin` and `saving_low > 0`.
        baseline: The agent compared with; if seeds chose different ones, the commonest.
        saving: The share of the baseline's cost that is saved; negative if more is spent.
        difference: The recommendation's accuracy less the baseline's.
        unasked: The share of items on which nobody is asked, to keep to the budget.
        items: The number of distinct test items.
        incomplete: The agents that lack rows. They were not asked if they lack many; otherwise
            the `_low` bounds assume the worst of the missing replies.
        notes: What a reader of the verdict should know, a sentence each.
        choice: The recommendation of the seed with the median spend on validation items.
        groups: Accuracies and costs by group, if the table has groups.
        candidates: What each seed chose from. The first is the baseline.
        shares: The share of the items that each seed gives to each candidate.
    """

    status: Status
    baseline: str
    margin: float
    budget: float | None
    saving: float
    saving_low: float
    saving_high: float
    difference: float
    difference_low: float
    difference_high: float
    accuracy: float
    baseline_accuracy: float
    cost: float
    cost_low: float
    cost_high: float
    baseline_cost: float
    latency: float | None
    baseline_latency: float | None
    unasked: float
    items: int
    incomplete: tuple[str, ...]
    notes: tuple[str, ...]
    choice: Choice = field(repr=False)
    groups: pd.DataFrame | None = field(repr=False)
    candidates: tuple[Candidate, ...] = field(repr=False)
    shares: Float[np.ndarray, "seed candidate"] = field(repr=False)

    @property
    def sentence(self) -> str:
        """The verdict in words."""
        if not self.incomplete:
            return self._finding
        return f"{self._finding} Rows are missing for {listed(self.incomplete, 3)}; see the notes."

    @property
    def _finding(self) -> str:
        accuracy = (
            f"accuracy {points(self.difference)} points, "
            f"{points(self.difference_low)} to {points(self.difference_high)}"
        )
        if self.status == "shown":
            verdict = (
                f"Same accuracy as {self.baseline} for {percent(self.saving)} less (saving "
                f"{percent(self.saving_low)} to {percent(self.saving_high)}; {accuracy})."
            )
        elif self.status == "too few items":
            verdict = (
                f"Too few items to tell: {counted(self.items, 'test item')} in "
                f"{counted(len(self.shares), 'seed')} cannot show whether a cheaper policy is "
                f"within {counted_points(self.margin)} of {self.baseline}."
            )
        elif self.budget is None:
            verdict = f"No saving: no cheaper policy was found to match {self.baseline}."
        else:
            verdict = f"No saving at the accuracy of {self.baseline}."
        if self.budget is None:
            if self.status == "shown" or self.saving <= NEGLIGIBLE:
                return verdict
            return f"{verdict} The recommendation costs {percent(self.saving)} less ({accuracy})."
        over = ", which is over it" if self.cost > self.budget * (1 + 1e-6) else ""
        unasked = f", asking nobody on {percent(self.unasked)} of items" if self.unasked else ""
        against = "" if self.status == "shown" else f" ({accuracy})"
        return (
            f"{verdict} For a budget of {amount(self.budget)} an item, held-out spend is "
            f"{amount(self.cost)}{over}{unasked}{against}."
        )

    @property
    def test(self) -> Outcomes:
        """The recommendation's expected outcomes on each seed's test items."""
        return blend([candidate.test for candidate in self.candidates], self.shares)

    def figures(self) -> dict[str, Any]:
        """Returns the sentence and all plain fields, ready for JSON."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {"sentence": self.sentence, **plain}

    def __str__(self) -> str:
        return self.sentence


def blend(outcomes: Sequence[Outcomes], shares: Float[np.ndarray, "seed candidate"]) -> Outcomes:
    """Returns the expected outcomes when a coin with these odds picks the candidate."""
    used = np.flatnonzero(shares.any(0)).tolist()
    return jax.tree.map(
        lambda *leaves: sum(shares[:, [i]] * leaf for i, leaf in zip(used, leaves, strict=True)),
        *(outcomes[index] for index in used),
    )
