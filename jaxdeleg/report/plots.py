"""A sweep's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdeleg.formatting import amount
from jaxdeleg.report.style import COLOURS, GREY, INK, MARKERS, short, styled, width
from jaxdeleg.sweeps import Savings, SweepResult
from jaxdeleg.tables import AnswerTable

MAX_CURVES = 6
MAX_LABELS = 12


@styled()
def frontier(table: AnswerTable, summary: pd.DataFrame, savings: Savings) -> Figure:
    """Accuracy against cost on test items, with intervals, beside each agent alone."""
    figure = Figure(figsize=(9, 4.8))
    axes = figure.add_axes((0.085, 0.11, 0.7, 0.86))
    legend, title = [], None
    utility = summary.groupby("policy").utility.mean()
    if len(utility) > len(COLOURS):
        title = f"The best {len(COLOURS)} of {len(utility)}"
        summary = summary[summary.policy.isin(utility.nlargest(len(COLOURS)).index)]
    for index, (name, rows) in enumerate(summary.groupby("policy", sort=False)):
        rows, colour = rows.sort_values("cost_weight"), COLOURS[index % len(COLOURS)]
        axes.vlines(rows.cost, rows.accuracy_low, rows.accuracy_high, colour, lw=1, alpha=0.35)
        paid = rows[rows.cost_low > 0]  # An interval down to 0 would cross a whole log axis.
        axes.hlines(paid.accuracy, paid.cost_low, paid.cost_high, colour, lw=1, alpha=0.35)
        style: dict[str, Any] = {"ms": 6.5, "mec": "white", "mew": 0.7, "lw": 1.3 if index else 2}
        marker = MARKERS[index % len(MARKERS)] + "-"
        line = axes.plot(
            rows.cost, rows.accuracy, marker, c=colour, zorder=3 + (not index), **style
        )
        legend.append((line[0], short(name, 18) + "\n(online)" * bool(rows.online.any())))

    base = savings.baseline_cost, savings.baseline_accuracy
    axes.axhline(base[1], color=INK, lw=0.7, ls=(0, (4, 4)), alpha=0.6)
    ring = axes.plot(*base, "o", ms=13, mfc="none", mec=INK, mew=1.3, zorder=5)
    star = axes.plot(savings.cost, savings.accuracy, "*", ms=16, c="#ffd23f", mec=INK, zorder=6)
    legend += [(star[0], "recommendation"), (ring[0], f"baseline:\n{short(savings.baseline, 18)}")]
    if savings.budget is not None:
        legend.append((axes.axvline(savings.budget, color=INK, lw=1, ls=":"), "budget"))

    least = min(summary.accuracy_low.min(), savings.accuracy, base[1])
    most = max(summary.accuracy_high.max(), savings.accuracy, base[1])
    agents = agent_figures(table)
    # Far weaker agents would squeeze the policies into a corner.
    agents = agents[agents.accuracy >= least - max(most - least, 0.02) / 4]
    dots = axes.plot(agents.cost, agents.accuracy, "o", ms=3.5, c=GREY, zorder=2)
    legend.append((dots[0], "an agent alone"))

    costs = np.r_[summary.cost, agents.cost, savings.cost, base[0]]
    _cost_axis(axes, costs, "Mean cost per item" if table.priced else "Mean calls per item")
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%" * bool(value <= 1))
    axes.set_ylabel("Accuracy on test items")
    axes.legend(
        *zip(*legend, strict=True),
        loc="upper left",
        bbox_to_anchor=(1.02, 1),
        labelspacing=0.9,
        title=title,
    )
    others = agents.drop(savings.baseline, errors="ignore").sort_values("accuracy", ascending=False)
    _name_agents(axes, others, summary)
    return figure


def agent_figures(table: AnswerTable) -> pd.DataFrame:
    """Returns each agent's accuracy and mean cost over the scored items it has rows for."""
    samples = table.available[table.scored].sum(-1)

    def mean(values: np.ndarray) -> np.ndarray:
        totals = (values[table.scored].sum(-1) / np.maximum(samples, 1)).sum(0)
        counts = np.count_nonzero(samples, axis=0)
        return totals / np.where(counts, counts, np.nan)

    return pd.DataFrame({"accuracy": mean(table.score), "cost": mean(table.cost)}, table.agents)


def _cost_axis(axes: Axes, costs: np.ndarray, label: str) -> None:
    paid = costs[costs > 0]
    if len(paid) and paid.max() > 8 * paid.min():
        label += " (log scale)"
        steps = (1,) if paid.max() > 300 * paid.min() else (1, 2, 5)
        if len(paid) < len(costs):
            least = 10 ** np.floor(np.log10(paid.min()))
            axes.set_xscale("symlog", linthresh=least, linscale=0.3)
            axes.set_xlim(-least / 4, paid.max() * 1.5)
        else:
            axes.set_xscale("log")
            axes.set_xlim(paid.min() / 1.4, paid.max() * 1.4)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=20))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(lambda value, _: amount(value))
    axes.set_xlabel(label)


def _name_agents(axes: Axes, agents: pd.DataFrame, summary: pd.DataFrame) -> None:
    """Labels the agents in turn, right or left, where that covers no marker and no other label."""
    axes.get_ylim()  # Settles the limits, on which the transform depends.
    to_axes = (axes.transData + axes.transAxes.inverted()).transform
    places = to_axes(agents[["cost", "accuracy"]].to_numpy())
    markers = np.vstack([places, to_axes(summary[["cost", "accuracy"]].to_numpy())])
    taken = [(x - 0.004, x + 0.004, y) for x, y in markers]
    for name, (x, y) in zip(agents.index[:MAX_LABELS], places, strict=False):
        text = short(name)
        length = 0.0105 * width(text)
        for left, align in ((x + 0.015, "left"), (x - 0.015 - length, "right")):
            if 0 < left < 1 - length and not any(
                abs(y - level) < 0.028 and start - length < left < end
                for start, end, level in taken
            ):
                taken.append((left, left + length, y))
                style = {"size": 8, "color": "#5b6675", "va": "center", "ha": align}
                anchor = left + length * (align == "right")
                axes.text(anchor, y, text, style, transform=axes.transAxes)
                break


@styled()
def calibration(bins: pd.DataFrame) -> Figure:
    """How often the recommendation is right, against the probability that it states."""
    figure, axes = _small_figure()
    start = max(np.floor(10 * bins[["stated", "right"]].min().min() - 0.2) / 10, 0)
    axes.plot([start, 1], [start, 1], c=GREY, lw=1, ls=(0, (4, 4)))
    axes.plot(bins.stated, bins.right, c=COLOURS[0], lw=1.2)
    sizes = 15 + 300 * bins.share
    axes.scatter(bins.stated, bins.right, sizes, COLOURS[0], ec="white", zorder=3, clip_on=False)
    axes.set(xlabel="Stated probability", ylabel="Share that is right")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{value:.0%}")
    return figure


@styled()
def learning_curves(result: SweepResult, policy: str) -> Figure:
    """Validation utility during training: the mean over seeds, and the middle 80% of them."""
    figure, axes = _small_figure()
    metrics = result.trials[policy].metrics
    columns = np.argsort(result.cost_weights)[spread_out(len(result.cost_weights), MAX_CURVES)]
    for column, colour in zip(columns, COLOURS, strict=False):
        updates, curves = metrics["updates"][0, column], np.asarray(metrics["curve"][:, column])
        axes.fill_between(updates, *np.quantile(curves, [0.1, 0.9], 0), fc=colour, alpha=0.12)
        label = f"{result.cost_weights[column]:g}"
        axes.plot(updates, curves.mean(0), "o-", c=colour, ms=3, label=label)
    axes.legend(title="Cost weight", ncols=3, loc="lower right", fontsize=8.5, title_fontsize=8.5)
    low, high = axes.get_ylim()
    axes.set(xlabel="Updates", ylabel="Utility on validation items")
    axes.set_ylim(low - 0.25 * (high - low), high)
    axes.locator_params(nbins=6)
    return figure


def spread_out(count: int, most: int) -> np.ndarray:
    """Returns up to `most` evenly spaced positions below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _small_figure() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.5, 3.5))
    return figure, figure.add_axes((0.16, 0.14, 0.81, 0.83))
