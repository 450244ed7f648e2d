"""Answers as a list of votes: the sparse (coordinate) form of a table."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, Shaped

from jaxdeleg.tables.table import AnswerTable


class Votes(NamedTuple):
    """The item, agent and answer code of each row. The other fields are as in `AnswerTable`."""

    item: Int[np.ndarray, " row"]
    agent: Int[np.ndarray, " row"]
    answer: Int[np.ndarray, " row"]
    label: Int[np.ndarray, " item"]
    items: Shaped[np.ndarray, " item"]
    agents: tuple[str, ...]
    vocabulary: tuple[str, ...]
    num_classes: int
    name: str
    notes: tuple[str, ...]

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        """Returns the rows of a table."""
        item, agent, _ = cells = np.nonzero(table.available)
        shared = {name: value for name, value in vars(table).items() if name in cls._fields}
        return cls(item=item, agent=agent, **shared)._replace(answer=table.answer[cells])
