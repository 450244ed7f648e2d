"""The figure of a simulation: a panel for each curve or figure, with its 95% interval."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.report.style import COLOURS, short, styled
from jaxdeleg.sweeps import SimulationResult

COLUMNS = 3


@styled()
def plot(result: SimulationResult, *names: str) -> Figure:
    """Returns a Matplotlib figure of a result of `simulate`.

    A curve is drawn over its rounds. A figure is drawn against the cost weight if there are
    several, and otherwise as a point for each simulation.

    Args:
        names: The curves and figures to show; a name that is both means the curve. By default all
            curves or, if there are none, all figures.
    """
    if not isinstance(result, SimulationResult):
        raise InputError(f"plot takes a result of simulate, not a {type(result).__name__}")
    curves = {name: None for record in result.records.values() for name in record.curves}
    figures = {name: None for record in result.records.values() for name in record.figures}
    names = names or tuple(curves or figures)
    for name in names:
        if name not in curves | figures:
            raise InputError(f"nothing is called {quoted(name)} in {listed(curves | figures)}")
    colours = dict(zip(result.records, cycle(COLOURS), strict=False))
    rows, columns = -(-len(names) // COLUMNS), min(len(names), COLUMNS)
    figure = Figure(figsize=(1 + 3.6 * columns, 0.4 + 3.2 * rows), layout="constrained")
    summary = result.summary()
    by_round = result.curves() if curves.keys() & names else pd.DataFrame()
    legend: dict[str, Line2D] = {}
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(short(name.replace("_", " ").capitalize(), 44), loc="left", size=10.5)
        if name in curves:
            legend |= _lines(axes, by_round[by_round.curve == name], "round", colours)
            continue
        bounds = {name: "mean", f"{name}_low": "low", f"{name}_high": "high"}
        kept = summary.dropna(subset=name).filter(["policy", "cost_weight", *bounds])
        if len(result.cost_weights) > 1:
            legend |= _lines(axes, kept.rename(columns=bounds), "cost_weight", colours)
        else:
            _points(axes, kept.rename(columns=bounds), colours)
    if len(legend) > 1:
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": 2 * columns}
        figure.legend(legend.values(), [short(label, 40) for label in legend], **place)
    return figure


def _lines(
    axes: Axes, frame: pd.DataFrame, along: str, colours: dict[str, str]
) -> dict[str, Line2D]:
    """Draws a line for each simulation, dashed differently for each cost weight."""
    legend = {}
    for name, rows in frame.groupby("policy", sort=False):
        by_weight = along == "round" and "cost_weight" in rows and rows.cost_weight.nunique() > 1
        parts = rows.groupby("cost_weight") if by_weight else [(None, rows.sort_values(along))]
        for (weight, part), dashes in zip(parts, cycle(("-", "--", ":", "-.")), strict=False):
            axes.fill_between(part[along], part.low, part.high, fc=colours[name], alpha=0.15)
            marker = "o" if along == "cost_weight" else ""
            (line,) = axes.plot(part[along], part["mean"], marker + dashes, c=colours[name], ms=4)
            legend[f"{name} at {weight:g}" if by_weight else name] = line
    axes.set_xlabel(along.replace("_", " ").capitalize())
    axes.locator_params(nbins=5)
    return legend


def _points(axes: Axes, frame: pd.DataFrame, colours: dict[str, str]) -> None:
    places, tints = range(len(frame)), [colours[name] for name in frame.policy]
    axes.hlines(places, frame.low, frame.high, tints, lw=1.5)
    axes.scatter(frame["mean"], places, c=tints, zorder=3)
    axes.set_yticks(places, map(short, frame.policy))
    axes.set_ylim(len(frame) - 0.5, -0.5)
    axes.locator_params("x", nbins=5)
