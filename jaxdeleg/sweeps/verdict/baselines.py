"""The single agents that a recommendation is measured against or can fall back on.

Asking one agent is a look-up in the table, so these need no compiled program.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int
from scipy.special import logit

from jaxdeleg.judges import SoloJudge
from jaxdeleg.policies import Panel
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.gaps import unrecorded
from jaxdeleg.tables.means import PRIOR_ITEMS, agent_means
from jaxdeleg.tables.splits import Split
from jaxdeleg.tables.table import NO_ANSWER


class Baselines(NamedTuple):
    """Three policies, each as a trial with one cost weight.

    Where the baseline has no row, the most accurate agent that has one stands in. For the cheapest
    agent, the next cheapest does.
    """

    baseline: Trial
    cheapest: Trial
    nobody: Trial


def baselines(table: AnswerTable, splits: Split, baseline: int | None) -> Baselines:
    """Fits and plays the baselines on each seed's split.

    Args:
        baseline: An agent's index, or None for the most accurate on train and validation items.
    """
    train = _members(splits.train, len(table.items))
    known = train | _members(splits.validation, len(table.items))
    schema, missing = Schema.of(table), unrecorded(table)
    replied = table.available & (table.answer != NO_ANSWER if schema.has_answers else True)
    price = agent_means(table.cost, table.available, among=train)
    accuracy = agent_means(table.score, table.available, PRIOR_ITEMS, known)
    reliability = agent_means(table.score, replied, PRIOR_ITEMS, known).clip(1e-4, 1 - 1e-4)

    has_rows = table.available.any((0, 2))
    merit = np.where(has_rows, accuracy, -1)
    if baseline is not None:
        merit[:, baseline] = np.inf
    by_merit = np.lexsort((price, -merit))
    by_price = np.lexsort((-merit, np.where(has_rows, price, np.inf)))
    log_odds = logit(reliability)[:, None]
    judge = SoloJudge(log_odds, np.zeros_like(log_odds), None, schema)

    def outcomes(order: np.ndarray, size: int, items: np.ndarray, live: bool) -> Outcomes:
        agent = order[:, :1] if live else _first_with_a_row(table, order, items)
        cell = items, np.broadcast_to(agent, items.shape), 0
        asked = size * table.available[cell]
        cost = asked * table.cost[cell]
        if live and missing is not None:
            cost = np.where(size * missing[cell], np.inf, cost)
        latency = None if table.latency is None else asked * np.nan_to_num(table.latency[cell])
        chance = np.take_along_axis(reliability, cell[1], 1) * replied[cell]
        asks = [np.bincount(*seed, len(table.agents)) for seed in zip(cell[1], asked, strict=True)]
        mean_asks = np.array(asks) / items.shape[1]
        by_seed = Outcomes(size * table.score[cell], cost, size * chance, latency, mean_asks)
        return jax.tree.map(lambda values: values[:, None], by_seed)

    def trial(order: np.ndarray, size: int) -> Trial:
        parts = {part: splits.part(part) for part in ("validation", "test")}
        recorded = {part: outcomes(order, size, items, False) for part, items in parts.items()}
        live = None
        if missing is not None:
            live = {part: outcomes(order, size, items, True) for part, items in parts.items()}
        ranking: Any = order[:, None].astype(np.int32)
        policy = Panel(ranking, np.full((len(order), 1), size), judge)
        return Trial(policy, {}, recorded["validation"], recorded["test"], price.max(1), live)

    return Baselines(trial(by_merit, 1), trial(by_price, 1), trial(by_merit, 0))


def _members(positions: Int[np.ndarray, "seed kept"], items: int) -> Bool[np.ndarray, "seed item"]:
    marks = np.zeros((len(positions), items), bool)
    np.put_along_axis(marks, positions, True, 1)
    return marks


def _first_with_a_row(
    table: AnswerTable, order: Int[np.ndarray, "seed agent"], items: Int[np.ndarray, "seed item"]
) -> Int[np.ndarray, "seed item"]:
    agent = np.repeat(order[:, :1], items.shape[1], 1)
    seed, place = np.nonzero(~table.available[items, agent, 0])
    present = table.available[items[seed, place, None], order[seed], 0]
    agent[seed, place] = order[seed, present.argmax(1)]
    return agent
