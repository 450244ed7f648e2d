"""`aggregate`: from a table of votes to a table of answers."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from jaxdeleg.aggregation.election import Election
from jaxdeleg.aggregation.methods import METHODS, Settings
from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted, listed, quoted
from jaxdeleg.numerics.reliability import ITERATIONS
from jaxdeleg.tables.ingest.load import load_votes
from jaxdeleg.tables.ingest.sources import Source
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable
from jaxdeleg.tables.votes import Votes

TIES = ("lowest", "random", "abstain")
MAX_ITERATIONS = 10_000


def aggregate(
    source: AnswerTable | Source | Sequence[Source] | None = None,
    method: str = "dawid-skene",
    *,
    use_labels: bool = False,
    per_agent: bool = False,
    ties: str = "lowest",
    seed: int = 0,
    iterations: int = ITERATIONS,
    smoothing: float | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Combines the agents' votes into one answer for each item, by default without labels.

    The result does not depend on the order of the rows or on the agents' names. The default method
    is that of Dawid and Skene (1979), with priors estimated from the votes.

    Args:
        source: What `jaxdeleg.load` takes or returns. Files and frames are never made dense.
        method: "dawid-skene", "one-coin", "plurality", "weighted-vote", "borda", "signed-consensus"
            or "peerrank".
        use_labels: Whether labelled items keep their labels, and methods learn from them. Otherwise
            no label or score has any effect.
        per_agent: Whether an agent's samples on an item share one vote.
        ties: Take the "lowest" answer in sorted order, a "random" one, or none ("abstain").
        seed: The seed for random ties.
        iterations: The steps of EM, for "dawid-skene" and "one-coin".
        smoothing: What "dawid-skene" adds to each count of a confusion matrix. By default it
            estimates its priors from the votes.
        reading: `agents`, `columns`, `cells`, `blank`, `filter`, `metric`, `extract` and
            `verbatim`, as for `load`.

    Returns:
        The columns `item`, `answer` and `probability`. An item without a decision has an empty
        answer and probability 0. `attrs["notes"]` holds remarks for the user, one sentence each.

    Raises:
        InputError: With one line that names the cause.

    Example:
        >>> import jaxdeleg as jd
        >>> import pandas as pd
        >>> votes = pd.DataFrame(
        ...     {"item": list("111222"), "agent": list("xyzxyz"), "answer": list("AABBBB")}
        ... )
        >>> jd.aggregate(votes, "plurality").answer.tolist()
        ['A', 'B']
    """
    method = str(method).strip().lower().replace("_", "-")
    _check(method, ties, seed, iterations, smoothing)
    if not isinstance(source, AnswerTable):
        rows = load_votes(source, use_labels=use_labels, **reading)
    elif reading:
        raise InputError(f"the table is already read, so give {listed(reading)} to jaxdeleg.load")
    else:
        rows = Votes.of(source)
    if (rows.answer == NO_ANSWER).all():
        raise InputError(f"{rows.name}: no answers to vote with; scores alone cannot be aggregated")
    if use_labels and (rows.label == NO_ANSWER).all():
        raise InputError(f"{rows.name}: --use-labels was given, but no item has a label")

    election = Election(rows, use_labels=bool(use_labels), per_agent=per_agent)
    count = METHODS[method](election, Settings(iterations, smoothing))
    possible = np.where(election.is_known, election.is_label, count.possible)
    random = np.random.default_rng(seed)
    winner = election.winners(count.score, possible, ties, random)
    clear = election.winners(count.score, possible, "abstain", random) >= 0
    texts = np.array([*rows.vocabulary, ""], object)
    answer = texts[np.append(election.answer, NO_ANSWER)[winner]]
    probability = np.append(election.clamp(count.probability), 0)[winner]
    frame = pd.DataFrame({"item": rows.items, "answer": answer, "probability": probability})
    heard = np.bincount(election.item, possible, len(frame)) > 0
    notes = [*rows.notes, *count.notes]
    if method == "dawid-skene" and not election.classes:
        notes.append(
            "The answers are not a few classes, so each agent has one accuracy (one-coin)."
        )
    if tied := np.count_nonzero(heard & ~clear):
        notes.append(f"The tie rule {quoted(ties)} settled {counted(tied, 'item')}.")
    if silent := np.count_nonzero(~heard):
        notes.append(f"No agent answered {counted(silent, 'item')}; the answer there is empty.")
    frame.attrs["notes"] = notes
    return frame


def _check(method: str, ties: str, seed: int, iterations: int, smoothing: float | None) -> None:
    for option, value, allowed in (("--method", method, METHODS), ("--ties", ties, TIES)):
        if value not in allowed:
            raise InputError(f"{option}: {quoted(value)} is not one of {listed(allowed)}")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"--seed: {quoted(seed)} is not a whole number, 0 or more")
    if not (isinstance(iterations, Integral) and 1 <= iterations <= MAX_ITERATIONS):
        raise InputError(f"--iterations: {quoted(iterations)} is not from 1 to {MAX_ITERATIONS:,}")
    if smoothing is not None and not (isinstance(smoothing, Real) and 0 <= smoothing < math.inf):
        raise InputError(f"--smoothing: {quoted(smoothing)} is not a finite number, 0 or more")
