"""The arguments that say which table to read and how, shared by the commands that read one."""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxdeleg.errors import InputError

if TYPE_CHECKING:
    from jaxdeleg.tables import AnswerTable


def _option(name: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help, metavar=metavar, rich_help_panel="Reading the table")


Tables = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="TABLE",
        help="Tables, evaluation logs or folders of them. With none, the built-in table.",
        show_default=False,
    ),
]
Agents = Annotated[
    Path | None,
    _option(
        "--agents",
        "A table that selects and prices agents: agent, and cost (per call) or input_price and "
        "output_price (per million tokens).",
        "FILE",
    ),
]
Columns = Annotated[
    list[str] | None,
    _option("--columns", "Which column is which, as in answer=reply,label=gold.", "ROLE=NAME,..."),
]
Cells = Annotated[str, _option("--cells", "What a wide table holds.", "answers|scores")]
Blank = Annotated[str, _option("--blank", "What a blank answer means.", "empty|unasked")]
Filter = Annotated[
    str | None, _option("--filter", "The filter of lm-evaluation-harness to read.", "NAME")
]
Metric = Annotated[
    str | None, _option("--metric", "The metric of a log to score by, if not the first.", "NAME")
]
ScoreRange = Annotated[
    str | None, _option("--score-range", "The scale of the scores, as in 1,10.", "WORST,BEST")
]
Extract = Annotated[
    str,
    _option(
        "--extract",
        "How to find the answer in a reply: auto, none, choice, number, math, json:FIELD or "
        "regex:PATTERN.",
        "RULE",
    ),
]
Verbatim = Annotated[bool, _option("--verbatim", "Match answers only if equal to the letter.")]
IgnoreCosts = Annotated[bool, _option("--ignore-costs", "Let each call cost 1.")]
Features = Annotated[
    str,
    _option(
        "--features",
        "What policies may know of an item before they ask: text, group, or your own columns.",
        "NAME,...",
    ),
]
Encoder = Annotated[
    str | None, _option("--encoder", "A sentence encoder for the text, in ONNX.", "MODEL|DIR")
]
_OPTIONS = {
    "agents": (Agents, None),
    "columns": (Columns, None),
    "cells": (Cells, "answers"),
    "blank": (Blank, "empty"),
    "filter": (Filter, None),
    "metric": (Metric, None),
    "score_range": (ScoreRange, None),
    "extract": (Extract, "auto"),
    "verbatim": (Verbatim, False),
    "ignore_costs": (IgnoreCosts, False),
    "features": (Features, ""),
    "encoder": (Encoder, None),
}
Command = Callable[..., None]


def reads_table(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Shows Typer the options for reading a table in place of a command's `**reading`."""

    def decorate(command: Any) -> Command:
        *own, reading = signature(command).parameters.values()
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for name, (kind, default) in _OPTIONS.items()
            if name not in without
        ]
        command.__signature__ = signature(command).replace(parameters=[*own, *shared])
        del command.__annotations__[reading.name]
        return command

    return decorate


def load_table(
    tables: list[Path] | None, *, columns: list[str] | None = None, **options: Any
) -> "AnswerTable":
    """Loads the table that the arguments name. The other `options` are those of `jaxdeleg.load`."""
    from jaxdeleg.tables import load

    return load(tables or None, columns=chosen_columns(columns), **options)


def chosen_columns(columns: list[str] | None) -> dict[str, str]:
    """Returns the column of each role that `--columns` names."""
    chosen = {}
    for pair in (pair for each in columns or [] for pair in each.split(",") if pair.strip()):
        role, equals, name = pair.partition("=")
        if not equals:
            raise InputError(f"--columns: {pair!r} is not of the form ROLE=NAME")
        chosen[role.strip().lower()] = name.strip()
    return chosen
