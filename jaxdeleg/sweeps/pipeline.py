"""Chains the stages of a sweep into jobs for the runner, and turns their results into trials."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxdeleg.env import Items, OnlinePolicy
from jaxdeleg.env.protocols import OnlineLearner
from jaxdeleg.policies import Shortlisted
from jaxdeleg.runner.fingerprints import is_built_in
from jaxdeleg.runner.jobs import Call, Job
from jaxdeleg.runner.programs import Stage
from jaxdeleg.sweeps import stages
from jaxdeleg.sweeps.grids import Variant
from jaxdeleg.sweeps.plugins import blamed_on
from jaxdeleg.sweeps.trial import Outcomes, Trial
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.gaps import unrecorded
from jaxdeleg.tables.padding import pad, padded_size
from jaxdeleg.tables.splits import SHARES, Split

SEEDS_ON_CPU = 5
HELD_OUT = ("validation", "test")


class Tables(NamedTuple):
    """A sweep's items on the device. Each ends in padding.

    Attributes:
        recorded: As the table has them.
        live: With every missing row present at an infinite cost; None if no row is missing.
    """

    recorded: Items
    live: Items | None

    @classmethod
    def of(cls, table: AnswerTable) -> Self:
        size, missing = padded_size(len(table.items) + 1), unrecorded(table)
        recorded = Items.of(table, size)
        if missing is None:
            return cls(recorded, None)
        missing = pad(missing, size)
        cost, available = jax.device_get((recorded.cost, recorded.available))
        filled = {"available": available | missing, "cost": np.where(missing, np.inf, cost)}
        return cls(recorded, recorded.replace(**jax.device_put(filled)))


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The axes of a sweep. A job's rows are the points of one variant by the seeds.

    Attributes:
        padded: The splits, filled up with the position of a padding item.
    """

    cost_weights: np.ndarray
    seeds: np.ndarray
    splits: Split
    padded: Split

    @classmethod
    def of(
        cls, table: AnswerTable, cost_weights: Sequence[float], seeds: Sequence[int], splits: Split
    ) -> Self:
        size = padded_size(sum(part.shape[1] for part in splits) + 1)
        padded = (
            pad(part, max(math.ceil(share * size), part.shape[1]), len(table.items), axis=1)
            for share, part in zip(SHARES, splits, strict=True)
        )
        weights = np.array(cost_weights, jax.dtypes.canonicalize_dtype(float))
        return cls(weights, np.array(seeds, np.uint32), splits, Split(*padded))

    def job(self, variant: Variant) -> Job:
        """Returns the job that fits and plays a variant at all its points and seeds."""
        rows, guard = len(variant.points) * len(self.seeds), (variant.name, variant.learner)
        work = partial(self._work, variant)
        return Job(variant.name, rows, work, SEEDS_ON_CPU, partial(blamed_on, *guard))

    def trials(self, result: Trial) -> Iterator[Trial]:
        """Yields a job's result point by point, without the padding."""
        for start in range(0, len(np.asarray(result.cost_scale)), len(self.seeds)):
            rows = slice(start, start + len(self.seeds))
            trial = jax.tree.map(lambda leaf, rows=rows: leaf[rows], result)
            outcomes = self._unpadded({part: trial.outcomes(part) for part in HELD_OUT})
            yield replace(trial, **outcomes, live=trial.live and self._unpadded(trial.live))

    def _work(self, variant: Variant, call: Call, tables: Tables, rows: np.ndarray) -> Trial:
        point, seed = np.divmod(rows, len(self.seeds))
        learner, reusable = variant.learner, _hashes_by_value(variant.learner)

        # A user's own judge or network may count with `len`, so it gets no padding.
        padded = stages.is_staged(learner) and is_built_in(learner)
        parts = self.padded if padded else self.splits
        sizes = (self._size("train"), self._size("validation")) if padded else None
        known = stages.Known(tables.recorded, sizes)
        own = stages.Seed(self.seeds[seed], parts.train[seed], parts.validation[seed])
        shared = None
        if stages.is_staged(learner) and learner.shared_stage is not None:
            stage = Stage(stages.share, learner.shared_stage, reusable)
            shared = call(stage, known, own, key=(padded, *seed) if reusable else None)

        settings = {name: values[point] for name, values in variant.traced.items()}
        fit = Stage(stages.fit, learner, reusable)
        fitted, metrics = call(fit, (known, self.cost_weights), (own, settings, shared))

        online = _learns_online(fitted.policy)
        play = Stage(stages.play, None, reusable)
        if online:
            terms = learner if isinstance(learner, OnlineLearner) else _DEFAULT_TERMS
            play = Stage(stages.play_online, terms, reusable)

        def played(items: Items, part: str) -> Outcomes:
            positions = (self.splits if online else self.padded).part(part)[seed]
            common = items, self.cost_weights, None if online else self._size(part)
            return call(play, common, (own.value, positions, fitted))

        validation, test = (played(tables.recorded, part) for part in HELD_OUT)
        live = None
        if tables.live is not None and not online:
            live = {part: played(tables.live, part) for part in HELD_OUT}
        cost_scale = fitted.params.cost_scale
        return Trial(fitted.policy, metrics, validation, test, cost_scale, live, online)

    def _size(self, part: str) -> Any:
        return np.int32(self.splits.part(part).shape[1])

    def _unpadded(self, by_part: Mapping[str, Outcomes]) -> dict[str, Any]:
        return {part: outcomes.first(self._size(part)) for part, outcomes in by_part.items()}


_DEFAULT_TERMS = OnlineLearner()


def _learns_online(policy: Any) -> bool:
    return isinstance(policy.policy if isinstance(policy, Shortlisted) else policy, OnlinePolicy)


def _hashes_by_value(learner: Any) -> bool:
    """Returns whether a learner can be trusted not to have changed since an earlier sweep."""
    try:
        hash(learner)
    except TypeError:
        return False
    return type(learner).__hash__ is not object.__hash__
