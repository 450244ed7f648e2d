"""Plays a learner's ladder: each fold's policies on that fold, and the final ones on all folds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxdeleg.env import Items
from jaxdeleg.runner.jobs import Call
from jaxdeleg.sweeps.grids import Variant
from jaxdeleg.sweeps.pipeline import Pipeline
from jaxdeleg.sweeps.stages import Fitted
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.tables.padding import pad

MAX_TRACED = 1000
"""The calls of a policy are kept for so many items."""


class Played(NamedTuple):
    """One learner along the ladder. Outcomes are by cost weight and item, fold after fold.

    Attributes:
        policies: Fitted on all items, one for each cost weight.
        final: What those policies did.
        paid_at: The step at which they paid for each cell of the first items; -1 if they did not.
        held_out: What the policies did that were fitted without an item's fold.
    """

    policies: list[Any]
    final: Outcomes
    paid_at: Int[np.ndarray, "weight traced agent sample"]
    held_out: Outcomes


class Plays:
    """The rows of a job. A row plays a few policies on a block of items; equal ones play once.

    Args:
        fits: For each fold and then for all items, the fit at each cost weight.
        folds: The items to play.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        variant: Variant,
        fits: Sequence[Sequence[Fitted]],
        folds: Sequence[np.ndarray],
    ) -> None:
        self.variant, self._pipeline, self._final = variant, pipeline, fits[-1]
        room, width = pipeline.room["test"], len(pipeline.cost_weights)
        blocks = [
            (fold, items[start : start + room])
            for fold, items in enumerate(folds)
            for start in range(0, len(items), room)
        ]
        self._sizes = [len(items) for _, items in blocks]
        packed = [_packed(ladder, width) for ladder in fits]
        self._rows: list[tuple[np.ndarray, Fitted]] = []
        self._places: list[np.ndarray] = []
        for split, items in [*blocks, *((-1, items) for _, items in blocks)]:
            groups, place = packed[split]
            self._places.append(len(self._rows) * width + place)
            self._rows += [
                (pad(items, max(self._sizes), pipeline.filler), group) for group in groups
            ]

    @property
    def rows(self) -> int:
        return len(self._rows)

    def work(self, call: Call, items: Items, rows: np.ndarray) -> tuple[Outcomes, Any]:
        positions, fitted = _stacked([self._rows[row] for row in rows])
        return self._pipeline.play(
            self.variant, call, items, rows.astype(np.uint32), positions, fitted
        )

    def gathered(self, outcomes: Outcomes, paid_at: np.ndarray) -> Played:
        """Turns the rows' results into arrays by cost weight and item."""
        outcomes, paid_at = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (outcomes, paid_at))
        sizes = self._sizes

        def joined(places: Sequence[np.ndarray]) -> Outcomes:
            parts = [
                jax.tree.map(lambda leaf, place=place: leaf[place], outcomes.first(size))
                for place, size in zip(places, sizes, strict=True)
            ]
            by_item = (part.replace(asks_by_agent=None) for part in parts)
            asks = sum(part.asks_by_agent for part in parts) * max(sizes) / sum(sizes)
            return jax.tree.map(lambda *leaves: np.hstack(leaves), *by_item).replace(
                asks_by_agent=asks
            )

        held_out, final = self._places[: len(sizes)], self._places[len(sizes) :]
        traced = [
            paid_at[place, : min(size, MAX_TRACED)]
            for place, size in zip(final, sizes, strict=True)
        ]
        policies = [fit.policy for fit in self._final]
        return Played(
            policies, joined(final), np.hstack(traced)[:, :MAX_TRACED].copy(), joined(held_out)
        )


def _packed(ladder: Sequence[Fitted], width: int) -> tuple[list[Fitted], np.ndarray]:
    """Returns the distinct policies in groups of a `width`, and each fit's place among them."""
    known: dict[bytes, int] = {}
    contents = (b"".join(leaf.tobytes() for leaf in jax.tree.leaves(fit.policy)) for fit in ladder)
    place = np.array([known.setdefault(content, len(known)) for content in contents])
    groups = np.resize(np.unique(place, return_index=True)[1], (-(-len(known) // width), width))
    stacks = (_stacked([ladder[index] for index in group]) for group in groups)
    return [stack._replace(params=ladder[0].params) for stack in stacks], place


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
