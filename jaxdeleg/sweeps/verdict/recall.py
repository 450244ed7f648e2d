"""Mean recall over classes, which the margin also covers where accuracy hides a rare class."""

import numpy as np
from jaxtyping import Float, Int

NEAR = 0.1
"""Always naming the commonest class comes near the baseline if it is at most this far behind."""
RECALL_NOTE = (
    "One class is so common that the margin must hold for the mean recall over classes too."
)


def hides_rare_classes(labels: Int[np.ndarray, " item"], baseline_accuracy: float) -> bool:
    """Returns whether accuracy says little, as a policy could reach it by naming one class."""
    counts = np.bincount(labels[labels >= 0], minlength=1)
    is_labelled = counts.sum() == len(labels) and np.count_nonzero(counts) > 1
    return bool(is_labelled and counts.max() / len(labels) >= baseline_accuracy - NEAR)


def class_weights(labels: Int[np.ndarray, " item"]) -> Float[np.ndarray, " item"]:
    """Returns weights of mean 1, under which the mean score is the mean recall over classes."""
    _, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / len(counts) / counts[place]
