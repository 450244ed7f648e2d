"""What a sweep returns."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal

import jax
import pandas as pd

from jaxdeleg.sweeps import curves
from jaxdeleg.sweeps.outcomes import SweepOutcomes
from jaxdeleg.sweeps.result_files import save_results
from jaxdeleg.sweeps.verdict.goal import Goal
from jaxdeleg.sweeps.verdict.ladder import Ladder
from jaxdeleg.sweeps.verdict.recommendation import recommend
from jaxdeleg.sweeps.verdict.savings import Savings


class SweepResult(SweepOutcomes):
    """Every policy's outcome on every held-out item, with the verdict and measures built on them.

    `results()` and `summary()` give tables, `savings()` the verdict, and `policy()` a fitted
    policy. The fields are described in the base class.
    """

    def save(self, folder: str | PathLike[str]) -> Path:
        """Writes the figures and their record into a new or empty folder, for `load_results`.

        Of several processes, only the first writes.
        """
        return Path(folder) if jax.process_index() else save_results(self, folder)

    def savings(
        self,
        baseline: str | None = None,
        margin: float = 0.01,
        budget: float | None = None,
        *,
        max_latency: float | None = None,
    ) -> Savings:
        """Recommends the cheapest policy that is within a margin of the baseline's accuracy.

        The chance that it is truly worse than the margin is at most 5%. The first call fits the
        `ladder`, and later calls only choose from it.

        Args:
            baseline: The agent to compare with. By default, the sweep's reference, or else the
                most accurate agent.
            margin: The loss of accuracy that must be ruled out; 0.01 is one point.
            budget: A mean cost per item, in the table's units. With it, the most accurate policy
                that fits is recommended, instead of the cheapest that matches the baseline.
            max_latency: A bound on the 95th percentile of an item's latency, in the table's unit.

        Returns:
            The figures, the verdict in words, and the policy, which is fitted on all items.
        """
        goal = Goal(baseline, margin, budget, max_latency)
        return recommend(self.ladder, goal)

    @cached_property
    def ladder(self) -> Ladder:
        """Every offline policy, fitted on all items along a fine ladder of cost weights."""
        return Ladder.of(self)

    def aiq(self, by: Literal["range", "max"] = "range") -> pd.Series:
        """Returns each policy's mean accuracy over all budgets, and the zero router's."""
        return curves.aiq_table(self, by)

    def routing(
        self, policy: str = "router", weak: str | None = None, strong: str | None = None
    ) -> curves.Routing:
        """Returns a router's APGR and CPT; by default between the least and most accurate agent."""
        return curves.routing(self, policy, weak, strong)

    def __repr__(self) -> str:
        return (
            f"SweepResult({self.table.name!r}, policies={list(self.trials)}, "
            f"cost_weights={list(self.cost_weights)}, seeds={len(self.seeds)})"
        )
