"""Imputes token counts for answers that report none, since those calls were not free."""

import numpy as np
import pyarrow as pa

from jaxdeleg.messages import counted
from jaxdeleg.tables.ingest.sheet import Sheet

_AMOUNTS = ("input_tokens", "cached_tokens", "output_tokens", "cost")


def with_usual_usage(rows: Sheet, agent: np.ndarray) -> Sheet:
    """Gives each answer whose token counts are all 0 or blank its agent's mean usage.

    An empty answer with counts of 0 is a call that failed, and stays free. For an agent that never
    reports usage, the counts become blank, so that it cannot be priced by them.

    Args:
        rows: A row for each answer, with columns named by role.
        agent: The number of each row's agent.

    Returns:
        The rows, with a note if any was changed.
    """
    if "input_tokens" not in rows or "output_tokens" not in rows:
        return rows
    inputs, outputs = rows.numbers("input_tokens"), rows.numbers("output_tokens")
    reported = (np.nan_to_num(inputs) != 0) | (np.nan_to_num(outputs) != 0)
    if reported.all():
        return rows
    answers = rows.coded("answer").codes
    failed = (inputs == 0) & (answers < 0) & (answers >= 0).any()
    lacking = ~reported & ~failed
    has_usage = (np.bincount(agent, reported) > 0)[agent]

    for column in [name for name in _AMOUNTS if name in rows]:
        values = rows.numbers(column)
        known = reported & (~np.isnan(values) | (column == "cached_tokens"))
        totals = np.bincount(agent, np.where(known, np.nan_to_num(values), 0))
        counts = np.bincount(agent, known)
        means = np.divide(totals, counts, out=np.full(len(counts), np.nan), where=counts > 0)
        # A cost that was given holds, and so does a cost of 0 for an agent without any counts.
        kept = (np.nan_to_num(values) != 0) | ~has_usage if column == "cost" else False
        values = np.where(lacking & ~np.asarray(kept), means[agent], values)
        rows = rows.with_column(column, pa.array(values, from_pandas=True))

    if count := np.count_nonzero(lacking & has_usage):
        note = f"Given their agent's mean usage: {counted(count, 'answer')} without tokens."
        return rows.with_notes(note)
    return rows
