"""Scores for the items that have no label, so that they can help to train.

A teacher reads every agent's answer and confidence, which no policy can afford to. It is fitted
without the fold that is held out, and no guessed score ever judges a policy.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, softmax

from jaxdeleg.diagnostics.subsample import add_up, renumbered
from jaxdeleg.tables import NO_ANSWER, AnswerTable
from jaxdeleg.tables.gaps import is_crowd

MAX_ITEMS = 10_000
"""No item without a label is added to more than so many in all."""
MAX_CELLS = 2_000_000


def trainable(table: AnswerTable) -> Int[np.ndarray, " item"]:
    """Returns the unscored items that can train: those with all rows and no scored duplicate."""
    room = min(MAX_ITEMS, MAX_CELLS // table.answer[0].size) - np.count_nonzero(table.scored)
    if table.scored.all() or room <= 0 or not table.has_answers:
        return np.zeros(0, np.int32)
    usable = ~np.isin(table.family, table.family[table.scored])
    if not is_crowd(table):
        usable &= (table.available[:, :, 0] >= table.available[table.scored, :, 0].any(0)).all(1)
    return np.random.default_rng(0).permutation(np.flatnonzero(usable))[:room].astype(np.int32)


def guessed(
    table: AnswerTable, known: Int[np.ndarray, " known"], unknown: Int[np.ndarray, " item"]
) -> tuple[Float[np.ndarray, "item agent sample"], Int[np.ndarray, " item"]]:
    """Returns the chance that each answer to the `unknown` items is right, and the likeliest.

    The teacher is a softmax over an item's answers and "none of these". An agent adds to its
    answer a weight that is linear in the rank of its confidence.
    """
    # Few sweeps get here, and these take half a second to import.
    from scipy.optimize import minimize
    from scipy.stats import rankdata

    part = table.take(np.concatenate([known, unknown]))
    shape, size = part.answer.shape, len(known)
    answer = renumbered(part.answer.reshape(shape[0], -1), 0)
    options, voted = int(answer.max()) + 1, answer != NO_ANSWER
    stated = np.zeros(shape) if part.confidence is None else np.nan_to_num(part.confidence)
    rank = (rankdata(stated, axis=0) - 0.5) / shape[0] - 0.5
    inputs = np.stack([np.ones(shape), 4 * rank]) / shape[2]
    is_option = np.pad(add_up(answer, 1.0, options) > 0, ((0, 0), (0, 1)), constant_values=True)
    right = add_up(answer, part.score.reshape(answer.shape), options)
    right = (right / np.maximum(add_up(answer, 1.0, options), 1))[:size]
    target = np.c_[right, np.maximum(1 - right.sum(1), 0)]
    target /= target.sum(1, keepdims=True)

    def logits(weights: np.ndarray, items: slice) -> np.ndarray:
        votes = np.einsum("ka,kias->ias", weights[1:].reshape(2, -1), inputs[:, items])
        totals = add_up(answer[items], votes.reshape(len(votes), -1), options)
        return np.where(is_option[items], np.c_[totals, np.full(len(totals), weights[0])], -1e9)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_chance = log_softmax(logits(weights, slice(size)), 1)
        error = np.exp(log_chance) - target
        by_cell = (np.take_along_axis(error, answer[:size], 1) * voted[:size]).reshape(
            -1, *shape[1:]
        )
        slope = np.append(error[:, -1].sum(), np.einsum("ias,kias->ka", by_cell, inputs[:, :size]))
        return weights @ weights / 2 - (target * log_chance).sum(), weights + slope

    weights = minimize(loss, np.zeros(1 + 2 * shape[1]), jac=True, method="L-BFGS-B").x
    chance = softmax(logits(weights, slice(size, None)), 1)
    score = np.take_along_axis(chance, answer[size:], 1) * voted[size:]
    likeliest = part.answer[size:].reshape(score.shape)[np.arange(len(score)), score.argmax(1)]
    return score.reshape(-1, *shape[1:]), likeliest
