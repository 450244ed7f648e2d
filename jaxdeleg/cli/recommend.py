"""`jaxdeleg recommend`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxdeleg.cli import goal_options
from jaxdeleg.cli.output import output_folder, publish
from jaxdeleg.cli.summary import paragraph, show_verdict
from jaxdeleg.cli.values import number
from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import as_path


def recommend(
    run: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of a finished run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    baseline: goal_options.Baseline = None,
    margin: goal_options.Margin = None,
    budget: goal_options.Budget = None,
    max_latency: goal_options.MaxLatency = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Export this policy of the run, at --cost-weight."),
    ] = None,
    cost_weight: Annotated[
        str | None, typer.Option(metavar="WEIGHT", help="The cost weight of --policy.")
    ] = None,
) -> None:
    """Give a finished run another margin, budget or baseline, or export one of its policies.

    What is not given stays as it was in the run; `none` lifts a budget or a limit on latency.
    """
    wanted, row = goal_options.given(baseline, margin, budget, max_latency), None
    if (policy is None) != (cost_weight is None):
        raise InputError("--policy and --cost-weight name a row of the run together; give both")
    if policy is not None and cost_weight is not None:
        if budget is not None or max_latency is not None:
            raise InputError("--policy leaves nothing to choose by --budget or --max-latency")
        row = policy.strip(), number("--cost-weight", cost_weight, float)
    from jaxdeleg.report.folder import rewrite
    from jaxdeleg.report.ladder_file import load_ladder
    from jaxdeleg.report.text_tables import Overview
    from jaxdeleg.sweeps.verdict.goal import Goal
    from jaxdeleg.sweeps.verdict.recommendation import recommend as verdict

    run = as_path(run, "the run")
    overview, ladder = Overview.read(run), load_ladder(run)
    kept = ("baseline", "margin", *(("budget", "max_latency") if row is None else ()))
    goal = Goal(**_figures(overview.record, kept, run) | wanted)
    savings = verdict(ladder, goal, row)
    with output_folder(out, resume=False) as folder:
        written = publish(folder, lambda draft: rewrite(run, overview, savings, draft))
    show_verdict(overview.notes(savings), savings)
    paragraph(f"Wrote {folder}: {', '.join(written)}")


def _figures(record: Mapping[str, Any], names: Sequence[str], run: Path) -> dict[str, Any]:
    try:
        return {name: record["savings"][name] for name in names}
    except (KeyError, TypeError):
        raise InputError(f"{run}: its run.json holds no verdict") from None
