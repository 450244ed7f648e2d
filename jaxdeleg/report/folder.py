"""Writes everything that `jaxdeleg run` leaves behind."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from jaxdeleg.report import plots, style, text_tables
from jaxdeleg.report.page import render
from jaxdeleg.serve import save_policy
from jaxdeleg.storage.paths import write_file
from jaxdeleg.sweeps import Savings, SweepResult
from jaxdeleg.sweeps.result_files import save_results, write_csv


def write(
    result: SweepResult,
    savings: Savings,
    folder: str | PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Writes the CSV files, the policy, the plot and the page.

    A policy that cannot be saved is left out, and the page says why.

    Args:
        folder: A new or empty folder.
        options: How the table was read, for the record in `run.json`.

    Returns:
        The names of what was written, those of folders with a closing slash.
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
    write_file(folder / "frontier.png", style.image(frontier, "png"))
    write_file(folder / "report.html", render(result, savings, summary, frontier))
    return sorted(path.name + "/" * path.is_dir() for path in folder.iterdir())
