"""Chooses the cheapest policy that a test places within the margin of the baseline.

Each learner's policies are tested from dear to cheap, up to the first that fails. The order is set
by costs alone, so one learner needs no correction (Learn then Test, Angelopoulos et al. 2021).
Several learners share the risk, by how alike their tests are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile

import numpy as np
from jaxtyping import Float

from jaxdeleg.sweeps.verdict.baselines import PERCENTILE
from jaxdeleg.sweeps.verdict.bounds import ONE_TEST, critical_value, lower_bound, upper_bound
from jaxdeleg.sweeps.verdict.rung import Rung

NEGLIGIBLE = 0.02
"""A smaller saving than this is none."""
WORTH_A_COIN = 0.03
"""A mix of two policies must save this share of the baseline's cost more than a single one."""
COIN_SHARES = np.arange(1, 10) / 10
MORE_ITEMS = 2 ** np.arange(0.125, 10, 0.125)
"""The multiples of a table's size among which the one that would settle a verdict is sought."""

Mix = tuple[tuple[Rung, float], ...]
"""One rung, or two between which a coin decides, each with its share of the items."""


def expected(mix: Mix, field: str) -> Float[np.ndarray, " item"]:
    """Returns a mix's expected "score", "cost" or other field of `Outcomes` on each item."""
    return np.sum([share * np.float64(getattr(rung.outcomes, field)) for rung, share in mix], 0)


@dataclass(frozen=True, eq=False)
class Test:
    """The terms on which a policy is held against the baseline.

    Attributes:
        items: How many independent items the ladder's are worth.
        class_weight: If given, the margin must also hold for the scores under these weights.
        max_latency: A bound on the 95th percentile of latency.
    """

    __test__ = False

    baseline: Rung
    margin: float
    items: float
    class_weight: Float[np.ndarray, " item"] | None = None
    max_latency: float | None = None

    @cached_property
    def bill(self) -> float:
        return float(self.baseline.outcomes.cost.mean(dtype=float))

    def saving(self, mix: Mix) -> float:
        return 1 - float(expected(mix, "cost").mean()) / self.bill if self.bill else 0.0

    def differences(self, mix: Mix) -> Float[np.ndarray, " item"]:
        return expected(mix, "score") - self.baseline.outcomes.score

    def weighted_bound(
        self, differences: np.ndarray, items: float | np.ndarray, critical: float
    ) -> np.ndarray:
        """Returns the lower bound of the difference in mean recall over classes."""
        assert self.class_weight is not None
        most = self.class_weight.max()
        return most * lower_bound(differences * self.class_weight / most, items, critical)

    def passes(self, mix: Mix, critical: float) -> bool:
        return bool(self._worst(self.differences(mix), self.items, critical) >= -self.margin)

    def is_quick(self, mix: Mix) -> bool:
        """Returns whether surely no more than 5% of items take longer than `max_latency`."""
        if self.max_latency is None:
            return True
        late = sum(share * np.mean(rung.outcomes.latency > self.max_latency) for rung, share in mix)
        return bool(late <= late_allowance(self.items))

    def items_needed(self, rung: Rung, critical: float) -> float | None:
        """Returns how many items would show a rung within the margin; None if it looks outside.

        A rung that looks worse than half the margin but could be the baseline's equal is taken to
        be half the margin worse. The result is infinite if no likely number would do.
        """
        differences = self.differences(((rung, 1.0),))
        weight = 1 if self.class_weight is None else self.class_weight
        worse = min(differences, differences * weight, key=np.mean)
        shortfall, most = max(-self.margin / 2 - worse.mean(), 0), max(np.abs(worse).max(), 1)
        if shortfall and upper_bound(worse / most, self.items) < 0:
            return None
        enough = (
            self._worst(differences, self.items * MORE_ITEMS, critical) + shortfall >= -self.margin
        )
        return len(differences) * MORE_ITEMS[enough.argmax()] if enough.any() else math.inf

    def _worst(
        self, differences: np.ndarray, items: float | np.ndarray, critical: float
    ) -> np.ndarray:
        bound = lower_bound(differences, items, critical)
        if self.class_weight is None:
            return bound
        return np.minimum(bound, self.weighted_bound(differences, items, critical))


def late_allowance(items: float) -> float:
    """Returns the share of so many items that may be late, for the 95th percentile to be sure."""
    return max(1 - PERCENTILE - ONE_TEST * math.sqrt(PERCENTILE * (1 - PERCENTILE) / items), 0)


def cheapest_within_margin(rungs: Sequence[Rung], test: Test) -> tuple[Mix | None, float]:
    """Returns the cheapest mix that passes, if any, and the standard errors it had to clear."""
    families = (list(own) for _, own in groupby(rungs, lambda rung: rung.family))
    walks = [steps for family in families if (steps := _steps(family, test))]

    def cheapest(critical: float) -> Mix | None:
        passed = [
            step for steps in walks for step in takewhile(lambda s: test.passes(s, critical), steps)
        ]
        # Of equals the first is taken, and the simplest learners come last.
        merit = [test.saving(step) - WORTH_A_COIN * (len(step) > 1) for step in reversed(passed)]
        return passed[-1 - int(np.argmax(merit))] if passed else None

    # A learner adds to the risk only if it could pass at the spend where the choice falls.
    uncorrected = cheapest(ONE_TEST)
    level = 0.0 if uncorrected is None else test.saving(uncorrected)
    rivals = [next((s for s in steps if test.saving(s) >= level), None) for steps in walks]
    differences = [test.differences(step) for step in rivals if step is not None]
    critical = critical_value(
        [d for d in differences if upper_bound(d, test.items) >= -test.margin]
    )
    return uncorrected if critical == ONE_TEST else cheapest(critical), critical


def _steps(family: Sequence[Rung], test: Test) -> list[Mix]:
    """Returns a learner's policies that save, dearest first, with coins between neighbours."""
    saving = {rung: test.saving(((rung, 1.0),)) for rung in (test.baseline, *family)}
    cheaper = sorted((rung for rung in family if saving[rung] > NEGLIGIBLE), key=saving.__getitem__)
    steps: list[Mix] = []
    for dear, cheap in zip([test.baseline, *cheaper], cheaper, strict=False):
        steps += [*_coins(dear, cheap, saving[dear], saving[cheap]), ((cheap, 1.0),)]
    return [step for step in steps if test.is_quick(step)]


def _coins(dear: Rung, cheap: Rung, least: float, most: float) -> Iterator[Mix]:
    """Yields the mixes of two neighbours whose larger part earns most of the saving.

    Any policy, however poor, fits into the margin if it gets few enough items. That is no saving.
    """
    for share in COIN_SHARES.tolist():
        gain, rest = share * (most - least), round(1 - share, 1)
        if gain >= WORTH_A_COIN and share >= 0.5:
            yield (cheap, share), (dear, rest)
        elif WORTH_A_COIN <= gain <= least:
            yield (dear, rest), (cheap, share)
