"""`jaxdeleg contract`."""

import json
import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxdeleg.cli import table_options
from jaxdeleg.cli.compile_cache import use_compile_cache
from jaxdeleg.cli.terminal import say, show_table
from jaxdeleg.cli.values import number

if TYPE_CHECKING:
    from jaxdeleg.sweeps import ContractResult, Interval

_MAX_OPTIONS = 8
_FIGURES = {
    "holds": "Still the best choice",
    "cheating_gain": "Best gain from cheating",
    "pay": "Pay",
    "premium": "Above the honest price",
}


@table_options.reads_table()
def contract(
    tables: table_options.Tables = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent you want. By default the most accurate."),
    ] = None,
    value: Annotated[
        str | None,
        typer.Option(
            metavar="AMOUNT",
            help="What a right answer is worth to you, in the units of the costs. The agent is "
            "then the one that leaves you the most.",
        ),
    ] = None,
    margin: Annotated[
        str,
        typer.Option(
            metavar="NUMBER", help="By how many standard errors the agent must beat its rivals."
        ),
    ] = "3",
    seeds: Annotated[str, typer.Option(metavar="COUNT", help="How many splits to try.")] = "20",
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **reading: Any,
) -> None:
    """Find what to pay a provider who could secretly swap in a cheaper agent, or route."""
    worth = None if value is None else number("--value", value, float)
    errors, splits = number("--margin", margin, float), number("--seeds", seeds, int)
    table = table_options.load_table(tables, **reading)
    from jaxdeleg import sweeps

    use_compile_cache()
    result = sweeps.contract(table, agent, value=worth, margin=errors, seeds=splits)
    if as_json:
        print(json.dumps(result.as_dict(), indent=2))
        return
    for sentence in result.sentences():
        say(sentence)
    _show_options(result)
    _show_held_out(result)
    say()
    for note in (*result.notes, "The provider is a model: cached answers do not react to pay."):
        say(f"Note: {note}")


def _show_options(result: "ContractResult") -> None:
    from jaxdeleg.formatting import amount

    ruled = result.payments is not None
    ranked = result.options.sort_values("profit" if ruled else "right", ascending=False)
    named = ranked.index.isin([result.wanted, result.rival])
    shown = ranked[named | ((~named).cumsum() <= _MAX_OPTIONS - named.sum())]
    money = {"cost": "Cost", "profit": "Provider's profit", "pay_to_induce": "Pay to induce"}
    if not ruled:
        del money["profit"]
    rows = []
    for _, row in shown.iterrows():
        amounts = ["-" if math.isnan(row[name]) else amount(row[name]) for name in money]
        rows.append([row.option, f"{row.right:.1%}", f"{row.no_answer:.1%}", *amounts])
    say()
    show_table(["Per item", "Right", "No answer", *money.values()], rows)
    if len(ranked) > len(shown):
        say(f"and {len(ranked) - len(shown):,} more, which --json lists")
    if result.route is not None and result.rival != result.num_agents:
        say(f"The best route is {result.route}.")


def _show_held_out(result: "ContractResult") -> None:
    from jaxdeleg.formatting import amount, percent

    def cell(name: str, found: "Interval") -> str:
        write = percent if name == "holds" else amount
        bounds = "" if math.isnan(found.high) else f" ({write(found.low)} to {write(found.high)})"
        return write(found.mean) + bounds

    both = {f"Margin of {result.margin:g}": result.held_out} if result.margin else {}
    both["No margin"] = result.without_margin
    columns = {title: held for title, held in both.items() if held is not None}
    if not columns:
        return
    counts = [f"{held.splits} of {len(result.seeds)}" for held in columns.values()]
    routed = [str(held.routed) for held in columns.values()]
    rows = [
        [title, *(cell(name, getattr(held, name)) for held in columns.values())]
        for name, title in _FIGURES.items()
    ]
    say()
    rows = [["Splits with a rule", *counts], ["Of those, routed", *routed], *rows]
    show_table(["Held out (95% interval)", *columns], rows)
