"""The recommendation and the baseline on the test items of each group."""

import numpy as np
import pandas as pd

from jaxdeleg.sweeps.intervals import interval
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.tables import AnswerTable


def by_group(
    table: AnswerTable, test: np.ndarray, own: Outcomes, baseline: Outcomes
) -> pd.DataFrame | None:
    """Returns a row for each group, the worst difference in accuracy first; None without groups.

    Seeds hold different numbers of a group's items. So an item counts once, with its mean over
    the seeds that tested it, and the interval covers the choice of items only.
    """
    if table.group is None:
        return None
    values = {
        "accuracy": own.score,
        "baseline_accuracy": baseline.score,
        "cost": own.cost,
        "baseline_cost": baseline.cost,
    }
    flat = pd.DataFrame({name: each.ravel() for name, each in values.items()})
    items = flat.groupby(test.ravel()).mean()
    groups = items.groupby(table.group[items.index])
    gain = (items["accuracy"] - items["baseline_accuracy"]).to_numpy()
    family = table.family[items.index]

    def difference(rows: np.ndarray) -> tuple[int, float, float, float]:
        ids = np.unique(family[rows], return_inverse=True)[1]
        found = interval(gain[None, rows], ids[None], axes=("seed", "item"), rest=len(table.items))
        return found.items, found.mean, max(found.low, -1), min(found.high, 1)

    differences = pd.DataFrame.from_dict(
        {name: difference(rows) for name, rows in groups.indices.items()},
        orient="index",
        columns=["items", "difference", "difference_low", "difference_high"],
    )
    frame = differences.join(groups.mean()).sort_values("difference", kind="stable")
    return frame.rename_axis("group").reset_index()
