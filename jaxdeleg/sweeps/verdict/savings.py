"""The verdict: what the recommendation saves against the baseline, in figures and in words."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxdeleg.formatting import amount, counted_points, percent, points
from jaxdeleg.messages import counted, listed
from jaxdeleg.sweeps.choice import Choice
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.rung import Rung

Status = Literal["shown", "no saving", "too few items"]
MAX_LOSSES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Savings:
    """The recommended policy, which was fitted on all items, against the baseline.

    Costs and latencies are the policy's own, per item and in the user's units. Accuracies are
    cross-fitted: each item is scored by fits that did not train on it.

    Attributes:
        status: "shown" only if `difference_low >= -margin` and `saving_low > 0`. Otherwise the
            recommendation is the baseline, unless a budget or a limit on latency forbids that.
        baseline: The agent compared with.
        reference: The agent whose answers stand in for labels, if any. Accuracy is then agreement.
        saving: The share of the baseline's cost that is saved; negative if more is spent. Its
            `_low` and `_high` bound a 95% interval, as do those of `cost`.
        difference: The recommendation's accuracy less the baseline's. Its `_low` and `_high` are
            each a one-sided 95% bound that allows for the choice among policies.
        priced: False if costs count calls.
        latency: The mean, and `latency_p95` the 95th percentile; None if the table has none.
        unasked: The share of items on which nobody is asked, to keep to the budget.
        items: The number of items that the figures are of.
        more_items: With "too few items", about how many more would settle it.
        losses: The groups and classes that surely lose more than the margin, in words.
        incomplete: The agents that lack rows. They were not asked if they lack many; otherwise
            the figures assume the worst of the missing replies.
        notes: What a reader of the verdict should know, a sentence each.
        choice: The recommendation.
        groups: Accuracies and costs by group, if the table has groups.
        candidates: What it was chosen from. The first is the baseline.
        shares: The share of the items that each candidate gets.
        test: The recommendation's expected outcomes on each item of `ladder.table`.
    """

    status: Status
    baseline: str
    reference: str | None
    margin: float
    budget: float | None
    max_latency: float | None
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
    priced: bool
    latency: float | None
    baseline_latency: float | None
    latency_p95: float | None
    baseline_latency_p95: float | None
    unasked: float
    items: int
    more_items: int | None
    losses: tuple[str, ...]
    incomplete: tuple[str, ...]
    notes: tuple[str, ...]
    choice: Choice = field(repr=False)
    groups: pd.DataFrame | None = field(repr=False)
    candidates: tuple[Rung, ...] = field(repr=False)
    shares: Float[np.ndarray, " candidate"] = field(repr=False)
    test: Outcomes = field(repr=False)
    ladder: Ladder = field(repr=False)

    @property
    def parts(self) -> tuple[tuple[Rung, float], ...]:
        """The parts of `choice`, each with its outcomes."""
        return cast(tuple[tuple[Rung, float], ...], self.choice.parts)

    @property
    def is_baseline(self) -> bool:
        """Whether the recommendation is to ask the baseline alone."""
        return bool(self.shares[0] == 1)

    @property
    def measure(self) -> str:
        """What the scores measure: "accuracy" or "agreement"."""
        return "accuracy" if self.reference is None else "agreement"

    @property
    def sentence(self) -> str:
        """The verdict in words."""
        return " ".join([self.headline, *self.details])

    @property
    def headline(self) -> str:
        """The first sentence of the verdict."""
        goal = f"within {counted_points(self.margin)} of {self.baseline}"
        if self.reference == self.baseline:
            goal = f"in {100 * (1 - self.margin):g}% agreement or more with {self.baseline}"
        elif self.reference is not None:
            goal += f" in agreement with {self.reference}"
        if self.status == "shown":
            saved = f", saving {amount(1000 * (self.baseline_cost - self.cost))}" * self.priced
            less = f"for {percent(self.saving)} less: {self._bill}{saved}."
            return f"{goal[0].upper()}{goal[1:]} {less}"
        if self.status == "too few items":
            return (
                f"Too few items to tell: {counted(self.items, 'item')} cannot show that a cheaper "
                f"policy is {goal}; about {self.more_items:,} more would settle it."
            )
        if self.is_baseline:
            return f"No saving: no cheaper policy was found to be {goal}."
        return f"No saving within the margin: this policy is not shown to be cheaper and {goal}."

    @property
    def details(self) -> list[str]:
        """The sentences after the headline."""
        sentences = []
        is_too_slow = (self.baseline_latency_p95 or 0) > (self.max_latency or np.inf)
        if is_too_slow and self.status != "shown":
            sentences.append("The baseline is too slow, so the best that is quick enough is taken.")
        if not self.is_baseline:
            sentences += [f"It {'costs' if self.priced else 'makes'} {self._bill}."] * (
                self.status != "shown"
            ) + [self._quality]
        if self.budget is not None:
            over = ", which is over it" if self.cost > self.budget * (1 + 1e-6) else ""
            unasked = f", asking nobody on {percent(self.unasked)} of items" if self.unasked else ""
            sentences.append(
                f"For a budget of {amount(self.budget)} an item, it spends "
                f"{amount(self.cost)}{over}{unasked}."
            )
        if self.latency_p95 is not None and self.baseline_latency_p95 is not None:
            against = f" against the baseline's {amount(self.baseline_latency_p95)}"
            limit = (
                "" if self.max_latency is None else f", for a limit of {amount(self.max_latency)}"
            )
            sentences.append(
                f"The 95th percentile of latency is {amount(self.latency_p95)}"
                f"{'' if self.is_baseline else against}{limit}."
            )
        if self.losses:
            others = len(self.losses) - MAX_LOSSES
            named = [*self.losses[:MAX_LOSSES], *[f"and {others:,} more"] * (others > 0)]
            sentences.append(f"It clearly loses on {', '.join(named)}.")
        if self.incomplete:
            sentences.append(f"Rows are missing for {listed(self.incomplete, 3)}; see the notes.")
        return sentences

    @property
    def _bill(self) -> str:
        own, base = amount(1000 * self.cost), amount(1000 * self.baseline_cost)
        return f"{own}{'' if self.priced else ' calls'} instead of {base} for 1,000 items"

    @property
    def _quality(self) -> str:
        if self.reference == self.baseline:
            least = 1 + self.difference_low
            return f"It agrees on {self.accuracy:.1%} of items, and at worst on {least:.1%}."
        return (
            f"Its {self.measure} differs by {points(self.difference)} points, and at worst by "
            f"{points(self.difference_low)}."
        )

    def figures(self) -> dict[str, Any]:
        """Returns the sentence and all plain fields, ready for JSON."""
        plain = {part.name: getattr(self, part.name) for part in fields(self) if part.repr}
        return {"sentence": self.sentence, **plain}

    def __str__(self) -> str:
        return self.sentence
