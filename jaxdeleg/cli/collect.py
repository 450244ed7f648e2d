"""`jaxdeleg collect`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxdeleg.cli import live_options, table_options
from jaxdeleg.cli.live_options import positive
from jaxdeleg.cli.terminal import say
from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.storage.paths import as_path

MAX_CALLS = 5_000_000


def collect(
    questions: Annotated[
        Path,
        typer.Argument(
            metavar="QUESTIONS", help="A table with item, text, and perhaps label and group."
        ),
    ],
    agents: live_options.Agents,
    out: Annotated[
        Path, typer.Option(metavar="TABLE", help="A new folder, or one to add what it lacks to.")
    ],
    samples: Annotated[
        str, typer.Option(metavar="N", help="How often to ask each agent each question.")
    ] = "1",
    max_spend: Annotated[
        str | None,
        typer.Option(metavar="AMOUNT", help="The most that the folder may cost, over all runs."),
    ] = None,
    grader: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="The agent that grades answers without a label."),
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="AGENT,...", help="The agents to ask, if not all.")
    ] = None,
    concurrency: Annotated[
        str, typer.Option(metavar="COUNT", help="The most calls in flight at one endpoint.")
    ] = "8",
    timeout: Annotated[
        str, typer.Option(metavar="SECONDS", help="How long to wait for one reply.")
    ] = "600",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the expected bill, and ask nothing.")
    ] = False,
    prices: live_options.PriceList = None,
    columns: table_options.Columns = None,
    extract: table_options.Extract = "auto",
) -> None:
    """Ask each agent each question at its endpoint, and write a table for `run`."""
    count = positive("--samples", samples, int)
    in_flight = positive("--concurrency", concurrency, int, 1000)
    seconds = positive("--timeout", timeout, float)
    limit = None if max_spend is None else positive("--max-spend", max_spend.lstrip("$"), float)
    out = as_path(out, "--out")
    live_options.require_extra("collect")
    from jaxdeleg.cli import collecting
    from jaxdeleg.providers.collection.collected_table import Folder
    from jaxdeleg.providers.collection.collector import Collector
    from jaxdeleg.providers.collection.journal import open_journal, read_journal
    from jaxdeleg.providers.collection.ledger import Ledger
    from jaxdeleg.providers.collection.plan import Job, likely_grades, missing_answers
    from jaxdeleg.providers.collection.questions import read_questions
    from jaxdeleg.providers.hosted import read_hosted
    from jaxdeleg.tables.answers.forms import check_extract

    check_extract(extract)
    items, notes = read_questions(
        as_path(questions, "QUESTIONS"), table_options.chosen_columns(columns)
    )
    hosted = read_hosted(agents, prices)
    names = [*hosted] if only is None else [name.strip() for name in only.split(",")]
    used = dict.fromkeys([*names, *([grader] if grader else [])])
    if unknown := [name for name in used if name not in hosted]:
        raise InputError(f"{agents}: no agent {quoted(unknown[0])}; it has {listed(hosted)}")
    if limit and (unpriced := [name for name in used if hosted[name].tariff is None]):
        raise InputError(f"--max-spend needs prices for {listed(unpriced)}; a cost of 0 is one")
    if (calls := len(items) * len(names) * count) > MAX_CALLS:
        raise InputError(f"that would be {calls:,} calls; the limit is {MAX_CALLS:,}")
    asked = [hosted[name] for name in names]

    grading = hosted[grader] if grader else None
    for note in notes:
        say(f"Note: {note}")

    def planned() -> tuple[Ledger, list[Job]]:
        ledger = Ledger(read_journal(out))
        jobs = missing_answers(ledger, items, asked, count)
        collecting.show_bill(
            ledger, jobs, limit, likely_grades(jobs, items, grading) if grading else []
        )
        return ledger, jobs

    if dry_run:
        planned()
        return
    with open_journal(out) as journal:
        ledger, jobs = planned()
        collector = Collector(
            journal,
            ledger,
            hosted.values(),
            concurrency=in_flight,
            timeout=seconds,
            max_spend=limit,
        )
        folder = Folder(out, ledger, items, hosted, extract)
        raise typer.Exit(collecting.carry_out(collector, folder, jobs, grading))
