"""`jaxdeleg bench`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxdeleg.cli import table_options
from jaxdeleg.cli.summary import paragraph
from jaxdeleg.cli.terminal import say, show_table
from jaxdeleg.cli.values import number

if TYPE_CHECKING:
    from jaxdeleg.report.throughput import Throughput

_HEADERS = ("Policy", "Compile, s", "Sweep, s", "Fits/s", "Items/s", "Steps/s", "Live, ms")


@table_options.reads_table()
def bench(
    tables: table_options.Tables = None,
    policies: Annotated[
        str, typer.Option(metavar="NAME,...", help="Names that `jaxdeleg policies` lists, or all.")
    ] = "dqn,best-single",
    seeds: Annotated[str, typer.Option(metavar="COUNT", help="The seeds of each sweep.")] = "20",
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **reading: Any,
) -> None:
    """Measure how fast this machine's CPU or GPU sweeps, plays and serves your table."""
    count, names = number("--seeds", seeds, int), [x for x in policies.split(",") if x.strip()]
    from jaxdeleg.report.throughput import throughput, timed
    from jaxdeleg.runner.fingerprints import environment

    table, loading = timed(table_options.load_table, tables, **reading)
    rows, machine = list(throughput(table, names, count)), environment()
    items, agents, _ = table.answer.shape
    if as_json:
        sizes = {"table": table.name, "items": items, "agents": agents, "seeds": count}
        figures = {"load_seconds": loading, "policies": rows, "environment": machine}
        print(json.dumps(sizes | figures, indent=2), flush=True)
        return
    say(f"{table.name}: {items:,} items, {agents:,} agents, loaded in {loading:.2f} s")
    say(f"On {machine['device']}, with JAX {machine['jax']}")
    say()
    show_table(_HEADERS, map(_cells, rows))
    say()
    paragraph(
        f"Compile: with tracing, summed over threads. Sweep: {count} seeds at 3 cost weights, "
        "after compiling. A fit is one seed at one weight. Items and environment steps: played by "
        "the fitted policy, in batches. Live: one whole decision, if agents replied at once."
    )


def _cells(row: "Throughput") -> list[str]:
    live = row["live_milliseconds"]
    return [
        row["policy"],
        f"{row['compile_seconds']:.1f}",
        f"{row['sweep_seconds']:.2f}",
        f"{row['fits_per_second']:,.1f}",
        f"{row['items_per_second']:,.0f}",
        f"{row['steps_per_second']:,.0f}",
        "-" if live is None else f"{live:.2f}",
    ]
