"""Partial information decomposition: redundancy and synergy between two agents, in bits."""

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
    """The four parts of the information that two sources give about a target."""

    redundancy: Float[AnyArray, "*pair"]
    unique_first: Float[AnyArray, "*pair"]
    unique_second: Float[AnyArray, "*pair"]
    synergy: Float[AnyArray, "*pair"]


def decompose_information(joint: Float[AnyArray, "*pair first second target"]) -> Information:
    """Computes Williams and Beer's partial information decomposition, with `I_min` as redundancy.

    Args:
        joint: Joint counts or probabilities of two sources and a target.

    Returns:
        The redundant, unique and synergistic information, in bits.
    """
    first, second = _specific_information(joint.sum(-2)), _specific_information(joint.sum(-3))
    both = _specific_information(joint.reshape(*joint.shape[:-3], -1, joint.shape[-1])).sum(-1)
    redundancy = namespace(joint).minimum(first, second).sum(-1)
    unique = first.sum(-1) - redundancy, second.sum(-1) - redundancy
    return Information(redundancy, *unique, both - sum(unique) - redundancy)


def joint_counts(*columns: np.ndarray) -> np.ndarray:
    """Builds a contingency table.

    Args:
        columns: Discrete observations, all of one length.

    Returns:
        The count of each combination of values, with an axis for each column.
    """
    codes = [np.unique(column, return_inverse=True, axis=0)[1].ravel() for column in columns]
    shape = [int(code.max()) + 1 for code in codes]
    check_size("A joint table", int(np.prod(shape)), "counts", MAX_COUNTS, "Use fewer bins.")
    counts = np.zeros(shape)
    np.add.at(counts, tuple(codes), 1)
    return counts


def pair_information(table: AnswerTable, *, shuffle: int | None = None) -> Information:
    """Decomposes what each pair of agents says about the label, on the items that both have.

    Empty answers and answers that are not classes share one extra symbol.

    Args:
        table: The cached answers, with labels or scores.
        shuffle: A seed with which to shuffle the labels first. Counts overstate information on few
            items, and the shuffled result shows by how much.

    Returns:
        The four parts, each as an `[agent, agent]` array.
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
    by_label = (said[label == true].astype(float) for true in range(classes))
    joint = np.stack([rows.T @ rows for rows in by_label], -1)
    by_pair = joint.reshape(agents, -1, agents, classes + 1, classes).swapaxes(1, 2)
    return decompose_information(by_pair)


def lagged_information(
    first: Int[np.ndarray, " time"], second: Int[np.ndarray, " time"], lag: int = 1
) -> Information:
    """Decomposes what two agents' states say about their joint state some steps later.

    Args:
        first: One agent's discrete state at each time.
        second: The other agent's.
        lag: The number of steps to look ahead.

    Returns:
        The redundant, unique and synergistic information, in bits.
    """
    _check_lag(lag, len(first))
    later = np.column_stack([first, second])[lag:]
    return decompose_information(joint_counts(first[:-lag], second[:-lag], later))


def emergence(
    group: Int[np.ndarray, " time"], states: Int[np.ndarray, "time agent"], lag: int = 1
) -> float:
    """Measures whether a group statistic predicts its own future better than the members do.

    Args:
        group: The statistic's discrete value at each time.
        states: Each member's discrete state at each time.
        lag: The number of steps to look ahead.

    Returns:
        The statistic's mutual information with its future, less the sum of the members', in bits. A
        positive value indicates emergence, but a negative one does not rule it out.
    """
    _check_lag(lag, len(group))
    own, *members = (
        _specific_information(joint_counts(source[:-lag], group[lag:])).sum()
        for source in (group, *states.T)
    )
    return float(own - sum(members))


def _specific_information(
    joint: Float[AnyArray, "*pair source target"],
) -> Float[AnyArray, "*pair target"]:
    """Returns each target value's part of the mutual information."""
    joint = ratio(joint, joint.sum((-2, -1), keepdims=True))
    independent = joint.sum(-1, keepdims=True) * joint.sum(-2, keepdims=True)
    return (joint * (safe_log(joint) - safe_log(independent))).sum(-2) / float(np.log(2))


def _check_lag(lag: int, steps: int) -> None:
    if not 1 <= lag < steps:
        raise InputError(f"the lag must be from 1 to {steps - 1}, not {lag}")
