"""Same accuracy for less: a recommendation chosen on validation items and checked on test items."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxdeleg.env import Items
from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount, counted_points, percent, points
from jaxdeleg.messages import counted, listed, quoted
from jaxdeleg.runner.checkpoint import Ledger
from jaxdeleg.runner.executor import run_jobs
from jaxdeleg.sweeps.choice import Candidate, Choice
from jaxdeleg.sweeps.grids import Job
from jaxdeleg.sweeps.intervals import Interval
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.sweeps.verdict.baselines import ANCHORS, BASELINE, CHEAPEST, NOBODY, Anchors
from jaxdeleg.sweeps.verdict.groups import by_group
from jaxdeleg.sweeps.verdict.recommend import best_within, cheapest_equal
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.matching import folded

if TYPE_CHECKING:
    from jaxdeleg.sweeps.result import SweepResult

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
    notes: tuple[str, ...]
    choice: Choice = field(repr=False)
    groups: pd.DataFrame | None = field(repr=False)
    candidates: tuple[Candidate, ...] = field(repr=False)
    shares: Float[np.ndarray, "seed candidate"] = field(repr=False)

    @property
    def sentence(self) -> str:
        """The verdict in words."""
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
        return _blend(self.candidates, self.shares)

    def figures(self) -> dict[str, Any]:
        """Returns the sentence and all plain fields, ready for JSON."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {"sentence": self.sentence, **plain}

    def __str__(self) -> str:
        return self.sentence


def check_goal(
    table: AnswerTable, baseline: str | None, margin: float, budget: float | None
) -> int | None:
    """Refuses settings that `savings` cannot use, and returns the baseline's index."""
    if not (isinstance(margin, Real) and 0 <= margin < 1):
        raise InputError(f"the margin must be from 0 to below 1 (0.01 is one point), not {margin}")
    if budget is not None and not (isinstance(budget, Real) and 0 <= budget < math.inf):
        raise InputError(f"the budget must be a finite mean cost, 0 or more, not {budget}")
    if baseline is None:
        return None
    wanted = folded(str(baseline).strip())
    alike = [name for name in table.agents if folded(name) == wanted]
    if baseline not in table.agents and len(alike) != 1:
        raise InputError(
            f"{table.name}: the baseline {quoted(baseline)} is not one of the agents "
            f"{listed(table.agents)}"
        )
    return table.agents.index(baseline if baseline in table.agents else alike[0])


def savings(
    result: "SweepResult", baseline: str | None, margin: float, budget: float | None
) -> Savings:
    """Plays the anchors on the sweep's splits, then recommends and checks."""
    job = Job("anchors", Anchors(check_goal(result.table, baseline, margin, budget)))
    items, weights = Items.of(result.table), [0.0] * len(ANCHORS)
    trials, _ = run_jobs([job], items, weights, result.splits, result.seeds, Ledger())
    (anchors,) = trials[job.name]
    return compare(result, anchors, float(margin), None if budget is None else float(budget))


def compare(result: "SweepResult", anchors: Trial, margin: float, budget: float | None) -> Savings:
    """Recommends from the sweep's policies and the anchors, and checks against the baseline."""
    table = result.table
    agents = np.array(table.agents, object)[anchors.policy.order[..., 0]]
    candidates = (
        Candidate("the baseline", anchors, BASELINE),
        Candidate("the cheapest agent", anchors, CHEAPEST),
        # Of equals the first is chosen, and the simplest policies are listed last.
        *(
            Candidate.swept(name, weight, trial, column)
            for name, trial in reversed([*result.trials.items()])
            if not trial.online
            for column, weight in enumerate(result.cost_weights)
        ),
        Candidate("nobody", anchors, NOBODY),
    )
    shares, row = _recommend([each.validation for each in candidates], margin, budget)
    own, base = _blend(candidates, shares), candidates[0].test
    saving, difference = _against(result, own, base)
    cost = result.interval(own.cost, span=0.0)
    rivals = [own] if budget is not None else [own, *(each.test for each in candidates[1:-1])]

    status: Status = "no saving"
    if saving.low > 0 and difference.low >= -margin:
        status = "shown"
    elif any(_undecided(*_against(result, each, base), margin) for each in rivals):
        status = "too few items"

    def named(index: np.intp) -> Candidate:
        each = candidates[index]
        if each.trial is not anchors or each.column == NOBODY:
            return each
        return Candidate(f"{agents[row, each.column]} alone", anchors, each.column)

    used = np.argsort(-shares[row], kind="stable")[: np.count_nonzero(shares[row])]
    parts = tuple((named(index), float(shares[row, index])) for index in used)
    baselines = Counter(agents[:, BASELINE])
    return Savings(
        status=status,
        baseline=baselines.most_common(1)[0][0],
        margin=margin,
        budget=budget,
        saving=saving.mean,
        saving_low=saving.low,
        saving_high=min(saving.high, 1.0),
        difference=difference.mean,
        difference_low=max(difference.low, -1.0),
        difference_high=min(difference.high, 1.0),
        accuracy=float(own.score.mean()),
        baseline_accuracy=float(base.score.mean(dtype=float)),
        cost=cost.mean,
        cost_low=max(cost.low, 0.0),
        cost_high=cost.high,
        baseline_cost=float(base.cost.mean(dtype=float)),
        latency=None if own.latency is None else float(own.latency.mean()),
        baseline_latency=None if base.latency is None else float(base.latency.mean(dtype=float)),
        unasked=float(shares[:, -1].mean()),
        items=difference.items,
        notes=tuple(_notes(table, baselines)),
        choice=Choice(parts, result.seeds[row], row, table, result.splits.train[row]),
        groups=by_group(table, result.splits.test, own, base),
        candidates=candidates,
        shares=shares,
    )


def _recommend(
    validation: Sequence[Outcomes], margin: float, budget: float | None
) -> tuple[Float[np.ndarray, "seed candidate"], int]:
    """Returns each seed's shares, and the row of the seed whose spend is the median.

    The last candidate, nobody, is open only to a budget that no other can keep.
    """
    shares = np.zeros((len(validation[0].score), len(validation)))
    spend = np.zeros(len(shares))
    for row in range(len(shares)):
        score = np.array([each.score[row] for each in validation], float)
        cost = np.array([each.cost[row] for each in validation], float)
        if budget is None:
            shares[row, :-1] = cheapest_equal(score[:-1], cost[:-1], margin)
        elif (found := best_within(score[:-1], cost[:-1], budget)) is not None:
            shares[row, :-1] = found
        else:
            shares[row] = best_within(score, cost, budget)
        spend[row] = shares[row] @ cost.mean(1)
    return shares, int(np.argsort(spend, kind="stable")[len(spend) // 2])


def _blend(candidates: Sequence[Candidate], shares: np.ndarray) -> Outcomes:
    """Returns the expected test outcomes when a coin with these odds picks the candidate."""
    used = np.flatnonzero(shares.any(0)).tolist()
    return jax.tree.map(
        lambda *leaves: sum(shares[:, [i]] * leaf for i, leaf in zip(used, leaves, strict=True)),
        *(candidates[index].test for index in used),
    )


def _against(result: "SweepResult", own: Outcomes, base: Outcomes) -> tuple[Interval, Interval]:
    """Returns the saving and the difference in accuracy, both paired by item."""
    bill = base.cost.mean(dtype=float)
    saved: Any = np.zeros(base.cost.shape)
    if bill > 0:
        # The ratio of two means, made linear in each item's costs (the delta method).
        ratio = own.cost.mean(dtype=float) / bill
        saved = 1 - ratio - (own.cost - ratio * base.cost) / bill
    return result.interval(saved), result.interval(own.score - base.score)


def _undecided(saving: Interval, difference: Interval, margin: float) -> bool:
    """Whether a policy that looks cheaper could be both as accurate and worse than the margin."""
    return saving.mean > NEGLIGIBLE and difference.low < -margin and difference.high >= 0


def _notes(table: AnswerTable, baselines: Counter[str]) -> list[str]:
    (name, seeds), total = baselines.most_common(1)[0], baselines.total()
    coverage = table.available[table.scored, table.agents.index(name), 0].mean()
    notes = []
    if seeds < total:
        notes.append(
            f"The baseline is the agent that is most accurate outside a seed's test items: "
            f"{name} in {seeds} of {total} seeds."
        )
    if coverage < 1:
        notes.append(
            f"{name} has no row for {percent(1 - coverage)} of the items; there the most accurate "
            "agent with a row stands in."
        )
    if not table.priced:
        notes.append("The table has no prices, so each call costs 1; --agents FILE gives prices.")
    return notes
