from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

import jaxdeleg as jd
from jaxdeleg.sweeps.curves import aiq, apgr, cpt, envelope, pgr
from jaxdeleg.tables import synthetic

WEAK, STRONG = np.array([0, 0, 1, 1]), np.ones(4)


def test_pgr_and_its_summaries():
    curve = pgr(WEAK, STRONG, [0.9, 0.2, 0.8, 0.1])
    assert curve.tolist() == [0, 0.5, 0.5, 1, 1]
    assert [apgr(curve), cpt(curve, 0.5), cpt(curve, 0.8)] == pytest.approx([0.625, 0.25, 0.65])
    assert np.mean([apgr(pgr(WEAK, STRONG, each)) for each in permutations(range(4))]) == 0.5
    assert apgr(pgr(WEAK, STRONG, np.zeros(4))) == 0.5
    with pytest.raises(jd.InputError, match="equally accurate"):
        pgr(WEAK, WEAK, np.zeros(4))


def test_aiq():
    points = np.array([(1, 0.5), (2, 0.8), (3, 0.7), (4, 0.9)])
    assert envelope(points).tolist() == [[1, 0.5], [2, 0.8], [4, 0.9]]
    assert np.interp(3, *envelope(points).T) == pytest.approx(0.85)
    assert envelope(np.array([(1, 0.5), (2, 0.6), (3, 0.9)])).tolist() == [[1, 0.5], [3, 0.9]]
    assert [aiq(points, 1, 4), aiq(points, 1, 4, "max")] == pytest.approx([2.35 / 3, 0.5875])
    assert aiq(points, 0, 5) == pytest.approx((2.35 + 0.9) / 5)


def test_a_routers_apgr_and_aiq_tell_a_useful_feature_from_noise():
    table = synthetic([0.5, 1.0], [1, 10], items=2000)
    noise = np.random.default_rng(0).random(2000)
    useful, useless = (
        jd.sweep(table.with_features(each), ["router"], cost_weights=[0.5], seeds=4)
        for each in (table.score[:, 0, 0] + noise / 9, noise)
    )
    found = useful.routing()
    assert (found.weak, found.strong) == ("agent-0", "agent-1")
    assert [found.apgr.mean, found.cpt50] == pytest.approx([0.75, 0.25], abs=0.02)
    assert useless.routing().apgr.low < 0.5 < useless.routing().apgr.high < found.apgr.low
    # The frontier reaches 1 at half the range, where mixing at random takes all of it.
    assert useful.aiq().tolist() == pytest.approx([0.875, 0.75], abs=0.02)
    with pytest.raises(jd.InputError, match="must be among"):
        useful.routing(weak="nobody")
    with pytest.raises(jd.InputError, match="not the sweep's policy"):
        replace(useful, trials={}).routing()
