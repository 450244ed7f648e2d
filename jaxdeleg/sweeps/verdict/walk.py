"""Chooses the cheapest policy that a test places within the margin of the baseline.

Each learner's policies are tested from dear to cheap, up to the first that fails. The order is set
by costs alone, so one learner needs no correction (Learn then Test, Angelopoulos et al. 2021).
Several learners share the risk, by how alike their tests are.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np

from jaxdeleg.sweeps.verdict.bounds import ONE_TEST, critical_value
from jaxdeleg.sweeps.verdict.rung import Rung
from jaxdeleg.sweeps.verdict.terms import NEGLIGIBLE, Mix, Terms, alone

WORTH_A_COIN = 0.03
"""A mix of two policies must save this share of the baseline's cost more than a single one."""
COIN_SHARES = np.arange(1, 10) / 10


class _Step(NamedTuple):
    mix: Mix
    saving: float


def cheapest_within_margin(rungs: Sequence[Rung], terms: Terms) -> tuple[Mix | None, float]:
    """Returns the cheapest mix that passes, if any, and the standard errors it had to clear."""
    # Of equals the first is taken, and the simplest learners come last.
    walks = [_steps(list(own), terms) for _, own in groupby(rungs, lambda rung: rung.family)][::-1]

    def cheapest(critical: float) -> _Step | None:
        passed = (takewhile(lambda step: terms.passes(step.mix, critical), walk) for walk in walks)
        steps = (step for walk in passed for step in walk)
        return max(steps, key=lambda step: step.saving - WORTH_A_COIN * len(step.mix), default=None)

    # A learner adds to the risk only if it could pass at the spend where the choice falls.
    best = cheapest(ONE_TEST)
    level = 0.0 if best is None else best.saving
    rivals = (next((step for step in walk if step.saving >= level), None) for walk in walks)
    differences = (terms.differences(step.mix) for step in rivals if step is not None)
    if (critical := critical_value([*filter(terms.could_pass, differences)])) > ONE_TEST:
        best = cheapest(critical)
    return None if best is None else best.mix, critical


def _steps(family: Sequence[Rung], terms: Terms) -> list[_Step]:
    """Returns a learner's policies that save, dearest first, with coins between neighbours."""
    saving = {rung: terms.saving(alone(rung)).mean for rung in (terms.baseline, *family)}
    cheaper = sorted((rung for rung in family if saving[rung] > NEGLIGIBLE), key=saving.__getitem__)
    mixes: list[Mix] = []
    for dear, cheap in zip([terms.baseline, *cheaper], cheaper, strict=False):
        mixes += [*_coins(dear, cheap, saving[dear], saving[cheap]), alone(cheap)]
    eligible = filter(terms.is_eligible, mixes)
    return [_Step(mix, sum(share * saving[rung] for rung, share in mix)) for mix in eligible]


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
