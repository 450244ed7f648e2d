"""Writes everything that `jaxdeleg run` leaves behind."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from jaxdeleg.report import plots, style, text_tables
from jaxdeleg.report.page import render
from jaxdeleg.serve import save_policy
from jaxdeleg.sweeps import Savings, SweepResult
from jaxdeleg.sweeps.result_files import save_results, write_csv


def write(
    result: SweepResult,
    savings: Savings,
    folder: str | PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Writes the CSV files, the policy, the plot and the page, and returns their names.

    A policy that cannot be saved is left out, and the page says why.

    Args:
        folder: A new or empty folder.
        options: How the table was read, for the record in `run.json`.
    """
    unsaved = text_tables.why_unsaved(savings)
    recommended = {"policy": str(savings.choice), "seed": savings.choice.seed, "saved": not unsaved}
    record = {"options": options or {}, "savings": savings.figures(), "recommended": recommended}
    folder = save_results(result, folder, record)
    if savings.groups is not None:
        write_csv(savings.groups, folder / "groups.csv")
    if not unsaved:
        save_policy(savings, folder / "policy")
    summary = result.summary()
    frontier = plots.frontier(result.table, summary, savings)
    (folder / "frontier.png").write_bytes(style.image(frontier, "png"))
    page = render(result, savings, summary, frontier)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    return sorted(each.name + "/" * each.is_dir() for each in folder.iterdir())
