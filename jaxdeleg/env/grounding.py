"""Holds every policy's verdict to the replies, in the simulator and on live calls alike."""

import jax
import jax.numpy as jnp

from jaxdeleg.env.types import View
from jaxdeleg.judges import ANY_AGENT, Verdict
from jaxdeleg.numerics.solving import select
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.table import NO_ANSWER


def grounded(verdict: Verdict, view: View, schema: Schema) -> Verdict:
    """Returns the verdict, unless it rests on replies that are missing.

    Without a vote there is no answer. A policy may overrule all the votes, but not if a reply is
    empty, or an agent of a dense table is out of reach: it would take that for evidence. Then the
    class with the most votes stands, and of equal ones the most confident. If no vote is for a
    class, the newest answer does.

    Args:
        verdict: The policy's own.
        view: The view at the end of the episode.
        schema: The table's schema.
    """
    if not schema.has_answers:
        return verdict
    voted = view.answer != NO_ANSWER
    missing = (view.asked & ~voted).any()
    if schema.sparsity == 1:
        missing |= ~(view.legal | view.asked[:, 0]).all()
    unbacked = ~(voted & (view.answer == verdict.answer)).any()

    answer = view.answer.max()
    if schema.num_classes:
        cells = jax.nn.one_hot(view.answer, schema.num_classes, axis=0)
        support = cells.sum((1, 2)) + (cells * view.confidence).max((1, 2)) / 2
        answer = jnp.where(support.max() > 0, support.argmax(), answer)
    # It has at most the chance that the judge left to other answers.
    chance = jnp.minimum((view.answer == answer).sum() / (voted.sum() + 1), 1 - verdict.probability)
    verdict = select(missing & unbacked, Verdict(answer, chance, jnp.array(ANY_AGENT)), verdict)
    return select(voted.any(), verdict, Verdict.none())
