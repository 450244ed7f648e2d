"""What a sweep returns."""

from os import PathLike
from pathlib import Path
from typing import Literal

import jax
import pandas as pd

from jaxdeleg.sweeps import curves
from jaxdeleg.sweeps.outcomes import SweepOutcomes
from jaxdeleg.sweeps.result_files import save_results
from jaxdeleg.sweeps.verdict.comparison import savings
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
        self, baseline: str | None = None, margin: float = 0.01, budget: float | None = None
    ) -> Savings:
        """Recommends a policy on each seed's validation items, and checks that on its test items.

        Args:
            baseline: The agent to compare with. By default, the most accurate one on each seed's
                train and validation items.
            margin: The loss of accuracy that the check must rule out; 0.01 is one point.
            budget: A mean cost per item, in the table's units. With it, the most accurate policy
                that fits is recommended, instead of the cheapest that matches the baseline.
        """
        return savings(self, baseline, margin, budget)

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
