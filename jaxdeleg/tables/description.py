"""Summary statistics of a table, as `jaxdeleg inspect` shows them."""

from typing import NotRequired, TypedDict

import numpy as np

from jaxdeleg.messages import counted, listed
from jaxdeleg.tables.chains import answering, chain_cost
from jaxdeleg.tables.graph import NOBODY
from jaxdeleg.tables.means import agent_means
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable, check_table

_CELLS_AT_ONCE = 2**16


class AgentFigures(TypedDict):
    """One agent's figures. An agent's samples on an item are averaged first.

    Attributes:
        accuracy: Mean score over the scored items that it has a row for; None without any, and
            for an agent that gives no answers.
        cost: Mean cost of a call.
        coverage: The share of all items that it has a row for.
        answered: The share of all items to which it gave an answer that is not empty. In a table
            of scores alone, and for checks and notes, this is the coverage.
        latency: Mean duration of a call, where known.
        reads: The agents whose replies it saw. This and the keys below are only in a graph.
        role: "answer", "check" or "note".
        full_cost: Mean cost of a call together with all that it reads.
        verdict_accuracy: How often a check rightly accepts or rejects the answer that it read.
    """

    name: str
    accuracy: float | None
    cost: float
    coverage: float
    answered: float
    latency: float | None
    reads: NotRequired[list[str]]
    role: NotRequired[str]
    full_cost: NotRequired[float]
    verdict_accuracy: NotRequired[float | None]


class Description(TypedDict):
    """A table's figures, as plain values that JSON can hold. Shares run from 0 to 1.

    Attributes:
        scored: How many items have a label or scores.
        samples: The most answers of one agent to one item.
        plurality: Accuracy of the commonest answer, with a vote for each answer that is not empty
            and ties split evenly. None without answers or without scored items.
        any_correct: Mean over scored items of the best score: the share that anyone gets right.
    """

    name: str
    items: int
    scored: int
    samples: int
    classes: list[str]
    priced: bool
    agents: list[AgentFigures]
    plurality: float | None
    any_correct: float | None
    notes: list[str]


def describe(table: AnswerTable) -> Description:
    """Summarises a table, over all its items and with no split.

    Args:
        table: What `jaxdeleg.load` returned.

    Returns:
        What `jaxdeleg inspect --json` prints, as a dictionary. `Description` lists the keys.

    Example:
        >>> import pandas as pd
        >>> import jaxdeleg as jd
        >>> rows = {"item": [1, 2], "label": ["A", "B"], "small": ["A", "A"], "large": ["A", "B"]}
        >>> figures = jd.tables.describe(jd.load(pd.DataFrame(rows)))
        >>> {agent["name"]: agent["accuracy"] for agent in figures["agents"]}
        {'large': 1.0, 'small': 0.5}
        >>> figures["plurality"]
        0.75
    """
    check_table(table)
    graded = table.available & table.scored[:, None, None]
    accuracy = _means(table.score, graded & answering(table)[:, None])
    cost = _means(table.cost, table.available)
    coverage = table.available.any(2).mean(0)
    answered = coverage * _answer_rate(table)
    latency: list[float | None] = [None] * len(table.agents)
    if table.latency is not None:
        by_call = table.latency.swapaxes(1, 2).reshape(-1, len(table.agents), 1)
        latency = _means(by_call, ~np.isnan(by_call))
    agents = [
        AgentFigures(
            name=name,
            accuracy=accuracy[agent],
            cost=cost[agent] or 0.0,
            coverage=float(coverage[agent]),
            answered=float(answered[agent]),
            latency=latency[agent],
        )
        for agent, name in enumerate(table.agents)
    ]
    if (graph := table.graph) is not None:
        full_cost, verdicts = _means(chain_cost(table), table.available), _verdict_accuracy(table)
        for agent, figures in enumerate(agents):
            figures["reads"] = [table.agents[parent] for parent in graph.reads[agent]]
            figures["role"] = graph.roles[agent]
            figures["full_cost"] = full_cost[agent] or 0.0
            figures["verdict_accuracy"] = verdicts[agent]
    scored = int(table.scored.sum())
    best_scores = table.score.max((1, 2))[table.scored]
    return Description(
        name=table.name,
        items=len(table.items),
        scored=scored,
        samples=table.answer.shape[2],
        classes=list(table.classes),
        priced=table.priced,
        agents=agents,
        plurality=_plurality_wins(table) / scored if scored and table.has_answers else None,
        any_correct=float(best_scores.mean(dtype=np.float64)) if scored else None,
        notes=notes(table),
    )


def notes(table: AnswerTable) -> list[str]:
    """Returns what a user should know of a table before trusting a figure, a sentence each.

    These are the notes from reading it, and patterns that often come from a mistake in the input.
    """
    is_judged, has_rows = table.available[table.scored].any((0, 2)), table.available.any((0, 2))
    patterns = {
        "Never right, so check how their answers are written": is_judged & ~table.score.any((0, 2)),
        "Over a fifth of their answers are empty": has_rows & (_answer_rate(table) < 0.8),
    }
    found = [
        f"{pattern}: {listed([table.agents[agent] for agent in np.flatnonzero(agents)], 5)}."
        for pattern, marked in patterns.items()
        if (agents := marked & answering(table)).any()
    ]
    if duplicates := len(table.family) - np.count_nonzero(np.bincount(table.family)):
        found.append(
            f"A split keeps duplicates together: {counted(duplicates, 'item')} with another's text."
        )
    return [*table.notes, *found]


def _verdict_accuracy(table: AnswerTable) -> list[float | None]:
    """Returns how often each check is on the right side of one half. Undecided counts as half."""
    if table.graph is None or table.confidence is None:
        return [None] * len(table.agents)
    checked = table.graph.checked
    accepts, score = (1 + np.sign(table.confidence - 0.5)) / 2, table.score[:, checked, :1]
    judged = table.available & table.scored[:, None, None] & (checked != NOBODY)[:, None]
    return _means(accepts * score + (1 - accepts) * (1 - score), judged)


def _answer_rate(table: AnswerTable) -> np.ndarray:
    """Returns the share of each agent's answers that are not empty; 1 where none is expected."""
    if not table.has_answers:
        return np.ones(len(table.agents))
    voted = table.answer != NO_ANSWER
    if np.array_equal(voted, table.available):
        return np.ones(len(table.agents))
    rate = agent_means(voted.astype(np.float64), table.available)
    return np.where(answering(table), rate, 1)


def _means(values: np.ndarray, available: np.ndarray) -> list[float | None]:
    """Returns `agent_means` to twelve digits, and None for an agent without cells."""
    means = agent_means(values.astype(np.float64, copy=False), available)
    has_cells = np.asarray(available.any((0, 2)))
    return [float(f"{x:.12g}") if has else None for x, has in zip(means, has_cells, strict=True)]


def _plurality_wins(table: AnswerTable) -> float:
    """Returns the sum over items of the mean score of the answers with the most votes."""
    total, size, width = 0.0, len(table.vocabulary) + 1, table.answer[0].size
    answers, scores = (cells.reshape(-1, width) for cells in (table.answer, table.score))
    step = max(1, _CELLS_AT_ONCE // width)
    for start in range(0, len(answers), step):
        answer, score = answers[start : start + step].T.copy(), scores[start : start + step].T
        choice = (np.arange(answer.shape[1]) * size - NO_ANSWER + answer).ravel()
        if size > 4 * width:  # Most pairs of an item and an answer do not occur.
            choice = np.unique(choice, return_inverse=True)[1]
        votes = np.bincount(choice)[choice].reshape(answer.shape) * (answer != NO_ANSWER)
        leads = votes == votes.max(0).clip(1)
        # Tied answers have equally many rows, so a mean over those rows splits the tie evenly.
        total += float(((leads * score).sum(0, float) / leads.sum(0).clip(1)).sum())
    return total
