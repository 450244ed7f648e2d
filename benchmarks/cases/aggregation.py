"""From a data frame or a file to answers, against crowd-kit at equal iterations."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import command, csv_file, new_folder, script

ITERATIONS = 20
CROWDS = {"2,500 votes": 500, "250,000 votes": 50_000}
REAL = ("crowd_bluebirds", "crowd_sentiment")
CROWD_KIT = """
import sys, pandas as pd
from crowdkit.aggregation import DawidSkene
frame = pd.read_csv(sys.argv[1], dtype=str).set_axis(["task", "worker", "label"], axis=1)
DawidSkene(n_iter=int(sys.argv[2]), tol=-float("inf")).fit_predict(frame).to_csv(sys.stdout)
"""


def crowd(items):
    """Five votes on each item among four classes, by a tenth as many workers as items."""
    random, workers = np.random.default_rng(0), items // 10
    label, item = random.integers(4, size=items), np.arange(items).repeat(5)
    steps = random.integers(1, workers // 5, (items, 5)).cumsum(1)
    agent = ((steps + random.integers(workers, size=(items, 1))) % workers).ravel()
    knows = random.random(len(item)) < random.uniform(0.1, 0.9, workers)[agent]
    answer = np.where(knows, label[item], random.integers(4, size=len(item)))
    return pd.DataFrame({"item": item, "agent": agent, "answer": answer}).astype(str)


def real_crowd(folder):
    frame = pd.read_csv(folder / "answers.csv.gz", dtype=str, keep_default_na=False)
    return frame[["item", "agent", "answer"]]


def against_crowd_kit(frame, model, least, method, **options):
    """The answers must be the same on a share `least` of the items; ties are broken differently."""

    def peer():
        with warnings.catch_warnings(action="ignore"):
            return model.fit_predict(frame.set_axis(["task", "worker", "label"], axis=1))

    def agree(own, other):
        assert np.mean(own.answer.to_numpy() == other[own.item].to_numpy()) >= least

    return Work(lambda: jd.aggregate(frame, method, **options), peer, agree)


@case("Dawid-Skene", CROWDS | {name: name for name in REAL}, peer="crowd-kit")
def dawid_skene(data, size):
    from crowdkit.aggregation import DawidSkene

    model = DawidSkene(n_iter=ITERATIONS, tol=-np.inf)
    frame = real_crowd(data / size) if size in REAL else crowd(size)
    return against_crowd_kit(frame, model, 0.99, "dawid-skene", iterations=ITERATIONS, smoothing=0)


@case("plurality", CROWDS, peer="crowd-kit")
def plurality(data, items):
    from crowdkit.aggregation import MajorityVote

    return against_crowd_kit(crowd(items), MajorityVote(), 0.85, "plurality")


@case("aggregate, Dawid-Skene", CROWDS, peer="a crowd-kit script", interface="command")
def aggregate(data, items):
    path = csv_file(pa.Table.from_pandas(crowd(items)))
    options = "--method", "dawid-skene", "--iterations", ITERATIONS, "--smoothing", 0

    def ours():
        out = new_folder() / "out.csv"
        command("aggregate", path, *options, "--out", out)()
        return out

    def agree(out, other):
        theirs = {tuple(map(int, line.split(","))) for line in other.splitlines()[1:]}
        own = pd.read_csv(out)
        assert len(theirs & set(zip(own.item, own.answer, strict=True))) >= 0.99 * items

    return Work(ours, script(CROWD_KIT, path, ITERATIONS), agree)
