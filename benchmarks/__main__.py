"""Times every feature beside its peer, and prints the speed table.

Each row is measured in a process of its own, without a compilation cache.
"""

import argparse
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from benchmarks import cases, page
from benchmarks.cases import sweeps
from benchmarks.harness import CASES, measure


def in_new_process(*arguments):
    # A fork saves the imports. It is safe, as this process never runs JAX.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *arguments).result()


def median_row(repeats, *arguments):
    rows = [in_new_process(*arguments) for _ in range(repeats)]
    return sorted(rows, key=lambda row: row.speed)[(repeats - 1) // 2]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each table")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="rows or areas with such a name")
    parser.add_argument("--repeats", type=int, default=1, help="show the median of so many runs")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--write", action="store_true", help=f"renew the rows of {page.PATH.name}")
    either.add_argument("--seeds", type=int, default=sweeps.SEEDS, help="of the rows against rejax")
    options = parser.parse_args()
    sweeps.SEEDS = options.seeds
    for module in pkgutil.iter_modules(cases.__path__):
        import_module(f"{cases.__name__}.{module.name}")

    failures = 0
    print(page.HEADER)
    for name, case in CASES.items():
        for label in case.sizes:
            title = f"{page.area(case)}: {name}, {label}"
            if not any(text.lower() in title.lower() for text in options.only or [""]):
                continue
            if options.write and not page.shows(case, label):
                continue
            try:
                row = median_row(options.repeats, name, label, options.data)
            except Exception as error:
                failures += 1
                print(f"{title} failed: {error!r}", file=sys.stderr, flush=True)
                continue
            line = page.line(case, label, row)
            print(line, flush=True)
            if options.write:
                page.write(case, label, line)
    return bool(failures)


sys.exit(main())
