"""The report as one HTML file, with its figures inside and no script."""

import base64
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxdeleg.diagnostics import Diagnosis, diagnose
from jaxdeleg.formatting import amount, counted_points, percent, points
from jaxdeleg.report import decision_tree, plots, style, text_tables
from jaxdeleg.sweeps import Savings, SweepResult

MAX_AGENTS = 15
MAX_GROUPS = 60
MAX_COLUMNS = 4
BINS = 10


def render(
    result: SweepResult,
    savings: Savings,
    summary: pd.DataFrame | None = None,
    frontier: Figure | None = None,
) -> str:
    """Returns the page. `summary` and `frontier` are made here unless they are at hand."""
    summary = result.summary() if summary is None else summary
    frontier = frontier or plots.frontier(result.table, summary, savings)
    bins = calibration_bins(savings)
    groups = savings.groups
    pool = diagnose(result.table, min(result.cost_weights))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(amount=amount, percent=percent, points=counted_points, url=_url)
    return templates.get_template("page.html.jinja").render(
        result=result,
        savings=savings,
        sizes=text_tables.sizes(result),
        comparison=text_tables.comparison(savings),
        saved=text_tables.saved(savings),
        frontier=frontier,
        policies=text_tables.policies(summary),
        versus=summary.versus.iloc[0],
        asks=_asks(result, savings),
        pool=pool,
        worth=_worth(pool),
        trees=[]
        if text_tables.why_unsaved(savings)
        else decision_tree.trees(result, savings.choice),
        replayed=min(decision_tree.MAX_ITEMS, result.splits.test.shape[1]),
        calibration=plots.calibration(bins),
        miscalibration=(bins.share * (bins.stated - bins.right).abs()).sum(),
        curves={
            name: plots.learning_curves(result, name)
            for name, trial in result.trials.items()
            if {"curve", "updates"} <= trial.metrics.keys()
        },
        groups=None if groups is None else text_tables.groups(groups[:MAX_GROUPS]),
        more_groups=0 if groups is None else max(len(groups) - MAX_GROUPS, 0),
        notes=text_tables.notes(result, savings, summary),
    )


def calibration_bins(savings: Savings) -> pd.DataFrame:
    """Returns the recommendation's stated and true test accuracy, by tenths of the first."""
    totals = np.zeros((3, BINS))
    for index in np.flatnonzero(savings.shares.any(0)):
        test = savings.candidates[index].test
        weight = np.broadcast_to(savings.shares[:, [index]], test.score.shape)
        probability = np.nan_to_num(test.probability)  # A user's policy may state none.
        place = np.clip(probability * BINS, 0, BINS - 1).astype(int).ravel()
        for total, values in zip(totals, (1, probability, test.score), strict=True):
            total += np.bincount(place, (weight * values).ravel(), BINS)
    # A bin with a handful of items would show only noise.
    count, stated, right = totals[:, totals[0] > 0.002 * totals[0].sum()]
    return pd.DataFrame(
        {"share": count / count.sum(), "stated": stated / count, "right": right / count}
    )


def _asks(result: SweepResult, savings: Savings) -> dict[str, Any]:
    """Returns the calls per item to the busiest agents, by the recommendation and first policy."""
    name, trial = next(iter(result.trials.items()))
    weights = np.array(result.cost_weights)
    columns = np.argsort(weights)[plots.spread_out(len(weights), MAX_COLUMNS)]
    by_weight = trial.test.asks_by_agent.mean(0)[columns].T
    agents = plots.agent_figures(result.table).assign(
        own=savings.test.asks_by_agent.mean(0), busy=by_weight.mean(1), by_weight=by_weight.tolist()
    )
    agents = agents.sort_values(["own", "busy", "accuracy"], ascending=False)
    return {
        "policy": name,
        "weights": weights[columns],
        "agents": list(agents[:MAX_AGENTS].itertuples()),
        "others": len(agents[MAX_AGENTS:]),
        "others_calls": agents.own.iloc[MAX_AGENTS:].sum(),
        "most": max(agents.own.max(), by_weight.max(), 1),
    }


def _worth(pool: Diagnosis) -> text_tables.Grid:
    """Returns a row for the agents that earn their price, and then for those with most credit."""
    earns = pool.agents.verdict == "earns its price"
    rows = [
        [
            row.Index,
            f"{100 * row.credit:.1f}",
            f"{points(row.gain)} ± {100 * (row.gain_high - row.gain):.1f}",
            f"{100 * row.price:.2g}" if row.price < 0.1 else f"{100 * row.price:,.0f}",
            f"{row.closest} ({row.correlation:.2f})" if row.closest else "-",
            row.verdict,
        ]
        for row in pd.concat([pool.agents[earns], pool.agents[~earns]])[:MAX_AGENTS].itertuples()
    ]
    return text_tables.Grid(["Agent", "Credit", "Gain", "Price", "Errs most like", "Verdict"], rows)


def _url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(style.image(figure, "svg")).decode()
