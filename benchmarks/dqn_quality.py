"""Compares the default DQN with the default baselines, on whole tables or on samples of them.

    python -m benchmarks.dqn_quality DATA TABLE [TABLE ...] [--policies dqn,cascade] [--seeds 20]

A TABLE is a folder of DATA, or `built-in`. `NAME:500` is a random sample of 500 of its items.
"""

import argparse
from pathlib import Path

import numpy as np

import jaxdeleg as jd
from benchmarks.inputs import real
from jaxdeleg.diagnostics.subsample import scored_items


def load(data, spec, draw):
    name, _, items = spec.partition(":")
    table = jd.load() if name == "built-in" else real(data, name)
    return scored_items(table, int(items), draw) if items else table


def points(utility):
    return ", ".join(f"{100 * value:.2f}" for value in utility)


def row(spec, result):
    """Returns a Markdown row of test utilities, each at every cost weight."""
    utility = {name: result.utility(name).mean((0, 2)) for name in result.trials}
    own, cascade = utility.pop("dqn"), utility.get("cascade")
    best = np.max(list(utility.values()), axis=0) if utility else None
    fallbacks = result.trials["dqn"].metrics["fallback"].sum(0)
    cells = ["" if values is None else points(values) for values in (own, cascade, best)]
    return f"| {spec} | {' | '.join(cells)} | {', '.join(map(str, fallbacks))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--policies", help="names with commas, dqn among them")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--draw", type=int, default=0, help="the seed of the samples")
    options = parser.parse_args()
    policies = options.policies and options.policies.split(",")
    print("| Table | DQN | Cascade | Best baseline | Fallbacks |\n|---|---|---|---|---|")
    for spec in options.tables:
        result = jd.sweep(load(options.data, spec, options.draw), policies, seeds=options.seeds)
        print(row(spec, result), flush=True)


if __name__ == "__main__":
    main()
