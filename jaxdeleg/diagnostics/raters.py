"""How many dishonest raters peer ranking withstands, with simulated ratings of real answers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxdeleg.checks import check_choice, check_size
from jaxdeleg.diagnostics.subsample import MAX_CELLS, first_answers, scored_items
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.peers import peer_merit
from jaxdeleg.numerics.tally import expected_credit
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.table import check_table

MAX_RATERS = 250


def rater_robustness(
    table: AnswerTable,
    shares: Sequence[float] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5),
    *,
    bad: str = "reversed",
    skill: float = 0.9,
    median: bool = False,
    seed: int = 0,
) -> pd.Series:
    """Measures the accuracy of peer ranking as more of the simulated raters turn dishonest.

    Args:
        table: The cached answers, with labels or scores.
        shares: The chances to try that an agent is a bad rater on an item.
        bad: Bad raters rate at "random", the "reversed" way, or as a "bloc" that praises only its
            own members.
        skill: How often an honest rater tells a right answer from a wrong one.
        median: Whether merit is the median rating instead of the mean.
        seed: Fixes the subsample and all other random draws.

    Returns:
        The accuracy of the best-rated answer at each share.
    """
    check_choice("bad", bad, "random", "reversed", "bloc")
    if not all(0 <= chance <= 1 for chance in (skill, *shares)):
        raise InputError("skill and the shares of bad raters must be from 0 to 1")
    check_table(table)
    agents = len(table.agents)
    check_size("Rating in pairs", agents, "agents", MAX_RATERS, "Load fewer with agents=.")
    table = first_answers(scored_items(table, 4 * MAX_CELLS // agents**2, seed))
    score, present = table.score[..., 0], table.available[..., 0]
    random = np.random.default_rng(seed)
    sees, coin = random.random((2, len(score), agents, agents))
    honest = np.where(sees < skill, score[:, None], 1 - score[:, None])
    honesty = random.random(score.shape)

    def accuracy(share: float) -> float:
        is_bad = honesty < share
        lies = {"random": coin < 0.5, "reversed": 1 - honest, "bloc": is_bad[:, None]}[bad]
        merit = peer_merit(np.where(is_bad[..., None], lies, honest), 1.0 * present, median=median)
        return float(expected_credit(merit, present, score, 1e-9).mean())

    return pd.Series(map(accuracy, shares), pd.Index(shares, name="share"), name="accuracy")
