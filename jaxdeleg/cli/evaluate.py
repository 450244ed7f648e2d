"""`jaxdeleg evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxdeleg.cli import goal_options, table_options
from jaxdeleg.cli.summary import paragraph, show_groups
from jaxdeleg.cli.terminal import say, show_table
from jaxdeleg.formatting import amount, percent

FORMAT, VERSION = "jaxdeleg-evaluation", 1
BROKEN = 1
"""The exit status if the margin is clearly broken. Bad input ends with 2."""


@table_options.reads_table(without=("features", "encoder"))
def evaluate(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A saved policy's folder.")],
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE", help="New tables, logs or folders of them.")
    ],
    reference: goal_options.Reference = None,
    baseline: goal_options.Baseline = None,
    margin: goal_options.Margin = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **reading: Any,
) -> None:
    """Score a saved policy on a new table. The exit status is 1 if its margin is clearly broken.

    The baseline, the margin and the reference are those that it was saved with, unless given.
    """
    wanted = goal_options.given(baseline, margin)
    from jaxdeleg import report
    from jaxdeleg.serve import load_policy
    from jaxdeleg.tables.features import ARRAY, GROUP, TEXT

    saved = load_policy(policy)
    rule, names = saved.roster.rule, [feature.name for feature in saved.roster.features]
    if reading["extract"] == "auto" and ":" in rule.extract:
        reading["extract"] = rule.extract
    columns = [name for name in names if name not in (GROUP, TEXT, ARRAY)]
    table = table_options.load_table(tables, features=columns, **reading)
    found = report.evaluate(saved, table, reference=reference, **wanted)
    if as_json:
        figures = {"format": FORMAT, "version": VERSION, **found.figures()}
        print(json.dumps(figures, indent=2), flush=True)
    else:
        for note in found.notes:
            paragraph(f"- {note}", indent="  ")
        interval = f"{percent(found.saving_low)} to {percent(found.saving_high)}"
        measure = "Accuracy" if found.reference is None else "Agreement"
        rows = [
            [measure, f"{found.accuracy:.1%}", f"{found.baseline_accuracy:.1%}"],
            ["Cost for 1,000 items", amount(1000 * found.cost), amount(1000 * found.baseline_cost)],
            ["Saving", f"{percent(found.saving)} ({interval})", ""],
        ]
        if found.latency_p95 is not None and found.baseline_latency_p95 is not None:
            latencies = amount(found.latency_p95), amount(found.baseline_latency_p95)
            rows.append(["95th percentile of latency", *latencies])
        show_table(["", "Policy", found.baseline], rows)
        show_groups(found.groups, "that --json lists")
        say()
        paragraph(found.sentence)
    if found.status == "broken":
        raise typer.Exit(BROKEN)
