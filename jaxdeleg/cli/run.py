"""`jaxdeleg run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxdeleg.cli import goal_options, table_options
from jaxdeleg.cli.compile_cache import use_compile_cache
from jaxdeleg.cli.output import DEFAULT_OUT, UNFINISHED, output_folder, publish
from jaxdeleg.cli.summary import paragraph, show_summary
from jaxdeleg.cli.terminal import console, plain
from jaxdeleg.cli.values import grid_values, number
from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import writing

if TYPE_CHECKING:
    from jaxdeleg.runner.executor import Progress
    from jaxdeleg.runner.hosts import Hosts
    from jaxdeleg.tables import AnswerTable


@table_options.reads_table()
def run(
    tables: table_options.Tables = None,
    policies: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,...",
            help="Names that `jaxdeleg policies` lists, or all, or MODULE:NAME for your own "
            "policy, learner, judge or Flax module. By default, the usual ones that apply.",
        ),
    ] = None,
    cost_weights: Annotated[
        str,
        typer.Option(
            metavar="WEIGHT,...", help="What one call to the dearest agent is worth in accuracy."
        ),
    ] = "0.02,0.1,0.3",
    seeds: Annotated[
        str, typer.Option(metavar="COUNT", help="How many splits to fit and test on.")
    ] = "20",
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POLICY.SETTING=VALUE,...",
            help="Values to choose from on validation items, as in "
            "dqn.loop.learning_rate=0.001,0.003. Repeat it for more settings.",
        ),
    ] = None,
    reference: goal_options.Reference = None,
    baseline: goal_options.Baseline = None,
    margin: goal_options.Margin = None,
    budget: goal_options.Budget = None,
    max_latency: goal_options.MaxLatency = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help=f"A new or empty folder. By default, a new {DEFAULT_OUT}."
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the unfinished run in --out, if any.")
    ] = False,
    distributed: Annotated[
        bool,
        typer.Option("--distributed", help="Share the work among the tasks of a Slurm or MPI job."),
    ] = False,
    **reading: Any,
) -> None:
    """Learn whom to ask and when to stop, and compare it with strong baselines."""
    weights = [
        number("--cost-weights", text, float) for text in cost_weights.split(",") if text.strip()
    ]
    names = None if policies is None else [name for name in policies.split(",") if name.strip()]
    splits = number("--seeds", seeds, int)
    values = grid_values(grid or [])
    wanted = goal_options.given(baseline, margin, budget, max_latency)
    if any(":" in name for name in names or ()):
        sys.path.insert(0, str(Path.cwd()))
    with _ending_on_ctrl_c() as unfinished, ExitStack() as stack:

        def claim() -> Path:
            return stack.enter_context(output_folder(out, resume))

        def load() -> "AnswerTable":
            return table_options.load_table(tables, **reading)

        hosts = _join() if distributed else None
        folder, table = (hosts.on_first(claim), hosts.on_all(load)) if hosts else (claim(), load())
        # The other processes write nothing, but must know that the first one does.
        checkpoint = (folder or Path()) / UNFINISHED
        unfinished += [checkpoint] if folder else []
        from jaxdeleg.sweeps import sweep
        from jaxdeleg.sweeps.verdict.goal import Goal

        Goal(**wanted).check(table)
        use_compile_cache()
        with _progress_bars() as progress, writing(checkpoint):
            result = sweep(
                table,
                names,
                cost_weights=weights,
                seeds=splits,
                grid=values,
                reference=reference,
                checkpoint=checkpoint,
                progress=progress,
            )
        if folder is None:
            return
        from jaxdeleg.report.folder import write_run
        from jaxdeleg.report.text_tables import Overview

        savings = result.savings(**wanted)
        overview = Overview.of(result, {"tables": tables, **reading})
        written = publish(folder, lambda draft: write_run(result, overview, savings, draft))
    show_summary(overview, savings)
    paragraph(f"Wrote {folder}: {', '.join(written)}")


def _join() -> "Hosts":
    """Joins the other tasks of this job."""
    import jax

    from jaxdeleg.runner.hosts import Hosts

    use_compile_cache()
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise InputError(f"--distributed: start this with srun or mpirun ({error})") from None
    return Hosts.current()


@contextmanager
def _ending_on_ctrl_c() -> Iterator[list[Path]]:
    """Yields a list for the checkpoint's path, to say how to go on from it."""
    checkpoints: list[Path] = []
    try:
        yield checkpoints
    except KeyboardInterrupt:
        hints = [
            f"; go on with --resume --out {path.parent}" for path in checkpoints if path.exists()
        ]
        print(plain(f"jaxdeleg: interrupted{''.join(hints)}"), file=sys.stderr, flush=True)
        os._exit(130)  # An ordinary exit would wait for each compile and chunk in progress.


@contextmanager
def _progress_bars() -> Iterator["Progress"]:
    """Shows a bar for each policy in a terminal, and prints nothing into a pipe."""
    from rich import progress

    errors = console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed}/{task.total} seeds"),
        progress.TimeElapsedColumn(),
        console=errors,
        transient=True,
        refresh_per_second=2,
        disable=not errors.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}

    def report(name: str, done: int, total: int) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=total)
        bars.update(tasks[name], completed=done)

    with bars:
        yield report
