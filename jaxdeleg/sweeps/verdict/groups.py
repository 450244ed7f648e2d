"""A policy and the baseline on the items of each group or class."""

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from scipy.special import ndtri

from jaxdeleg.formatting import points
from jaxdeleg.messages import quoted
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.sweeps.verdict.bounds import RISK, lower_bounds
from jaxdeleg.tables import AnswerTable


def by_group(table: AnswerTable, own: Outcomes, baseline: Outcomes) -> pd.DataFrame | None:
    """Returns a row for each group, with a 95% interval, the worst first; None without groups."""
    if table.group is None:
        return None
    return _breakdown(table.group, table.family, own, baseline, ndtri(1 - RISK / 2))


def clear_losses(table: AnswerTable, own: Outcomes, baseline: Outcomes, margin: float) -> list[str]:
    """Names the groups and classes that surely lose more than the margin, the worst first.

    The risk of naming one by chance is shared among them all.
    """
    partitions = {} if table.group is None else {"group": table.group}
    if table.num_classes > 1 and ((table.label >= 0) & (table.label < table.num_classes)).all():
        partitions["class"] = np.array(table.classes, object)[table.label]
    count, found = sum(len(pd.unique(names)) for names in partitions.values()), []
    for kind, names in partitions.items():
        frame = _breakdown(names, table.family, own, baseline, ndtri(1 - RISK / count))
        losing = frame[frame.difference_high < -margin]
        found += [(row.difference, f"{kind} {quoted(row.group)}") for row in losing.itertuples()]
    return [f"{name} ({points(difference)} points)" for difference, name in sorted(found)]


def _breakdown(
    names: Shaped[np.ndarray, " item"],
    family: np.ndarray,
    own: Outcomes,
    baseline: Outcomes,
    critical: float,
) -> pd.DataFrame:
    group, distinct = pd.factorize(names, sort=True, use_na_sentinel=False)
    sizes, differences = np.bincount(group), np.float64(own.score) - baseline.score
    copies = np.bincount(family)[family]
    items = sizes**2 / np.bincount(group, np.minimum(copies, sizes[group]))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values) / sizes

    columns = {
        "group": distinct,
        "items": sizes,
        "difference": mean(differences),
        "difference_low": lower_bounds(differences, group, items, critical),
        "difference_high": -lower_bounds(-differences, group, items, critical),
        "accuracy": mean(own.score),
        "baseline_accuracy": mean(baseline.score),
        "cost": mean(own.cost),
        "baseline_cost": mean(baseline.cost),
    }
    return pd.DataFrame(columns).sort_values("difference", kind="stable", ignore_index=True)
