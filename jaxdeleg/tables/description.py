"""The figures that say what a table holds."""

from typing import TypedDict

import numpy as np

from jaxdeleg.messages import counted, listed
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable, check_table

_CELLS_AT_ONCE = 2**22


class AgentFigures(TypedDict):
    """One agent's figures. An agent's samples on an item are averaged first.

    Attributes:
        accuracy: Mean score over the scored items that it has a row for; None without any.
        cost: Mean cost of a call.
        coverage: The share of all items that it has a row for.
        answered: The share of all items to which it gave an answer that is not empty. In a table
            of scores alone this is the coverage.
        latency: Mean duration of a call, where known.
    """

    name: str
    accuracy: float | None
    cost: float
    coverage: float
    answered: float
    latency: float | None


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
    """Returns what `jaxdeleg inspect` shows. These figures are in hindsight, over all items."""
    check_table(table)
    has_answers, calls = table.has_answers, table.available.sum(2, dtype=np.int32)
    asked = calls > 0

    def per_item(values: np.ndarray) -> np.ndarray:
        return values.sum(2, dtype=np.float64) / np.maximum(calls, 1)

    accuracy = _means(per_item(table.score), asked & table.scored[:, None])
    cost = _means(per_item(table.cost), asked)
    answered = (per_item(table.answer != NO_ANSWER) if has_answers else asked).mean(0)
    coverage = asked.mean(0)
    latency: list[float | None] = [None] * len(table.agents)
    if table.latency is not None:
        by_call = table.latency.swapaxes(1, 2).reshape(-1, len(table.agents))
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
        plurality=_plurality_wins(table) / scored if scored and has_answers else None,
        any_correct=float(best_scores.mean(dtype=np.float64)) if scored else None,
        notes=notes(table),
    )


def notes(table: AnswerTable) -> list[str]:
    """Returns what a user should know of a table before trusting a figure, a sentence each.

    These are the notes from reading it, and patterns that often come from a mistake in the input.
    """
    calls = table.available.sum(2, dtype=np.int32)
    is_judged = calls[table.scored].any(0)
    patterns = {
        "Never right, so check how their answers are written": is_judged & ~table.score.any((0, 2))
    }
    if table.has_answers:
        answered = ((table.answer != NO_ANSWER).sum(2) / np.maximum(calls, 1)).sum(0)
        is_silent = answered < 0.8 * np.count_nonzero(calls, axis=0)
        patterns["Over a fifth of their answers are empty"] = is_silent
    found = [
        f"{pattern}: {listed([table.agents[agent] for agent in np.flatnonzero(agents)], 5)}."
        for pattern, agents in patterns.items()
        if agents.any()
    ]
    if duplicates := len(table.family) - len(np.unique(table.family)):
        found.append(
            f"A split keeps duplicates together: {counted(duplicates, 'item')} with another's text."
        )
    return [*table.notes, *found]


def _means(values: np.ndarray, counts: np.ndarray) -> list[float | None]:
    """Returns each column's mean over the rows that count, to twelve digits."""
    sums = values.sum(0, where=counts, dtype=np.float64)
    return [
        float(f"{total / count:.12g}") if count else None
        for total, count in zip(sums, counts.sum(0), strict=True)
    ]


def _plurality_wins(table: AnswerTable) -> float:
    """Returns the sum over items of the mean score of the answers with the most votes."""
    total, size = 0.0, len(table.vocabulary)
    step = max(1, _CELLS_AT_ONCE // table.answer[0].size)
    for start in range(0, len(table.items), step):
        answer, score = table.answer[start : start + step], table.score[start : start + step]
        voted = answer != NO_ANSWER
        item = np.nonzero(voted)[0]
        _, choice, votes = np.unique(
            item * size + answer[voted], return_inverse=True, return_counts=True
        )
        most = np.zeros(len(answer), int)
        np.maximum.at(most, item, votes[choice])
        leads = votes[choice] == most[item]
        # Tied answers have equally many rows, so a mean over those rows splits the tie evenly.
        total += float((score[voted][leads] / np.bincount(item[leads])[item[leads]]).sum())
    return total
