"""One policy that a verdict can choose, with what to expect of it."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from jaxdeleg.sweeps.choice import Candidate
from jaxdeleg.sweeps.trial import Outcomes

BINS = 10


@dataclass(frozen=True, eq=False)
class Rung(Candidate):
    """A policy that was fitted on all items.

    Attributes:
        family: The name of its learner.
        cost_weights: Those at which the learner gave a policy that acts like this one.
        outcomes: On each item of the ladder. Costs, latencies and calls are its own. Scores and
            probabilities are those of stand-ins that did not train on the item. Where it would
            need a missing row, it counts as wrong and as costing what the dearest agent does.
        paid_at: For the first items, the step at which it paid for each cell; -1 if it did not.
        calibration: The `calibration_totals` of its stand-ins.
        sees_features: Whether it must be given an item's features.
    """

    family: str = field(repr=False)
    cost_weights: tuple[float, ...] = field(repr=False)
    outcomes: Outcomes = field(repr=False)
    paid_at: Int[np.ndarray, "traced agent sample"] = field(repr=False)
    calibration: Float[np.ndarray, "3 bin"] = field(repr=False)
    sees_features: bool = field(default=False, repr=False)


def calibration_totals(
    probability: Float[np.ndarray, " item"], score: Float[np.ndarray, " item"]
) -> Float[np.ndarray, "3 bin"]:
    """Sums the items, their stated probabilities and their scores, by tenths of the probability."""
    place = np.clip(probability * BINS, 0, BINS - 1).astype(int)
    return np.array(
        [np.bincount(place, values, BINS) for values in (None, probability, score)], float
    )
