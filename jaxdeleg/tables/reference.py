"""Tables without labels, in which one agent's answers stand in for them."""

from dataclasses import replace

import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.answers.spelling import folded
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable


def find_agent(table: AnswerTable, name: str, role: str) -> int:
    """Returns the place of the agent that a user named, in any letter case that leaves no doubt."""
    wanted = folded(str(name).strip())
    alike = [agent for agent in table.agents if folded(agent) == wanted]
    if name not in table.agents and len(alike) != 1:
        raise InputError(
            f"{table.name}: the {role} {quoted(name)} is not one of the agents "
            f"{listed(table.agents)}"
        )
    return table.agents.index(name if name in table.agents else alike[0])


def with_reference(table: AnswerTable, agent: str) -> AnswerTable:
    """Returns the table in which an answer is right if it matches an agent's first answer.

    The table's own labels and scores are dropped. Items that the agent did not answer are unscored.
    """
    label = table.answer[:, find_agent(table, agent, "reference"), 0]
    scored = label != NO_ANSWER
    if not scored.any():
        raise InputError(
            f"{table.name}: the reference {quoted(agent)} has no answers to agree with"
            + "; the table has only scores" * (not table.has_answers)
        )
    agrees = (table.answer == label[:, None, None]) & scored[:, None, None]
    return replace(table, label=label, scored=scored, score=agrees.astype(np.float32))
