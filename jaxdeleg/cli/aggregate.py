"""`jaxdeleg aggregate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxdeleg.cli import table_options
from jaxdeleg.cli.terminal import say
from jaxdeleg.cli.values import number
from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import as_path, write_file


@table_options.reads_table(without=("cells", "score_range", "ignore_costs", "features", "encoder"))
def aggregate(
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="A file that does not exist yet.")],
    tables: table_options.Tables = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="One of plurality, dawid-skene, one-coin, weighted-vote, borda, signed-consensus "
            "and peerrank.",
        ),
    ] = "dawid-skene",
    use_labels: Annotated[
        bool, typer.Option("--use-labels", help="Keep the labels there are, and learn from them.")
    ] = False,
    per_agent: Annotated[
        bool, typer.Option("--per-agent", help="Let an agent's samples share one vote.")
    ] = False,
    ties: Annotated[
        str, typer.Option(metavar="lowest|random|abstain", help="Which of equal answers wins.")
    ] = "lowest",
    seed: Annotated[str, typer.Option(metavar="NUMBER", help="For random ties.")] = "0",
    iterations: Annotated[str, typer.Option(metavar="COUNT", help="The steps of EM.")] = "100",
    smoothing: Annotated[
        str | None,
        typer.Option(
            metavar="COUNT",
            help="Added to each count of a confusion matrix, in place of priors from the votes.",
        ),
    ] = None,
    **reading: Any,
) -> None:
    """Combine the agents' answers into one for each item, without labels."""
    out = as_path(out, "--out")
    if out.exists() or out.is_symlink():
        raise InputError(f"{out}: already exists; choose another --out")
    from jaxdeleg import aggregation
    from jaxdeleg.messages import counted
    from jaxdeleg.storage.spreadsheets import without_formulas

    frame = aggregation.aggregate(
        tables or None,
        method,
        use_labels=use_labels,
        per_agent=per_agent,
        ties=ties,
        seed=number("--seed", seed, int),
        iterations=number("--iterations", iterations, int),
        smoothing=None if smoothing is None else number("--smoothing", smoothing, float),
        **reading | {"columns": table_options.chosen_columns(reading["columns"])},
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, without_formulas(frame).to_csv(index=False, float_format="%.6g"))
    say(f"Wrote {out}: {counted(len(frame), 'item')} by {method}, with ties set to {ties}.")
    for note in frame.attrs["notes"]:
        say(f"Note: {note}")
