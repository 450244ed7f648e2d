"""Recommends a policy from the ladder: the cheapest within the margin, or the best that fits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxdeleg.sweeps.axes import position
from jaxdeleg.sweeps.choice import swept_name
from jaxdeleg.sweeps.verdict.baselines import Soloists
from jaxdeleg.sweeps.verdict.bounds import ONE_TEST, critical_value
from jaxdeleg.sweeps.verdict.budget import best_within
from jaxdeleg.sweeps.verdict.comparison import Pick, compare
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.sweeps.verdict.savings import Savings
from jaxdeleg.sweeps.verdict.terms import Mix, Terms, alone
from jaxdeleg.sweeps.verdict.walk import cheapest_within_margin
from jaxdeleg.tables.reference import find_agent


def recommend(ladder: Ladder, goal: Goal, row: tuple[str, float] | None = None) -> Savings:
    """Returns the verdict, or with a `row` (a policy and a cost weight) the one on that policy."""
    table = ladder.table
    goal.check(table)
    soloists, named = Soloists(table, ladder.gaps.is_crowd), goal.baseline or ladder.reference
    baseline = soloists.baseline(None if named is None else find_agent(table, named, "baseline"))
    terms, nobody = Terms.of(table, baseline, goal), soloists.nobody()
    if row is not None:
        rung = _rung_at(ladder, *row)
        return compare(ladder, goal, terms, Pick(alone(rung), ONE_TEST, (baseline, rung, nobody)))

    singles = [soloists.cheapest(), *([] if goal.max_latency is None else [soloists.fastest()])]
    rungs = [*ladder.rungs, *(rung for rung in singles if rung.name != baseline.name)]
    mix: Mix | None = None
    if goal.budget is None:
        mix, critical = cheapest_within_margin(rungs, terms)
        if mix is None and terms.is_quick(alone(baseline)):
            mix = alone(baseline)
    if mix is None:
        # Of equals the first is taken, and the simplest policies come last.
        quick = [rung for rung in (baseline, *rungs[::-1]) if terms.is_quick(alone(rung))]
        quickest = baseline if singles[-1].name == baseline.name else singles[-1]
        mix, critical = _most_accurate(quick or [quickest], nobody, goal.budget, terms)
    return compare(ladder, goal, terms, Pick(mix, critical, (baseline, *rungs, nobody)))


def _rung_at(ladder: Ladder, policy: str, cost_weight: float) -> Rung:
    position("offline policy", policy, tuple(dict.fromkeys(rung.family for rung in ladder.rungs)))
    own = {w: rung for rung in ladder.rungs if rung.family == policy for w in rung.cost_weights}
    position("cost weight", cost_weight, tuple(sorted(own)))
    return replace(own[cost_weight], name=swept_name(policy, cost_weight))


def _most_accurate(
    rungs: Sequence[Rung], nobody: Rung, budget: float | None, terms: Terms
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
    tried = score[(cost.mean(1) <= limit) | (shares > 0)] - terms.baseline.outcomes.score
    mix = tuple((rungs[index], float(shares[index])) for index in used)
    return mix, critical_value([*filter(terms.could_pass, tried)])
