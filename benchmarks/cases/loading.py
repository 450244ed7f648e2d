"""From a long CSV file to arrays, against pandas doing the same."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import command, csv_file, generated, long_columns, script

AGENTS = 10
INSPECT = """
import sys, pandas as pd
frame = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
wide = frame.pivot(index="item", columns="agent", values="answer")
right = wide.eq(frame.groupby("item").label.first(), axis=0)
votes = frame.groupby(["item", "answer", "label"]).size().sort_values().reset_index()
leaders = votes.drop_duplicates("item", keep="last")
print(right.mean(), (leaders.answer == leaders.label).mean(), right.any(axis=1).mean())
"""


def shuffled(items):
    return long_columns(items, AGENTS).take(np.random.default_rng(0).permutation(items * AGENTS))


def with_measures(items):
    cost, confidence = np.random.default_rng(0).random((2, items * AGENTS)).round(5)
    columns = long_columns(items, AGENTS).append_column("cost", pa.array(cost))
    return columns.append_column("confidence", pa.array(confidence))


FILES = {
    "20,000 rows": lambda: long_columns(2000, AGENTS),
    "5 million rows": lambda: long_columns(500_000, AGENTS),
    "the same, shuffled": lambda: shuffled(500_000),
    "with cost and confidence": lambda: with_measures(500_000),
    "with 100,000 distinct answers": lambda: long_columns(500_000, AGENTS, 100_000),
}


def with_pandas(path):
    """Parses, numbers the answers, and makes an array of items by agents for each column."""
    frame = pd.read_csv(path, dtype=dict.fromkeys(["answer", "label"], str), keep_default_na=False)
    codes, _ = pd.factorize(pd.concat([frame.answer, frame.label]))
    frame["answer"], frame["label"] = codes.reshape(2, -1)
    wide = frame.pivot(index="item", columns="agent")  # It refuses duplicates, as `load` does.
    return wide["answer"].to_numpy() == wide["label"].to_numpy()


@case("load", FILES, peer="pandas, read_csv and pivot")
def load(data, columns):
    path = csv_file(columns())

    def agree(table, right):
        np.testing.assert_allclose(table.score.mean(dtype=float), right.mean())

    return Work(lambda: jd.load(path), lambda: with_pandas(path), agree)


WORKING = "We take the {} boxes and remove those that are sold to count what is left. " * 6
ENDINGS = {
    "a million replies that mark a number": "The answer is **{}**.",
    "a million that only end with one": "So the shop has {} left after 3 days.",
}


@case("extract", ENDINGS)
def extract(data, ending):
    rows = np.arange(1_000_000)
    item = rows // AGENTS
    replies = [WORKING.format(*[row] * 6) + ending.format(row // AGENTS) for row in rows.tolist()]
    columns = {"item": item, "agent": rows % AGENTS, "answer": replies, "label": item}
    path = csv_file(pa.table(columns))
    return Work(lambda: jd.load(path))


ITEMS = {"2,000 items, 10 agents": 2000, "200,000 items, 10 agents": 200_000}


@case("inspect", ITEMS, peer="a pandas script", interface="command")
def inspect(data, items):
    path = csv_file(long_columns(items, AGENTS))

    def agree(own, other):
        np.testing.assert_allclose(json.loads(own)["any_correct"], float(other.split()[-1]))

    return Work(command("inspect", path, "--json"), script(INSPECT, path), agree)


@case("diagnose", ITEMS)
def diagnose(data, items):
    table = generated(items, AGENTS)
    return Work(lambda: jd.diagnose(table))
