"""Missing rows: whether they are real absences, as in a crowd, or calls that were not recorded.

A hosted model can be asked about any item, whichever rows the table has for it. Rows are often
missing for a reason, as when a model was run only on another's mistakes, so they must not be
evidence. An agent that lacks many rows is therefore not asked at all, and the verdict assumes the
worst of the few rows that the other agents lack.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from jaxdeleg.formatting import percent
from jaxdeleg.messages import counted, quoted
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable

MIN_COVERAGE = 0.9
"""An agent is asked only if it has at least this share of the rows that the fullest agent has."""
MIN_CROWD = 8
"""Fewer agents than this are not taken for a crowd."""
MAX_NAMED = 3


def is_crowd(table: AnswerTable) -> bool:
    """Returns whether many agents share the items out, so that a missing row is a real absence.

    That is so if a typical item has at most half of them, and at most one has nearly all items.
    """
    coverage = table.available[table.scored, :, 0].mean(0)
    complete = np.count_nonzero(coverage >= MIN_COVERAGE)
    return bool(len(coverage) >= MIN_CROWD and coverage.mean() <= 0.5 and complete <= 1)


def without_patchy_agents(table: AnswerTable) -> tuple[AnswerTable, list[str]]:
    """Empties the cells of agents, and of their later samples, that exist on too few items.

    Returns:
        The table, in which every agent keeps its place, and notes on what was emptied.
    """
    if table.available.all():
        return table, []
    if is_crowd(table):
        return table, [
            "The table is a crowd's: an agent without a row for an item cannot be asked about it. "
            "Tell a live policy who can be, with `available`."
        ]
    coverage = table.available[table.scored].mean(0)
    patchy = (coverage > 0) & (coverage < MIN_COVERAGE * coverage.max())
    if not patchy.any():
        return table, []
    fillers: dict[str, float] = {"answer": NO_ANSWER, "available": False, "score": 0, "cost": 0}
    fillers |= {"confidence": np.nan, "latency": np.nan}
    cells = {name: getattr(table, name) for name in fillers}
    emptied = {
        name: np.where(patchy, fillers[name], values)
        for name, values in cells.items()
        if values is not None
    }
    notes = []
    if (left_out := np.flatnonzero(patchy[:, 0])).size:
        notes.append(
            f"No policy asks {named_shares(table, left_out, 1 - coverage[:, 0])}, as which rows "
            "exist could give the answer away. Add the missing rows, with an empty answer for a "
            "call that failed."
        )
    if retried := np.count_nonzero(patchy.any(1) & ~patchy[:, 0]):
        notes.append(f"Left out the samples of {counted(retried, 'agent')} that few items have.")
    return replace(table, **emptied), notes  # type: ignore[arg-type]


def unrecorded(table: AnswerTable) -> Bool[np.ndarray, "item agent sample"] | None:
    """Marks the cells that could be asked for live but have no row; None if there are none."""
    if table.available.all() or is_crowd(table):
        return None
    missing = table.available.any(0) & ~table.available & table.scored[:, None, None]
    return missing if missing.any() else None


def named_shares(table: AnswerTable, agents: np.ndarray, missing: np.ndarray) -> str:
    """Names the agents that lack most rows, each with its share of `missing` rows."""
    worst = agents[np.argsort(-missing[agents], kind="stable")]
    names = [
        f"{quoted(table.agents[agent])} (no row for {percent(missing[agent])} of the items)"
        for agent in worst[:MAX_NAMED]
    ]
    others = [counted(len(worst) - MAX_NAMED, "more agent")] * (len(worst) > MAX_NAMED)
    return ", ".join(names + others)
