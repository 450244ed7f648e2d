"""Recommends a policy on each seed's validation items, and checks that on its test items."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import percent, points
from jaxdeleg.messages import listed, quoted
from jaxdeleg.sweeps.choice import Candidate, Choice
from jaxdeleg.sweeps.intervals import Interval
from jaxdeleg.sweeps.outcomes import SweepOutcomes
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.sweeps.verdict.baselines import Baselines, baselines
from jaxdeleg.sweeps.verdict.groups import by_group
from jaxdeleg.sweeps.verdict.recall import class_weights, hides_rare_classes
from jaxdeleg.sweeps.verdict.recommend import best_within, cheapest_equal
from jaxdeleg.sweeps.verdict.savings import NEGLIGIBLE, Savings, Status, blend
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.gaps import is_crowd, named_shares, unrecorded, without_patchy_agents
from jaxdeleg.tables.matching import folded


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
    index = table.agents.index(baseline if baseline in table.agents else alike[0])
    if not without_patchy_agents(table)[0].available[:, index].any():
        raise InputError(
            f"{table.name}: the baseline {quoted(baseline)} lacks the rows of too many items; "
            "add them, or keep only the items that it answered"
        )
    return index


def savings(
    result: SweepOutcomes, baseline: str | None, margin: float, budget: float | None
) -> Savings:
    """Does the work of `SweepResult.savings`."""
    index = check_goal(result.table, baseline, margin, budget)
    references = baselines(result.table, result.splits, index)
    return compare(result, references, float(margin), None if budget is None else float(budget))


def compare(
    result: SweepOutcomes, references: Baselines, margin: float, budget: float | None
) -> Savings:
    """Recommends among the sweep's policies and the baselines, and checks against the baseline."""
    table = result.table
    candidates = (
        Candidate("the baseline", references.baseline, 0),
        Candidate("the cheapest agent", references.cheapest, 0),
        # Of equals the first is chosen, and the simplest policies are listed last.
        *(
            Candidate.swept(name, weight, trial, column)
            for name, trial in reversed([*result.trials.items()])
            if not trial.online
            for column, weight in enumerate(result.cost_weights)
        ),
        Candidate("nobody", references.nobody, 0),
    )
    validation, test = (_worst_cases(candidates, part) for part in ("validation", "test"))
    known = table.label[np.hstack([result.splits.validation, result.splits.train])]
    needs_recall = list(map(hides_rare_classes, known, validation[0].score.mean(1)))
    weights = [
        class_weights(labels) if needed else None
        for labels, needed in zip(known, needs_recall, strict=True)
    ]
    shares, row = _recommend(validation, weights, margin, budget)

    own, base = blend([candidate.test for candidate in candidates], shares), candidates[0].test
    saving, difference = _against(result, own, base)
    worst = blend(test, shares)
    least_saving, least_difference = _against(result, worst, test[0])
    cost = result.interval(own.cost, span=0.0)
    recall, recall_notes = least_difference, []
    if any(needs_recall):
        weight = np.apply_along_axis(class_weights, 1, table.label[result.splits.test])
        exposure = float(weight.max() * (1 - shares[:, 0].mean()))
        recall = result.interval(weight * (worst.score - test[0].score), span=exposure)
        recall_notes.append(
            "One class is so common that the margin must hold for the mean recall over classes "
            f"too. That differs from the baseline's by {points(recall.mean)} points "
            f"({points(recall.low)} to {points(recall.high)})."
        )

    rivals = [worst] if budget is not None else [worst, *test[1:-1]]
    status: Status = "no saving"
    if least_saving.low > 0 and min(least_difference.low, recall.low) >= -margin:
        status = "shown"
    elif any(_undecided(*_against(result, rival, test[0]), margin) for rival in rivals):
        status = "too few items"

    def agents(trial: Trial) -> np.ndarray:
        return np.array(table.agents, object)[trial.policy.order[:, 0, 0]]

    def named(index: np.intp) -> Candidate:
        trial = candidates[index].trial
        return (
            Candidate(f"{agents(trial)[row]} alone", trial, 0) if index < 2 else candidates[index]
        )

    used = np.argsort(-shares[row], kind="stable")[: np.count_nonzero(shares[row])]
    parts = tuple((named(index), float(shares[row, index])) for index in used)
    chosen = Counter(agents(references.baseline))
    return Savings(
        status=status,
        baseline=chosen.most_common(1)[0][0],
        margin=margin,
        budget=budget,
        saving=saving.mean,
        saving_low=least_saving.low,
        saving_high=min(saving.high, 1.0),
        difference=difference.mean,
        difference_low=max(least_difference.low, -1.0),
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
        incomplete=_incomplete(table),
        notes=(*_notes(table, chosen), *recall_notes),
        choice=Choice(parts, result.seeds[row], row, table, result.splits.train[row]),
        groups=by_group(table, result.splits.test, own, base),
        candidates=candidates,
        shares=shares,
    )


def _worst_cases(candidates: Sequence[Candidate], part: str) -> list[Outcomes]:
    """Returns each candidate's outcomes on live calls, at their worst where a row is missing.

    There the baseline, which comes first, counts as right. Any other candidate that asks for the
    missing row counts as wrong, and as costing what the dearest agent does.
    """
    worst = []
    for index, candidate in enumerate(candidates):
        trial, column = candidate.trial, candidate.column
        outcomes = trial.outcomes(part) if trial.live is None else trial.live[part]
        outcomes = jax.tree.map(lambda leaf, column=column: leaf[:, column], outcomes)
        if trial.live is not None:
            known = np.isfinite(outcomes.cost)
            usual = np.where(known, outcomes.cost, 0).sum(1) / np.maximum(known.sum(1), 1)
            cost = np.asarray(trial.cost_scale if index else usual)[:, None]
            outcomes = outcomes.replace(
                score=np.where(known, outcomes.score, index == 0),
                cost=np.where(known, outcomes.cost, cost),
            )
        worst.append(outcomes)
    return worst


def _recommend(
    validation: Sequence[Outcomes],
    class_weight: Sequence[np.ndarray | None],
    margin: float,
    budget: float | None,
) -> tuple[Float[np.ndarray, "seed candidate"], int]:
    """Returns outcomes seed's shares, and the row of the seed whose spend is the median.

    The last candidate, nobody, is open only to a budget that no other can keep.
    """
    shares = np.zeros((len(validation[0].score), len(validation)))
    spend = np.zeros(len(shares))
    for row in range(len(shares)):
        score = np.array([outcomes.score[row] for outcomes in validation], float)
        cost = np.array([outcomes.cost[row] for outcomes in validation], float)
        if budget is None:
            shares[row, :-1] = cheapest_equal(score[:-1], cost[:-1], margin, class_weight[row])
        elif (found := best_within(score[:-1], cost[:-1], budget)) is not None:
            shares[row, :-1] = found
        else:
            shares[row] = best_within(score, cost, budget)
        spend[row] = shares[row] @ cost.mean(1)
    return shares, int(np.argsort(spend, kind="stable")[len(spend) // 2])


def _against(result: SweepOutcomes, own: Outcomes, base: Outcomes) -> tuple[Interval, Interval]:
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
    if (missing := unrecorded(table)) is not None:
        shares = missing[table.scored].max(2).mean(0)
        names = named_shares(table, np.flatnonzero(shares), shares)
        notes.append(
            f"The verdict assumes the worst of the replies that {names} "
            "would have given. Add those rows, with an empty answer for a call that failed."
        )
    elif coverage < 1:
        notes.append(
            f"{name} has no row for {percent(1 - coverage)} of the items; there the most accurate "
            "agent with a row stands in."
        )
    if not table.priced:
        notes.append("The table has no prices, so each call costs 1; --agents FILE gives prices.")
    return notes


def _incomplete(table: AnswerTable) -> tuple[str, ...]:
    lacks_rows = ~table.available[table.scored, :, 0].all(0)
    return () if is_crowd(table) else tuple(np.array(table.agents, object)[lacks_rows])
