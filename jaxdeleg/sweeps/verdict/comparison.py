"""Measures a recommendation against the baseline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxdeleg.formatting import points
from jaxdeleg.sweeps.choice import Choice
from jaxdeleg.sweeps.verdict.bounds import lower_bound, upper_bound
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.groups import by_group, clear_losses
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.recall import RECALL_NOTE
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.sweeps.verdict.savings import Savings, Status
from jaxdeleg.sweeps.verdict.terms import Estimate, Mix, Terms, alone, blend, usual_latency


class Pick(NamedTuple):
    """A recommendation, and how it was chosen.

    Attributes:
        critical: The standard errors of its bounds on accuracy, which allow for the choice.
        candidates: What it was chosen from: the baseline first, and nobody last.
    """

    mix: Mix
    critical: float
    candidates: tuple[Rung, ...]


def compare(ladder: Ladder, goal: Goal, terms: Terms, pick: Pick) -> Savings:
    """Returns the figures of a recommendation."""
    table, base, (mix, critical, candidates) = ladder.table, terms.baseline.outcomes, pick
    parts, shares = [rung.outcomes for rung, _ in mix], [share for _, share in mix]
    own, differences, saving = blend(parts, shares), terms.differences(mix), terms.saving(mix)
    low = high = 0.0
    if mix != alone(terms.baseline):
        low = float(lower_bound(differences, terms.items, critical))
        high = upper_bound(differences, terms.items, critical)
    cost, (status, more_items) = Estimate.of(own.cost, terms.items), _status(goal, terms, pick)
    seen = table if any(rung.sees_features for rung, _ in mix) else table.with_features()
    return Savings(
        status=status,
        baseline=terms.baseline.family,
        reference=ladder.reference,
        margin=terms.margin,
        budget=None if goal.budget is None else float(goal.budget),
        max_latency=None if goal.max_latency is None else float(goal.max_latency),
        saving=saving.mean,
        saving_low=saving.low,
        saving_high=min(saving.high, 1.0),
        difference=float(differences.mean()),
        difference_low=low,
        difference_high=high,
        accuracy=float(own.score.mean()),
        baseline_accuracy=float(base.score.mean(dtype=float)),
        cost=cost.mean,
        cost_low=max(cost.low, 0.0),
        cost_high=cost.high,
        baseline_cost=float(base.cost.mean(dtype=float)),
        priced=table.priced,
        latency=None if own.latency is None else float(own.latency.mean()),
        baseline_latency=None if base.latency is None else float(base.latency.mean(dtype=float)),
        latency_p95=usual_latency(parts, shares),
        baseline_latency_p95=usual_latency([base]),
        unasked=dict(mix).get(candidates[-1], 0.0),
        items=len(differences),
        more_items=more_items,
        losses=tuple(clear_losses(table, own, base, terms.margin)),
        incomplete=ladder.gaps.incomplete,
        notes=tuple(_notes(ladder, terms, pick)),
        choice=Choice(mix, ladder.seed, seen, np.arange(len(table.items))),
        groups=by_group(table, own, base),
        candidates=candidates,
        shares=np.array([dict(mix).get(rung, 0.0) for rung in candidates]),
        test=own,
        ladder=ladder,
    )


def _status(goal: Goal, terms: Terms, pick: Pick) -> tuple[Status, int | None]:
    """Returns the status and, if there are too few items, about how many more would do."""
    if terms.saving(pick.mix).low > 0 and terms.passes(pick.mix, pick.critical):
        return "shown", None
    rivals = pick.candidates[:-1] if goal.budget is None else [rung for rung, _ in pick.mix]
    needs = (
        terms.items_needed(rung, pick.critical) for rung in rivals if terms.is_eligible(alone(rung))
    )
    if (needed := min(needs, default=math.inf)) == math.inf:
        return "no saving", None
    more = needed - len(terms.baseline.outcomes.score)
    unit = 10 ** max(math.floor(math.log10(more)) - 1, 0)  # Two significant digits are enough.
    return "too few items", math.ceil(more / unit) * unit


def _notes(ladder: Ladder, terms: Terms, pick: Pick) -> Iterator[str]:
    yield from ladder.gaps.notes(terms.baseline.family)
    if terms.class_weight is not None:
        differences = terms.differences(pick.mix)
        recall = points(np.mean(terms.class_weight * differences))
        least = points(float(terms.recall_bound(differences, terms.items, pick.critical)))
        change = f" That differs by {recall} points, and at worst by {least}."
        yield RECALL_NOTE + change * (pick.mix != alone(terms.baseline))
    if not ladder.table.priced:
        yield "The table has no prices, so each call costs 1; --agents FILE gives prices."
