"""Runs policies on every table in a data folder, and prints Markdown tables of the results.

    python -m benchmarks.leaderboard DATA [--policies all] [--features] [--seeds 20] [--keep DIR]

DATA holds a folder for each table. One with a `pool10.csv` is cut down to those agents. With
`--keep`, each table's figures are stored as it finishes, and are not computed again.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import pandas as pd

import jaxdeleg as jd
from benchmarks.inputs import real


def load(folder, features):
    table = real(folder.parent, folder.name)
    known = [name for name in ("group", "text") if getattr(table, name) is not None]
    return table.with_features(*known) if features else table


def measure(folder, options):
    start = time.perf_counter()
    table = load(folder, options.features)
    policies = options.policies and options.policies.split(",")
    result = jd.sweep(table, policies, cost_weights=options.cost_weights, seeds=options.seeds)
    summary = result.summary(versus="dqn" if "dqn" in result.trials else None)
    return {
        "rows": summary.assign(table=folder.name).to_dict("records"),
        "seconds": time.perf_counter() - start,
    }


def markdown(frame):
    lines = [[frame.index.name or "", *frame.columns], ["---"] + ["--:"] * frame.shape[1]]
    lines += [
        [name, *cells] for name, cells in zip(frame.index, frame.fillna("").values, strict=True)
    ]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def cell(row):
    mark = "▲" if row.gain_low > 0 else "▼" if row.gain_high < 0 else ""
    return f"{100 * row.utility:.1f}±{100 * (row.utility_high - row.utility):.1f}{mark}"


def show(found):
    rows = pd.DataFrame([row for each in found.values() for row in each["rows"]])
    rows["policy"] += rows.online.map({True: " (online)", False: ""})
    rows["cell"] = rows.apply(cell, axis=1)
    order = rows.sort_values("online", kind="stable").policy.unique()
    for weight, part in rows.groupby("cost_weight"):
        print(f"### Cost weight {weight:g}\n")
        print(markdown(part.pivot(index="policy", columns="table", values="cell").loc[order]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", help="only these folders")
    parser.add_argument("--policies", help="names with commas, or all")
    parser.add_argument("--features", action="store_true", help="use groups and texts")
    parser.add_argument("--cost-weights", type=float, nargs="+", default=[0.02, 0.1, 0.3])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--keep", type=Path)
    options, found = parser.parse_args(), {}
    folders = sorted(each.parent for each in options.data.glob("*/answers.*"))
    for folder in (each for each in folders if not options.tables or each.name in options.tables):
        kept = options.keep and options.keep / f"{folder.name}.json"
        if kept and kept.exists():
            found[folder.name] = json.loads(kept.read_text())
            continue
        found[folder.name] = measure(folder, options)
        print(f"{folder.name}: {found[folder.name]['seconds']:.0f} s", file=sys.stderr)
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(found[folder.name], default=float))
    show(found)


if __name__ == "__main__":
    main()
