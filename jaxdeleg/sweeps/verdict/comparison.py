"""Recommends a policy from the ladder, and measures it against the baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxdeleg.formatting import points
from jaxdeleg.sweeps.axes import position
from jaxdeleg.sweeps.choice import Choice, swept_name
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.sweeps.verdict.baselines import PERCENTILE, Soloists
from jaxdeleg.sweeps.verdict.bounds import (
    ONE_TEST,
    RISK,
    critical_value,
    effective_items,
    lower_bound,
    upper_bound,
)
from jaxdeleg.sweeps.verdict.budget import best_within
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.groups import by_group, clear_losses
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.recall import class_weights, hides_rare_classes
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.sweeps.verdict.savings import Savings, Status
from jaxdeleg.sweeps.verdict.walk import NEGLIGIBLE, Mix, Test, cheapest_within_margin, expected
from jaxdeleg.tables.reference import find_agent


class Estimate(NamedTuple):
    """A mean over items with its 95% interval."""

    mean: float
    low: float
    high: float


def recommend(ladder: Ladder, goal: Goal, row: tuple[str, float] | None = None) -> Savings:
    """Returns the verdict, or with a `row` (a policy and a cost weight) the one on that policy."""
    table = ladder.table
    goal.check(table)
    soloists, named = Soloists(table, ladder.gaps.is_crowd), goal.baseline or ladder.reference
    baseline = soloists.baseline(None if named is None else find_agent(table, named, "baseline"))
    test = terms(ladder, baseline, goal)
    alone = [soloists.cheapest(), *([] if goal.max_latency is None else [soloists.fastest()])]
    rungs = [*ladder.rungs, *(rung for rung in alone if rung.name != baseline.name)]
    nobody = soloists.nobody()

    mix: Mix | None = None
    critical = ONE_TEST
    if row is not None:
        mix = ((_rung_at(ladder, *row), 1.0),)
    elif goal.budget is None:
        mix, critical = cheapest_within_margin(rungs, test)
    if mix is None and goal.budget is None and test.is_quick(((baseline, 1.0),)):
        mix = ((baseline, 1.0),)
    if mix is None:
        quick = [rung for rung in (baseline, *rungs[::-1]) if test.is_quick(((rung, 1.0),))]
        mix, critical = _most_accurate(quick or alone[-1:], nobody, goal.budget, test)
    rivals = [rung for rung, _ in mix] if row is not None or goal.budget is not None else rungs
    return measure(ladder, goal, test, mix, critical, rivals, (baseline, *rungs, nobody))


def terms(ladder: Ladder, baseline: Rung, goal: Goal) -> Test:
    """Returns the test against a baseline, which covers recall where one class dominates."""
    table, weight = ladder.table, None
    if hides_rare_classes(table.label, float(baseline.outcomes.score.mean())):
        weight = class_weights(table.label)
    return Test(
        baseline, float(goal.margin), effective_items(table.family), weight, goal.max_latency
    )


def _rung_at(ladder: Ladder, policy: str, cost_weight: float) -> Rung:
    position("offline policy", policy, tuple(dict.fromkeys(rung.family for rung in ladder.rungs)))
    own = {w: rung for rung in ladder.rungs if rung.family == policy for w in rung.cost_weights}
    position("cost weight", cost_weight, tuple(sorted(own)))
    return replace(own[cost_weight], name=swept_name(policy, cost_weight))


def _most_accurate(
    rungs: Sequence[Rung], nobody: Rung, budget: float | None, test: Test
) -> tuple[Mix, float]:
    """Returns the best mix that fits, and the standard errors that allow for taking the best.

    Nobody is asked only under a budget that no policy can keep.
    """
    limit, rungs = math.inf if budget is None else budget, [*rungs, nobody]
    score = np.array([rung.outcomes.score for rung in rungs], float)
    cost = np.array([rung.outcomes.cost for rung in rungs], float)
    shares = best_within(score[:-1], cost[:-1], limit)
    shares = best_within(score, cost, limit) if shares is None else np.append(shares, 0)
    assert shares is not None
    used = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    tried = score[(cost.mean(1) <= limit) | (shares > 0)] - test.baseline.outcomes.score
    close = [row for row in tried if upper_bound(row, test.items) >= -test.margin]
    return tuple((rungs[index], float(shares[index])) for index in used), critical_value(close)


def measure(
    ladder: Ladder,
    goal: Goal,
    test: Test,
    mix: Mix,
    critical: float,
    rivals: Sequence[Rung],
    candidates: Sequence[Rung],
) -> Savings:
    """Returns the figures of a mix.

    Args:
        critical: The standard errors of its bounds on accuracy.
        rivals: The policies that more items might show to save.
        candidates: What it was chosen from: the baseline first, and nobody last.
    """
    table, base = ladder.table, test.baseline.outcomes
    timed = base.latency is not None
    own = Outcomes(
        *(expected(mix, name) for name in ("score", "cost", "probability")),
        expected(mix, "latency") if timed else None,
        expected(mix, "asks_by_agent"),
    )
    differences, is_baseline = test.differences(mix), mix == ((test.baseline, 1.0),)
    saving, cost = saving_of(own.cost, base.cost, test.items), _estimate(own.cost, test.items)
    status: Status = "no saving"
    needed: list[float] = []
    if saving.low > 0 and test.passes(mix, critical):
        status = "shown"
    else:
        saves = [
            r
            for r in rivals
            if test.saving(((r, 1.0),)) > NEGLIGIBLE and test.is_quick(((r, 1.0),))
        ]
        needed = [n for rung in saves if (n := test.items_needed(rung, critical)) is not None]
        status = "too few items" if needed and min(needed) < math.inf else status

    notes = list(ladder.gaps.notes(test.baseline.family))
    if test.class_weight is not None:
        least = float(test.weighted_bound(differences, test.items, critical))
        recall = points(np.mean(test.class_weight * differences))
        change = f" That differs by {recall} points, and at worst by {points(least)}."
        notes.append(
            "One class is so common that the margin must hold for the mean recall over classes "
            f"too.{'' if is_baseline else change}"
        )
    if not table.priced:
        notes.append("The table has no prices, so each call costs 1; --agents FILE gives prices.")
    seen = table if any(rung.sees_features for rung, _ in mix) else table.with_features()
    share_of = {(rung.family, rung.cost_weights): share for rung, share in mix if rung.cost_weights}
    shares = [dict(mix).get(r, share_of.get((r.family, r.cost_weights), 0.0)) for r in candidates]
    return Savings(
        status=status,
        baseline=test.baseline.family,
        reference=ladder.reference,
        margin=test.margin,
        budget=None if goal.budget is None else float(goal.budget),
        max_latency=None if goal.max_latency is None else float(goal.max_latency),
        saving=saving.mean,
        saving_low=saving.low,
        saving_high=min(saving.high, 1.0),
        difference=float(differences.mean()),
        difference_low=0.0
        if is_baseline
        else float(lower_bound(differences, test.items, critical)),
        difference_high=0.0 if is_baseline else upper_bound(differences, test.items, critical),
        accuracy=float(own.score.mean()),
        baseline_accuracy=float(base.score.mean(dtype=float)),
        cost=cost.mean,
        cost_low=max(cost.low, 0.0),
        cost_high=cost.high,
        baseline_cost=test.bill,
        priced=table.priced,
        latency=float(own.latency.mean()) if timed else None,
        baseline_latency=float(base.latency.mean(dtype=float)) if timed else None,
        latency_p95=usual_latency([rung.outcomes for rung, _ in mix], [share for _, share in mix]),
        baseline_latency_p95=usual_latency([base]),
        unasked=shares[-1],
        items=len(differences),
        more_items=_round(min(needed) - len(differences)) if status == "too few items" else None,
        losses=tuple(clear_losses(table, own, base, test.margin)),
        incomplete=ladder.gaps.incomplete,
        notes=tuple(notes),
        choice=Choice(mix, ladder.seed, seen, np.arange(len(table.items))),
        groups=by_group(table, own, base),
        candidates=tuple(candidates),
        shares=np.array(shares),
        test=own,
        ladder=ladder,
    )


def saving_of(cost: np.ndarray, baseline: np.ndarray, items: float) -> Estimate:
    """Returns the share of the baseline's bill that is saved, paired by item."""
    if not (bill := baseline.mean(dtype=float)):
        return Estimate(0.0, 0.0, 0.0)
    # The ratio of two means, made linear in each item's costs (the delta method).
    ratio = cost.mean(dtype=float) / bill
    return _estimate(1 - ratio - (cost - ratio * np.float64(baseline)) / bill, items)


def usual_latency(parts: Sequence[Outcomes], shares: Sequence[float] = (1.0,)) -> float | None:
    """Returns the 95th percentile of the latency of a mix; None without latencies."""
    if parts[0].latency is None:
        return None
    latency = np.concatenate([np.asarray(part.latency) for part in parts])
    weights = np.repeat(shares, len(latency) // len(parts))
    return float(np.quantile(latency, PERCENTILE, weights=weights, method="inverted_cdf"))


def _estimate(values: np.ndarray, items: float) -> Estimate:
    mean, half = float(values.mean()), float(ndtri(1 - RISK / 2) * values.std() / math.sqrt(items))
    return Estimate(mean, mean - half, mean + half)


def _round(count: float) -> int:
    """Rounds up to two significant digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / unit) * unit
