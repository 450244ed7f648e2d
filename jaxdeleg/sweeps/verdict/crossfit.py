"""Fits each learner along the ladder of cost weights, on each fold and on all items, and plays it.

Every call has the shapes of one that the sweep made, so the sweep's programs do the work.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdeleg.runner.checkpoint import Ledger
from jaxdeleg.runner.executor import run_jobs
from jaxdeleg.runner.hosts import Hosts
from jaxdeleg.runner.jobs import Call, Job
from jaxdeleg.sweeps.grids import Variant
from jaxdeleg.sweeps.outcomes import SweepOutcomes
from jaxdeleg.sweeps.pipeline import SEEDS_ON_CPU, Fits, Pipeline, items_of
from jaxdeleg.sweeps.plugins import blamed_on
from jaxdeleg.sweeps.stages import Fitted, Seed
from jaxdeleg.sweeps.trial import Outcomes
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.arrays import Items
from jaxdeleg.tables.gaps import unrecorded
from jaxdeleg.tables.padding import pad
from jaxdeleg.tables.splits import folds

LADDER = (0.003, 0.006, 0.012, 0.02, 0.035, 0.06, 0.1, 0.17, 0.3, 0.45, 0.7, 1.2)
FOLDS = 5
MAX_ITEMS = 50_000
"""A larger table is judged on so many of its items. All of them still train."""
MAX_TRACED = 1000


class Tables(NamedTuple):
    """A sweep's items on the device.

    Attributes:
        live: With every missing row present at an infinite cost.
    """

    recorded: Items
    live: Items

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        recorded, missing = items_of(table), unrecorded(table)
        return cls(recorded, recorded if missing is None else recorded.with_missing(missing))


class Played(NamedTuple):
    """One learner along the ladder. Outcomes are on `CrossFit.items`, in that order.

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


class CrossFit(NamedTuple):
    """Every offline learner's plays. An outcome that needs a missing row has an infinite cost."""

    cost_weights: Float[np.ndarray, " weight"]
    items: Int[np.ndarray, " item"]
    fold: Int[np.ndarray, " item"]
    played: dict[str, Played]


def cross_fit(result: SweepOutcomes) -> CrossFit:
    """Fits and plays every offline learner of a sweep."""
    pipeline = Pipeline.of(
        result.table, result.cost_weights, result.seeds, result.splits, result.blind
    )
    dealt, tables = folds(result.table, FOLDS), Tables.of(result.table)
    ends = np.cumsum([len(fold) for fold in dealt])
    judged = [fold for fold in np.split(np.concatenate(dealt)[:MAX_ITEMS], ends) if len(fold)]
    plan = _Plan(pipeline, np.union1d(LADDER, result.cost_weights), dealt, judged)
    learners = {
        name: pair for name, pair in result.chosen.items() if not result.trials[name].online
    }

    def run(works: Sequence[tuple[Variant, int, Any]]) -> list[Any]:
        jobs = [_job(pipeline, *work) for work in works]
        return run_jobs(jobs, tables, Ledger())[0] if jobs else []

    fits = run([work for pair in learners.values() for work in plan.fits(*pair)])
    plays = {
        name: _Plays(plan, variant, fits[2 * index], fits[2 * index + 1])
        for index, (name, (variant, _)) in enumerate(learners.items())
    }
    results = run([(play.variant, play.rows, play.work) for play in plays.values()])
    played = {name: plays[name].sorted(*found) for name, found in zip(plays, results, strict=True)}
    fold = np.repeat(np.arange(len(judged)), [len(fold) for fold in judged])
    return CrossFit(plan.cost_weights, np.concatenate(judged), fold, played)


def _job(pipeline: Pipeline, variant: Variant, rows: int, work: Any) -> Job:
    swept_rows = Hosts.current().share(len(variant.points) * len(pipeline.seeds))
    guard = partial(blamed_on, variant.name, variant.learner)
    return Job(variant.name, rows, work, SEEDS_ON_CPU, guard, sized_for=swept_rows)


@dataclass(frozen=True, eq=False)
class _Plan:
    """Which items each fit gets. A row fits as many cost weights at once as the sweep did.

    Attributes:
        dealt: All scored items, by fold.
        judged: The items of the first folds that are played.
    """

    pipeline: Pipeline
    cost_weights: np.ndarray
    dealt: list[np.ndarray]
    judged: list[np.ndarray]

    @property
    def width(self) -> int:
        return len(self.pipeline.cost_weights)

    def fits(self, variant: Variant, point: int) -> list[tuple[Variant, int, Any]]:
        """Returns the rows and the work of the fits without each fold, and of that on all items."""
        splits, groups = self.pipeline.splits, math.ceil(len(self.cost_weights) / self.width)
        weights = np.resize(self.cost_weights, (groups, self.width))
        weights = weights.astype(self.pipeline.cost_weights.dtype)

        def work(known: Seed, name: str, call: Call, tables: Tables, rows: np.ndarray) -> Fitted:
            group, split = np.divmod(rows, len(known.value))
            own = Seed(*(part[split] for part in known))
            chunk = Fits(own, np.full(len(rows), point), weights[group], (name, *split))
            return self.pipeline.fit(variant, call, tables.recorded, chunk, keep=True)[0]

        everything = np.hstack([splits.train[:1], splits.test[:1]]), splits.validation[:1]
        parts = {
            "folds": self._without_each_fold(),
            "all": Seed(self.pipeline.seeds[:1], *everything),
        }
        return [
            (variant, groups * len(known.value), partial(work, known, name))
            for name, known in parts.items()
        ]

    def _without_each_fold(self) -> Seed:
        """Gives the parts the sweep's sizes, for which an item or two is dropped or repeated."""
        sizes = [part.shape[1] for part in self.pipeline.splits[:2]]
        parts = []
        for index in range(len(self.judged)):
            validation, *train = self.dealt[index + 1 :] + self.dealt[:index]
            parts.append([*map(np.resize, (np.concatenate(train), validation), sizes)])
        train, validation = map(np.stack, zip(*parts, strict=True))
        return Seed(np.arange(len(train), dtype=np.uint32), train, validation)


class _Plays:
    """Plays each distinct policy once on each block of items that it is to be judged on."""

    def __init__(self, plan: _Plan, variant: Variant, held_out: Fitted, final: Fitted) -> None:
        self.plan, self.variant = plan, variant
        count, splits = len(plan.cost_weights), len(plan.judged)
        self.fitted = jax.tree.map(lambda *leaves: np.concatenate(leaves), held_out, final)
        group, column = np.divmod(np.arange(count), plan.width)
        fit_rows = [group * splits + fold for fold in range(splits)]
        fit_rows.append(len(held_out.weights) + group)
        self.policies = [
            [
                jax.tree.map(lambda leaf, at=at: leaf[at], self.fitted.policy)
                for at in zip(rows, column, strict=True)
            ]
            for rows in fit_rows
        ]
        distinct = [_distinct(policies) for policies in self.policies]

        room = plan.pipeline.room["test"]
        self.blocks = [
            (fold, items[start : start + room])
            for fold, items in enumerate(plan.judged)
            for start in range(0, len(items), room)
        ]
        self.size = max(len(items) for _, items in self.blocks)
        self.row_block: list[int] = []
        sources, self.places = [], []
        for is_final in (False, True):
            for block, (fold, _) in enumerate(self.blocks):
                split = -1 if is_final else fold
                firsts, place = distinct[split]
                self.places.append(len(self.row_block) * plan.width + place)
                rungs = np.resize(firsts, (math.ceil(len(firsts) / plan.width), plan.width))
                sources += [(fit_rows[split][row], column[row]) for row in rungs]
                self.row_block += [block] * len(rungs)
        self.source_rows, self.source_columns = map(np.array, zip(*sources, strict=True))
        self.rows = len(sources)

    def work(self, call: Call, tables: Tables, rows: np.ndarray) -> tuple[Outcomes, Any]:
        pipeline, at = self.plan.pipeline, (self.source_rows[rows], self.source_columns[rows])
        policy, weights = jax.tree.map(
            lambda leaf: leaf[at], (self.fitted.policy, self.fitted.weights)
        )
        params = jax.tree.map(lambda leaf: leaf[at[0][:, 0]], self.fitted.params)
        blocks = np.array(self.row_block, np.uint32)[rows]
        positions = np.stack([pad(self.blocks[b][1], self.size, pipeline.filler) for b in blocks])
        return pipeline.play(
            self.variant, call, tables.live, blocks, positions, Fitted(policy, params, weights)
        )

    def sorted(self, outcomes: Outcomes, paid_at: np.ndarray) -> Played:
        """Turns the rows' results into arrays by cost weight and item."""
        outcomes, paid_at = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (outcomes, paid_at)
        )
        sizes = [len(items) for _, items in self.blocks]

        def joined(places: Sequence[np.ndarray]) -> Outcomes:
            parts = [
                jax.tree.map(lambda leaf, place=place: leaf[place], outcomes.first(size))
                for place, size in zip(places, sizes, strict=True)
            ]
            asks = sum(part.asks_by_agent for part in parts) * self.size / sum(sizes)
            return jax.tree.map(lambda *leaves: np.hstack(leaves), *parts).replace(
                asks_by_agent=asks
            )

        held_out, final = self.places[: len(sizes)], self.places[len(sizes) :]
        traced = [paid_at[:, :size][place] for place, size in zip(final, sizes, strict=True)]
        return Played(
            self.policies[-1],
            joined(final),
            np.concatenate(traced, 1)[:, :MAX_TRACED].copy(),
            joined(held_out),
        )


def _distinct(policies: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first of each set of equal policies, and each policy's place among those."""
    known: dict[bytes, int] = {}
    contents = (b"".join(leaf.tobytes() for leaf in jax.tree.leaves(policy)) for policy in policies)
    place = np.array([known.setdefault(content, len(known)) for content in contents])
    return np.unique(place, return_index=True)[1], place
