"""Times `jaxdeleg run` beside another checkout of jaxdeleg, such as the last release.

The two take turns. Each cold run starts with an empty cache, and the second run follows it.
"""

import argparse
import os
import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.harness import COMMAND_PEAKS
from benchmarks.inputs import csv_file, long_columns, new_folder, script
from jaxdeleg.report.throughput import timed

HERE = Path(__file__).parents[1]
RUN = "from jaxdeleg.cli import main; main()"


def runs(checkout, arguments, count):
    """Returns the seconds and the peak memory in GB of so many runs that share a new cache."""
    os.environ.pop("JAXDELEG_CACHE", None)
    os.environ.update(PYTHONPATH=str(checkout.resolve()), XDG_CACHE_HOME=str(new_folder()))
    run = script(RUN, "run", *arguments)
    return [(timed(run)[1], COMMAND_PEAKS[-1] / 1e6) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.against_commit", description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--items", type=int, help="run once, on a CSV file with 30 agents")
    options = parser.parse_args()
    arguments, labels = [], ["cold", "second run"]
    if options.items:
        agents = {"agent": [f"model-{i}" for i in range(30)], "cost": np.geomspace(1, 30, 30)}
        table = csv_file(long_columns(options.items, 30))
        arguments, labels = [table, "--agents", csv_file(pa.table(agents))], ["cold"]

    found = {HERE: [], options.checkout: []}
    for _ in range(options.repeats):
        for checkout, repeats in found.items():
            repeats.append(runs(checkout, arguments, len(labels)))
    for index, label in enumerate(labels):
        (own, own_peak), (other, other_peak) = (
            map(statistics.median, zip(*(repeat[index] for repeat in repeats), strict=True))
            for repeats in found.values()
        )
        print(
            f"{label}: {own:.1f} s and {own_peak:.2f} GB, against {other:.1f} s and "
            f"{other_peak:.2f} GB: {other / own:.1f}x"
        )


main()
