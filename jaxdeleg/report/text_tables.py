"""Tables and sentences as text, which the terminal and the page both show."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount, percent, points
from jaxdeleg.messages import counted, listed
from jaxdeleg.serve.codec import encode
from jaxdeleg.serve.live import parts_of
from jaxdeleg.sweeps import Savings, SweepResult
from jaxdeleg.sweeps.result_files import load_results, record_of

_RECORDED = ("table", "split", "seeds", "left_out", "notes", "environment")
_SUMMARISED = ("asks", "online", "fallback")


class Grid(NamedTuple):
    """A table whose first column holds names, and the others figures."""

    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, eq=False)
class Overview:
    """What a report tells of a sweep apart from the verdict. A run's folder holds all of it.

    Attributes:
        record: The content of `run.json`.
        summary: `SweepResult.summary()`.
    """

    record: Mapping[str, Any]
    summary: pd.DataFrame

    @classmethod
    def of(cls, result: SweepResult, options: Mapping[str, Any] | None = None) -> Self:
        """Returns a sweep's overview. `options` say how its table was read."""
        return cls(record_of(result) | {"options": options or {}}, result.summary())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Returns the overview of a finished run."""
        summary = load_results(folder, "summary")
        record, summary.attrs = {str(key): value for key, value in summary.attrs.items()}, {}
        lacking = [name for name in _RECORDED if name not in record]
        if lacking := lacking + [name for name in _SUMMARISED if name not in summary]:
            raise InputError(f"{folder}: its run.json or summary.csv lacks {listed(lacking)}")
        return cls(record, summary)

    @property
    def sizes(self) -> str:
        """Says how large the table and the sweep are."""
        table, parts = self.record["table"], self.record["split"]
        return (
            f"{counted(table['items'], 'item')}, {counted(len(table['agents']), 'agent')}; "
            f"{counted(len(self.record['seeds']), 'seed')}, each split "
            + ", ".join(f"{size:,} {part}" for part, size in parts.items())
        )

    def notes(self, savings: Savings) -> list[str]:
        """Returns the fallbacks, the policies left out, and all notes, a sentence each."""
        seeds, fallbacks = len(self.record["seeds"]), []
        for name, rows in self.summary[self.summary.fallback > 0].groupby("policy", sort=False):
            counts = ", ".join(
                f"{round(row.fallback * seeds)} of {seeds} seeds at cost weight {row.cost_weight:g}"
                for row in rows.itertuples()
            )
            fallbacks.append(f"{name} took the fallback to best-single in {counts}.")
        reasons = pd.Series(dict(self.record["left_out"]), dtype=object)
        left_out = [
            f"Left out {', '.join(names.index)}: {reason}."
            for reason, names in reasons.groupby(reasons, sort=False)
        ]
        return [*fallbacks, *left_out, *self.record["notes"], *savings.notes]


def policies(summary: pd.DataFrame) -> list[tuple[float, Grid]]:
    """Returns a table of the policies at each cost weight."""
    timed = "latency" in summary
    headers = ["Policy", "Accuracy", "Cost", "Asks", *["Latency"] * timed, "Utility", "Gain"]

    def cells(row: pd.Series) -> list[str]:
        error = max(row.accuracy_high - row.accuracy, row.accuracy - row.accuracy_low)
        gain = f"{round(row.gain, 3) or 0.0:+.3f} ± {row.gain_high - row.gain:.3f}"
        return [
            row.policy + " (online)" * row.online,
            f"{row.accuracy:.1%} ± {100 * error:.1f}",
            amount(row.cost),
            f"{row.asks:.2f}",
            *([amount(row.latency)] if timed else []),
            f"{row.utility:.3f}",
            "" if row.policy == row.versus else gain,
        ]

    return [
        (weight, Grid(headers, [cells(row) for _, row in rows.iterrows()]))
        for weight, rows in summary.groupby("cost_weight", sort=False)
    ]


def comparison(savings: Savings) -> Grid:
    """Returns the recommendation's figures beside the baseline's."""

    def row(name: str, own: float, baseline: float) -> list[str]:
        return [name, amount(own), amount(baseline)]

    cost = "Cost" if savings.priced else "Calls"
    rows = [
        [savings.measure.title(), f"{savings.accuracy:.1%}", f"{savings.baseline_accuracy:.1%}"],
        row(f"{cost} for 1,000 items", 1000 * savings.cost, 1000 * savings.baseline_cost),
    ]
    if not savings.is_baseline:
        interval = f"{percent(savings.saving_low)} to {percent(savings.saving_high)}"
        rows.append(["Saving", f"{percent(savings.saving)} ({interval})", ""])
    for name, own, baseline in (
        ("Mean latency", savings.latency, savings.baseline_latency),
        ("95th percentile", savings.latency_p95, savings.baseline_latency_p95),
    ):
        if own is not None and baseline is not None:
            rows.append(row(name, own, baseline))
    return Grid([f"On {counted(savings.items, 'item')}", "Recommendation", savings.baseline], rows)


def groups(frame: pd.DataFrame) -> Grid:
    """Returns a row for each of `Savings.groups`."""
    rows = [
        [
            row.group or "(none)",
            f"{row.items:,}",
            f"{row.accuracy:.1%}",
            f"{points(row.difference)} ({points(row.difference_low)} to "
            f"{points(row.difference_high)})",
            percent(1 - row.cost / row.baseline_cost) if row.baseline_cost else "-",
        ]
        for row in frame.itertuples()
    ]
    return Grid(["Group", "Items", "Accuracy", "Points over baseline", "Saving"], rows)


def why_unsaved(savings: Savings) -> str | None:
    """Says why the recommendation cannot be saved, if it is a user's own kind of policy."""
    try:
        for part in parts_of(savings.choice):
            encode(part.policy, {}, "")
    except InputError as error:
        return str(error)
    return None


def saved(savings: Savings) -> str:
    """Says which policy is saved, and what it must be told of an item."""
    choice = savings.choice
    if reason := why_unsaved(savings):
        return f"The recommendation is {choice}. It was not saved ({reason})."
    needs = " and ".join(feature.name for feature in choice.table.inputs)
    return f"The saved policy is {choice}." + f" Give it each item's {needs}." * bool(needs)
