"""Measures how often the verdict ships a policy that is truly worse than its margin.

    python -m benchmarks.guarantee [--tables 420] [--first 0] [--policies NAME,...]

Each table is drawn from a known model and goes through `sweep` and `savings`. The recommendation
is then played on 100,000 new items of that model. A line of JSON is printed for each table.
"""

import argparse
import json
import sys
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, evaluate
from jaxdeleg.tables import synthetic

MARGIN, NEW_ITEMS = 0.01, 100_000
KINDS = ("a cheap agent just outside", "agents that get better with price", "near equals")
play = jax.jit(evaluate)


def drawn(seed, items=None, new_items=NEW_ITEMS):
    """Returns a kind of table, a table of that kind, and new items from its model."""
    random, kind = np.random.default_rng([seed, 15]), seed % len(KINDS)
    items = items or round(300 * (5000 / 300) ** random.random())
    best = random.uniform(0.75, 0.97)
    behind, prices, correlation = [
        (
            [0.2, random.uniform(0.0105, 0.014), 0.06, 0],
            [0.05, 0.1, 0.4, 1],
            random.choice([0.9, 0.99, 0.999]),
        ),
        (
            [*-np.sort(-random.uniform(0.02, 0.25, 3)), 0],
            [0.03, 0.1, 0.3, 1],
            random.uniform(0.3, 0.9),
        ),
        ([*random.uniform(0, 0.03, 3), 0], [0.1, 0.2, 0.5, 1], random.uniform(0.8, 0.999)),
    ][kind]
    model = {"correlation": correlation, "confidence": True, "seed": seed}
    table = synthetic(best - np.array(behind), prices, items=items + new_items, **model)
    if random.random() < 0.4:  # The confidences tell nothing.
        table = replace(table, confidence=random.permutation(table.confidence))
    return (
        KINDS[kind],
        table.take(np.arange(items)),
        table.take(np.arange(items, items + new_items)),
    )


def trial(seed, policies, **sizes):
    """Returns what the verdict says of one table, and what is true of its policy."""
    kind, table, new = drawn(seed, **sizes)
    savings = jd.sweep(table, policies, seeds=1).savings(margin=MARGIN)
    baseline, truth = table.position(savings.baseline), np.array([0.0, 1.0])
    if not savings.is_baseline:
        items, terms = Items.of(new), EnvParams(0.0, 1.0, np.float32(new.cost[0, :, 0]))
        truth = np.array([-new.score[:, baseline].mean(dtype=float), 0.0])
        for rung, share in savings.parts:
            episodes = jax.device_get(play(rung.policy, items, terms, jax.random.key(seed)))
            cost = episodes.cost.mean(dtype=float) / new.cost[:, baseline].mean()
            truth += share * np.array([episodes.score.mean(dtype=float), cost])
    return {
        "seed": seed,
        "kind": kind,
        "items": len(table.items),
        "shown": savings.status == "shown",
        "broken": bool(truth[0] < -MARGIN),
        "difference": savings.difference,
        "true difference": truth[0],
        "saving": savings.saving,
        "true saving": 1 - truth[1],
    }


def summary(trials):
    """Returns the counts, and the means over the tables with a shown saving, by kind and in all."""
    frame = pd.DataFrame(trials)
    frame = pd.concat([frame, frame.assign(kind="all")])
    counts = frame.groupby("kind").agg(
        tables=("seed", "size"), shown=("shown", "sum"), broken=("broken", "sum")
    )
    means = frame[frame.shown].groupby("kind")
    return counts.join(means[["difference", "true difference", "saving", "true saving"]].mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=420)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first table")
    parser.add_argument("--policies", help="names with commas; by default the usual ones")
    options, trials = parser.parse_args(), []
    policies = options.policies and options.policies.split(",")
    seeds = range(options.first, options.first + options.tables)
    # Tables of one size share their programs, of which only so many are kept.
    for seed in sorted(seeds, key=lambda seed: len(drawn(seed, new_items=0)[1].items)):
        trials.append(trial(seed, policies))
        print(json.dumps(trials[-1]), flush=True)
    print(summary(trials).to_string(float_format="{:.4f}".format), file=sys.stderr)


if __name__ == "__main__":
    main()
