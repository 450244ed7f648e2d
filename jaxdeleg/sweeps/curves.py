"""Measures of a whole curve of quality against cost: PGR, APGR, CPT and AIQ."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.policies import EdgePolicy, Shortlisted
from jaxdeleg.policies.projection import log_odds_slope
from jaxdeleg.sweeps.intervals import Interval
from jaxdeleg.sweeps.outcomes import SweepOutcomes

Values = Float[np.ndarray, " item"]
Points = Float[np.ndarray, "point 2"]


def pgr(weak: Values, strong: Values, score: Values) -> Float[np.ndarray, " share"]:
    """Returns the share of the strong agent's lead that is recovered by sending it 0, 1, ... items.

    Items go in falling order of `score`. Those of equal score share their mean gain.
    """
    gain = np.asarray(strong, float) - weak
    if not gain.sum():
        raise InputError("PGR is undefined, as the two agents are equally accurate")
    _, tie, size = np.unique(-np.asarray(score), return_inverse=True, return_counts=True)
    return np.append(0, np.repeat(np.bincount(tie, gain) / size, size).cumsum()) / gain.sum()


def apgr(curve: Float[np.ndarray, " share"]) -> float:
    """Returns the area under a PGR curve. Random routing expects 0.5."""
    return float(np.trapezoid(curve) / (len(curve) - 1))


def cpt(curve: Float[np.ndarray, " share"], wanted: float) -> float:
    """Returns the least share of strong calls at which a PGR curve reaches `wanted`, in (0, 1]."""
    first = int(np.argmax(curve >= wanted - 1e-12))
    return float(first - (curve[first] - wanted) / (curve[first] - curve[first - 1])) / (
        len(curve) - 1
    )


def envelope(points: Points) -> Points:
    """Returns the corners of the rising, concave frontier over points of (cost, quality)."""
    hull: list[np.ndarray] = []
    for point in np.array(sorted(map(tuple, points), key=lambda point: (point[0], -point[1]))):
        if hull and point[1] <= hull[-1][1]:
            continue
        while len(hull) > 1 and np.linalg.det([hull[-1] - hull[-2], point - hull[-2]]) >= 0:
            hull.pop()
        hull.append(point)
    return np.array(hull)


def aiq(points: Points, low: float, high: float, by: Literal["range", "max"] = "range") -> float:
    """Returns the frontier's area from cost `low` to `high`, over that range or over `high`.

    The frontier is 0 below its cheapest point, and flat beyond its best.
    """
    corners = envelope(points)
    costs = np.unique(np.clip([low, *corners[:, 0], high], max(low, corners[0, 0]), high))
    area = np.trapezoid(np.interp(costs, *corners.T), costs)
    span = high - low if by == "range" else high
    return float(area / span) if span else float(corners[0, 1])


def aiq_table(result: SweepOutcomes, by: Literal["range", "max"] = "range") -> pd.Series:
    """Returns each policy's AIQ on test items, and that of mixing single agents at random.

    The range is from the cheapest agent's cost to the dearest's. Each policy may fall back on
    the cheapest agent, so that all curves span it.
    """
    table, test = result.table, result.splits.test.ravel()
    rows = table.available[test, :, 0].sum(0)
    agents = np.stack([cells[test, :, 0].sum(0) for cells in (table.cost, table.score)], 1)
    agents = agents[rows > 0] / rows[rows > 0, None]
    cheapest = envelope(agents)[:1]
    means = result.results().groupby(["policy", "cost_weight"], sort=False).mean()
    curves = {name: means.loc[name, ["cost", "accuracy"]].to_numpy() for name in result.trials}
    bounds = agents[:, 0].min(), agents[:, 0].max()
    areas = {
        name: aiq(np.vstack([points, cheapest]), *bounds, by)
        for name, points in (curves | {"zero router": agents}).items()
    }
    return pd.Series(areas, name=f"aiq by {by}")


@dataclass(frozen=True)
class Routing:
    """How well a router tells, on test items, where the strong agent is needed.

    Attributes:
        cpt50: The share of strong calls that recovers half its lead, as a mean over seeds.
    """

    weak: str
    strong: str
    apgr: Interval
    cpt50: float
    cpt80: float


def routing(result: SweepOutcomes, policy: str, weak: str | None, strong: str | None) -> Routing:
    """Sweeps the threshold of each seed's router. Items count where both agents have a row."""
    table = result.table
    fitted: Any = result.trials[policy].policy if policy in result.trials else None
    is_router = isinstance(fitted, Shortlisted) and isinstance(fitted.policy, EdgePolicy)
    if not is_router:
        raise InputError(f"{quoted(policy)} is not the sweep's policy 'router', or one like it")
    assert table.features is not None
    by_accuracy = fitted.agents[0, 0, np.argsort(fitted.policy.accuracy[0, 0])]
    names = weak or table.agents[by_accuracy[0]], strong or table.agents[by_accuracy[-1]]
    kept = [
        name for index, name in enumerate(table.agents) if (fitted.agents == index).any(-1).all()
    ]
    if not set(names) <= set(kept):
        raise InputError(f"the weak and strong agents must be among {listed(kept)}")
    pair = [table.agents.index(name) for name in names]

    gains, shares, curves = [], [], []
    for row, test in enumerate(result.splits.test):
        places = np.searchsorted(fitted.agents[row, 0], pair)
        slope = np.asarray(log_odds_slope(fitted.policy.accuracy[row, 0]))
        direction = (fitted.projection.matrix[row, 0] * slope)[:, places] @ [-1, 1]
        score, both = table.features[test] @ direction, table.available[test][:, pair, 0].all(1)
        right = table.score[test][:, pair, 0].T
        curves.append(pgr(right[0, both], right[1, both], score[both]))
        share = np.zeros(len(test))
        share[both] = (pd.Series(score[both]).rank() - 0.5) / both.sum()
        shares.append(share)
        gains.append(both * (right[1] - right[0]))
    # APGR is a ratio of two means over items; the delta method makes it linear in each item.
    gain, area = np.array(gains), np.array([[apgr(curve)] for curve in curves])
    found = result.interval(area + gain * (shares - area) / gain.mean(1, keepdims=True))
    return Routing(
        *names, found, *(float(np.mean([cpt(c, x) for c in curves])) for x in (0.5, 0.8))
    )
