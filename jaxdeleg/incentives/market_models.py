"""A table's agents as bidders for slots, bearers of chores, and holders of ideal points.

These describe the table that they are given. To judge a choice, make it on `table.take(train)`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdeleg.checks import check_range, check_shape
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.tally import smoothed_accuracy
from jaxdeleg.tables import AnswerTable


class IdealPoints(NamedTuple):
    """Numeric answers on [0, 1], or NaN. A location `y` stands for the number `low + y * span`."""

    points: Float[np.ndarray, "item agent"]
    low: Float[np.ndarray, " item"]
    span: Float[np.ndarray, " item"]


def selection_rates(table: AnswerTable, attention: ArrayLike) -> Float[np.ndarray, "agent slot"]:
    """Returns rates for `position_auction`: an answer is selected if it is seen and is right.

    Args:
        attention: The chance that each slot is looked at.
    """
    check_range("attention", attention, 0, 1)
    check_shape("attention", np.asarray(attention), slots=None)
    if not table.scored.any():
        raise InputError(f"{table.name}: selection rates need labels or scores, and it has none")
    samples = table.available[table.scored].sum(2)
    right = table.score[table.scored].sum(2) / np.maximum(samples, 1)
    return np.outer(smoothed_accuracy(right.sum(0), (samples > 0).sum(0)), np.asarray(attention))


def chore_costs(table: AnswerTable) -> Float[np.ndarray, "agent item"]:
    """Returns values for `allocate_online`: each call's cost, or without a row the agent's mean."""
    samples = table.available.sum(2)
    cost = table.cost.sum(2, dtype=float) / np.maximum(samples, 1)
    return np.where(samples > 0, cost, cost.sum(0) / np.maximum((samples > 0).sum(0), 1)).T


def ideal_points(table: AnswerTable) -> IdealPoints:
    """Returns points for `facility_location`: first answers, scaled to each item's range."""
    numbers = pd.to_numeric(pd.Series([*table.vocabulary, ""]), errors="coerce").to_numpy(float)
    said = np.where(np.isfinite(numbers), numbers, np.nan)[table.answer[:, :, 0]]
    if np.isnan(said).all():
        raise InputError(f"{table.name}: ideal points need answers that are numbers")
    low = np.fmin.reduce(said, 1)
    span = np.fmax.reduce(said, 1) - low
    return IdealPoints((said - low[:, None]) / positive_or_one(span)[:, None], low, span)
