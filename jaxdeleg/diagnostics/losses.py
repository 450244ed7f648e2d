"""Bias-variance-diversity decompositions of an ensemble's loss."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdeleg.diagnostics.subsample import MAX_CELLS, require_answers, scored_items
from jaxdeleg.numerics.array_api import AnyArray, namespace, shares
from jaxdeleg.numerics.tally import ballots
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.table import check_table


class LossSplit(NamedTuple):
    """The loss of the mean prediction is the members' mean loss less their diversity."""

    members: Float[AnyArray, "*item"]
    diversity: Float[AnyArray, "*item"]
    team: Float[AnyArray, "*item"]


class RunsSplit(NamedTuple):
    """Over repeated runs, `team = squared_bias + variance - diversity`."""

    squared_bias: Float[AnyArray, "*item"]
    variance: Float[AnyArray, "*item"]
    diversity: Float[AnyArray, "*item"]
    team: Float[AnyArray, "*item"]


def squared_loss_split(
    predictions: Float[AnyArray, "*item agent"],
    truth: AnyArray,
    weights: Float[AnyArray, "*#item agent"] | None = None,
) -> LossSplit:
    """Computes the ambiguity decomposition of the squared error (Krogh and Vedelsby).

    Args:
        predictions: Each member's prediction.
        truth: The true value for each item.
        weights: Each member's weight. They are normalised, and equal by default.

    Returns:
        The members' mean loss, their diversity, and the loss of the mean prediction.
    """
    truth = namespace(predictions, truth).asarray(truth)
    team = _mean(predictions, weights)
    return LossSplit(
        members=_mean((predictions - truth[..., None]) ** 2, weights),
        diversity=_mean((predictions - team[..., None]) ** 2, weights),
        team=(team - truth) ** 2,
    )


def log_loss_split(
    label_probability: Float[AnyArray, "*item agent"],
    weights: Float[AnyArray, "*item agent"] | None = None,
    floor: float = 1e-6,
) -> LossSplit:
    """Decomposes the log loss of an ensemble, with Jensen's gap as diversity (Abe et al.).

    Args:
        label_probability: The probability that each member gives to the true label.
        weights: Each member's weight. They are normalised, and equal by default.
        floor: Smaller probabilities are raised to this.

    Returns:
        The members' mean loss, their diversity, and the loss of the mean probability, in nats.
    """
    xp = namespace(label_probability)
    chance = xp.maximum(label_probability, floor)
    members, team = -_mean(xp.log(chance), weights), -xp.log(_mean(chance, weights))
    return LossSplit(members, members - team, team)


def runs_split(
    predictions: Float[AnyArray, "*item agent run"],
    truth: AnyArray,
    weights: Float[AnyArray, " agent"] | None = None,
) -> RunsSplit:
    """Decomposes an ensemble's squared error into bias, variance and diversity (Wood et al.).

    Args:
        predictions: Each member's prediction in each of several runs.
        truth: The true value for each item.
        weights: Each member's weight. They are normalised, and equal by default.

    Returns:
        The members' squared bias and variance, their diversity, and the ensemble's loss.
    """
    truth = namespace(predictions, truth).asarray(truth)
    by_run = squared_loss_split(predictions.swapaxes(-1, -2), truth[..., None], weights)
    return RunsSplit(
        squared_bias=squared_loss_split(predictions.mean(-1), truth, weights).members,
        variance=_mean(predictions.var(-1), weights),
        diversity=by_run.diversity.mean(-1),
        team=by_run.team.mean(-1),
    )


def brier_split(table: AnswerTable) -> LossSplit:
    """Decomposes the mean Brier loss, with the frequencies of an agent's samples as its forecast.

    Args:
        table: Cached answers that are classes, with labels.

    Returns:
        The members' mean loss, their diversity, and the loss of the mean forecast.
    """
    check_table(table)
    require_answers(table, "the Brier loss", classes=True)
    classes = table.num_classes
    table = table.take((table.label >= 0) & (table.label < classes))
    table = scored_items(table, max(10 * MAX_CELLS // (table.answer[0].size * classes), 1))
    counts = ballots(table.answer, classes).sum(-1).swapaxes(1, 2)
    voted = counts.any(1, keepdims=True)
    is_label = 1.0 * (table.label[:, None] == np.arange(classes))
    parts = squared_loss_split(shares(counts, 1), is_label, 1.0 * voted)
    return LossSplit(*(float(part[voted.any((1, 2))].sum(-1).mean()) for part in parts))


def _mean(values: AnyArray, weights: AnyArray | None) -> AnyArray:
    return values.mean(-1) if weights is None else (values * shares(weights)).sum(-1)
