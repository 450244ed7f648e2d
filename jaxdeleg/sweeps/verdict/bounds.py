"""One-sided confidence bounds for paired differences, which are mostly zero and so not normal."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

RISK = 0.05
"""The chance that the verdict ships a policy which is truly worse than the margin."""
ONE_TEST = float(ndtri(1 - RISK))
GRID = np.linspace(-1, 1, 201)
DRAWS = 40_000


def lower_bound(
    differences: Float[np.ndarray, " item"],
    items: float | Float[np.ndarray, " size"],
    critical: float = ONE_TEST,
) -> Float[np.ndarray, "*size"]:
    """Returns the least mean that a score test does not reject, for values from -1 to 1.

    The variance is that of the likeliest distribution with the tested mean, which may put weight
    on -1 although no item has that value. So a policy that never differs from the baseline on a
    few items is not taken for its equal. For right-or-wrong scores this is Tango's test (1998).

    Args:
        items: How many independent items the values are worth; or several such numbers.
        critical: How many standard errors the mean must be above the bound.
    """
    one_group = np.zeros(len(differences), int)
    return lower_bounds(differences, one_group, np.ravel(items), critical).reshape(np.shape(items))


def lower_bounds(
    differences: Float[np.ndarray, " item"],
    group: Int[np.ndarray, " item"],
    items: Float[np.ndarray, " group"],
    critical: float,
) -> Float[np.ndarray, " group"]:
    """Returns the `lower_bound` of each group of items. Groups are numbered from 0, gapless."""
    places = np.rint((differences.clip(-1, 1) + 1) * (len(GRID) // 2)).astype(int)
    sizes = np.bincount(group)
    counts = np.bincount(group * len(GRID) + places, minlength=len(sizes) * len(GRID))
    shares = counts.reshape(len(sizes), -1) / sizes[:, None]
    shares[:, 0] += 1e-12
    values, shares = GRID[shares.any(0)], shares[:, shares.any(0)]
    mean = shares @ values
    # The likeliest distributions are shares / (1 + slope * value), for slopes 1 - exp(-tilt).
    low, high = np.zeros(len(items)), np.full(len(items), 50.0)
    for _ in range(30):
        tilt = (low + high) / 2
        tilted = shares / (1 + values - values * np.exp(-tilt)[:, None])
        tilted /= tilted.sum(1, keepdims=True)
        tested = tilted @ values
        rejected = (mean - tested) ** 2 * items > critical**2 * (tilted @ values**2 - tested**2)
        low, high = np.where(rejected, low, tilt), np.where(rejected, tilt, high)
    return np.maximum(np.bincount(group, differences) / sizes - (mean - tested), -1)


def upper_bound(
    differences: Float[np.ndarray, " item"], items: float, critical: float = ONE_TEST
) -> float:
    """Returns the mirror image of `lower_bound`."""
    return -float(lower_bound(-differences, items, critical))


def critical_value(differences: Sequence[Float[np.ndarray, " item"]]) -> float:
    """Returns the standard errors that hold `RISK` over several tests on the same items.

    It is a quantile of the largest of normal variables that are correlated as the tests are. Tests
    that always agree cost no more than one, and independent ones about what Bonferroni asks.
    """
    distinct = [*{test.tobytes(): test for test in differences if np.ptp(test) > 0}.values()]
    if len(distinct) < 2:
        return ONE_TEST
    normal = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(distinct)), np.corrcoef(distinct), DRAWS, method="eigh"
    )
    return max(float(np.quantile(normal.max(1), 1 - RISK)), ONE_TEST)


def effective_items(family: Int[np.ndarray, " item"]) -> float:
    """Returns how many independent items these are worth, if duplicates always fare alike."""
    sizes = np.unique(family, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())
