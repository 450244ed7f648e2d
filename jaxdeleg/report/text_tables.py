"""Tables and sentences as text, which the terminal and the page both show."""

from typing import NamedTuple

import pandas as pd

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount, percent, points
from jaxdeleg.messages import counted
from jaxdeleg.serve.codec import encode
from jaxdeleg.serve.live import parts_of
from jaxdeleg.sweeps import Savings, SweepResult
from jaxdeleg.tables.description import notes as table_notes


class Grid(NamedTuple):
    """A table whose first column holds names, and the others figures."""

    headers: list[str]
    rows: list[list[str]]


def sizes(result: SweepResult) -> str:
    """Says how large the table and the sweep are."""
    table, parts = result.table, (f"{part.shape[1]:,}" for part in result.splits)
    return (
        f"{counted(len(table.items), 'item')}, {counted(len(table.agents), 'agent')}; "
        f"{counted(len(result.seeds), 'seed')}, each split "
        "{} train, {} validation, {} test".format(*parts)
    )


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
    """Returns the recommendation's figures above the baseline's."""
    cost = f"{amount(savings.cost)} ({amount(savings.cost_low)} to {amount(savings.cost_high)})"
    columns = [
        ["On test items", "recommendation", savings.baseline],
        ["Accuracy", f"{savings.accuracy:.1%}", f"{savings.baseline_accuracy:.1%}"],
        ["Cost", cost, amount(savings.baseline_cost)],
    ]
    if savings.budget is not None:
        columns.append(["Budget", amount(savings.budget), ""])
    if savings.latency is not None and savings.baseline_latency is not None:
        columns.append(["Latency", amount(savings.latency), amount(savings.baseline_latency)])
    headers, *rows = map(list, zip(*columns, strict=True))
    return Grid(headers, rows)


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
    """Says which policy is saved, and whether the check supports it."""
    choice = savings.choice
    sentence = f"The saved policy is {choice} (seed {choice.seed})."
    if reason := why_unsaved(savings):
        sentence = f"The recommendation is {choice}. It was not saved ({reason})."
    is_baseline = savings.shares[choice.row, 0] == 1
    if savings.status == "shown" or savings.budget is not None or is_baseline:
        return sentence
    return f"{sentence} Validation chose it, but the test items do not show a saving."


def notes(result: SweepResult, savings: Savings, summary: pd.DataFrame) -> list[str]:
    """Returns the fallbacks, the policies left out, and all notes, a sentence each."""
    seeds, fallbacks = len(result.seeds), []
    for name, rows in summary.dropna(subset="fallback").groupby("policy", sort=False):
        counts = ", ".join(
            f"{round(row.fallback * seeds)} of {seeds} seeds at cost weight {row.cost_weight:g}"
            for row in rows[rows.fallback > 0].itertuples()
        )
        fallbacks.append(f"{name} took the fallback to best-single in {counts or 'no seed'}.")
    reasons = pd.Series(dict(result.left_out), dtype=object)
    left_out = [
        f"Left out {', '.join(names.index)}: {reason}."
        for reason, names in reasons.groupby(reasons, sort=False)
    ]
    return [*fallbacks, *left_out, *result.notes, *savings.notes, *table_notes(result.table)]
