"""The options that say what a verdict is to achieve, shared by the commands that give one."""

from typing import Annotated, Any

import typer

from jaxdeleg.cli.values import number


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="The verdict")


Reference = Annotated[
    str | None,
    _option("AGENT", "Take this agent's answers for labels. --margin 0.05 is then 95% agreement."),
]
Baseline = Annotated[
    str | None, _option("AGENT", "The agent to match. A run takes the most accurate by default.")
]
Margin = Annotated[
    str | None, _option("SHARE", "The loss of accuracy to rule out. A run takes 0.01 by default.")
]
Budget = Annotated[
    str | None,
    _option("MEAN_COST", "Recommend the most accurate policy within this mean cost per item."),
]
MaxLatency = Annotated[
    str | None, _option("LIMIT", "Bound the 95th percentile of latency, in the table's unit.")
]


def given(
    baseline: str | None,
    margin: str | None,
    budget: str | None = None,
    max_latency: str | None = None,
) -> dict[str, Any]:
    """Returns the options that were given, as keyword arguments of `SweepResult.savings`."""
    texts = {"margin": margin, "budget": budget, "max_latency": max_latency}
    numbers = {
        name: None if text == "none" else number(f"--{name.replace('_', '-')}", text, float)
        for name, text in texts.items()
        if text is not None
    }
    return numbers if baseline is None else numbers | {"baseline": baseline}
