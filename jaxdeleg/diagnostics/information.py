"""Whether two agents repeat each other, or say together what neither says alone. In bits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdeleg.checks import check_size
from jaxdeleg.diagnostics.subsample import MAX_ITEMS, first_answers, require_answers, scored_items
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import AnyArray, namespace, ratio, safe_log
from jaxdeleg.tables import AnswerTable

MAX_COUNTS = 10_000_000


class Information(NamedTuple):
    """Williams and Beer's four parts of what two sources say of a target."""

    redundancy: Float[AnyArray, "*pair"]
    unique_first: Float[AnyArray, "*pair"]
    unique_second: Float[AnyArray, "*pair"]
    synergy: Float[AnyArray, "*pair"]


def decompose_information(joint: Float[AnyArray, "*pair first second target"]) -> Information:
    """Splits the information in joint counts or probabilities, with `I_min` as redundancy."""
    first, second = _specific(joint.sum(-2)), _specific(joint.sum(-3))
    both = _specific(joint.reshape(*joint.shape[:-3], -1, joint.shape[-1])).sum(-1)
    redundancy = namespace(joint).minimum(first, second).sum(-1)
    unique = first.sum(-1) - redundancy, second.sum(-1) - redundancy
    return Information(redundancy, *unique, both - sum(unique) - redundancy)


def joint_counts(*columns: np.ndarray) -> np.ndarray:
    """Counts the combinations of discrete columns, with an axis for each."""
    codes = [np.unique(each, return_inverse=True, axis=0)[1].ravel() for each in columns]
    shape = [int(each.max()) + 1 for each in codes]
    check_size("A joint table", int(np.prod(shape)), "counts", MAX_COUNTS, "Use fewer bins.")
    counts = np.zeros(shape)
    np.add.at(counts, tuple(codes), 1)
    return counts


def pair_information(table: AnswerTable, *, shuffle: int | None = None) -> Information:
    """Splits what each pair of agents says of the label, on the items that both have.

    An empty answer, or one that is no class, is one further symbol.

    Args:
        shuffle: A seed with which to shuffle the labels first. Counts overstate information on
            few items, and the shuffled result shows by how much.
    """
    table = first_answers(scored_items(table, MAX_ITEMS))
    require_answers(table, "the information in pairs", classes=True)
    agents, classes = len(table.agents), table.num_classes
    size = (agents * (classes + 1)) ** 2 * classes
    check_size("The information in pairs", size, "counts", MAX_COUNTS, "Load fewer agents.")
    symbol = np.where(table.answer < 0, classes, np.minimum(table.answer, classes))
    said = ((symbol == np.arange(classes + 1)) & table.available).reshape(len(symbol), -1)
    label = table.label
    if shuffle is not None:
        label = np.random.default_rng(shuffle).permutation(label)
    by_label = (said[label == each].astype(float) for each in range(classes))
    joint = np.stack([rows.T @ rows for rows in by_label], -1)
    return decompose_information(
        joint.reshape(agents, -1, agents, classes + 1, classes).swapaxes(1, 2)
    )


def lagged_information(
    first: Int[np.ndarray, " time"], second: Int[np.ndarray, " time"], lag: int = 1
) -> Information:
    """Splits what two agents' states say of their joint state `lag` steps later."""
    _check_lag(lag, len(first))
    later = np.column_stack([first, second])[lag:]
    return decompose_information(joint_counts(first[:-lag], second[:-lag], later))


def emergence(
    group: Int[np.ndarray, " time"], states: Int[np.ndarray, "time agent"], lag: int = 1
) -> float:
    """Returns how much more a group statistic says of its future than all members' states do.

    Above 0 indicates emergence; below 0 does not rule it out.
    """
    _check_lag(lag, len(group))
    own, *members = (
        _specific(joint_counts(source[:-lag], group[lag:])).sum() for source in (group, *states.T)
    )
    return float(own - sum(members))


def _specific(joint: Float[AnyArray, "*pair source target"]) -> Float[AnyArray, "*pair target"]:
    """Returns each target value's part of the mutual information."""
    joint = ratio(joint, joint.sum((-2, -1), keepdims=True))
    apart = joint.sum(-1, keepdims=True) * joint.sum(-2, keepdims=True)
    return (joint * (safe_log(joint) - safe_log(apart))).sum(-2) / float(np.log(2))


def _check_lag(lag: int, steps: int) -> None:
    if not 1 <= lag < steps:
        raise InputError(f"the lag must be from 1 to {steps - 1}, not {lag}")
