"""Measures the verdict on public tables, checks it on items that it never saw, and runs BARGAIN.

    python -m benchmarks.savings DATA [--tables NAME ...] [--policies NAME,...] [--splits N]

A table with `@AGENT` after its name is run without labels, at 90% and 95% agreement with that
agent. The verdict makes fits of its own, so the sweeps take one seed.
"""

import argparse
from pathlib import Path

import numpy as np

import jaxdeleg as jd
from benchmarks.inputs import real
from jaxdeleg.formatting import percent, points
from jaxdeleg.serve import LivePolicy
from jaxdeleg.tables.splits import folds

TABLES = (
    *("built-in", "llm_mmlu", "llm_triviaqa", "mmlu_pro", "frugalml_ferplus", "frugalml_digit"),
    "llm_mmlu@llama3.1-405b",
)
BARGAIN_SEEDS = 10


def margins(name, reference):
    """Returns the margins to try, each by the name of its row."""
    if not reference:
        return {name: 0.01}
    return {f"{name}, {1 - margin:.0%} agreement": margin for margin in (0.1, 0.05)}


def said_and_did(table, reference, policies, margin, seed=0):
    """Returns the verdict on two thirds of the items, and what its policy does on the rest."""
    *known, new = folds(table, 3, seed)
    part = table.take(np.sort(np.concatenate(known)))
    said = jd.sweep(part, policies, seeds=1, reference=reference).savings(margin=margin)
    policy = LivePolicy.of(said.choice)
    return said, jd.report.evaluate(policy, table.take(new), said.baseline, margin, reference)


def rows(name, table, reference, policies):
    """Yields the verdict on all items, beside what one split said and did."""
    whole = jd.sweep(table, policies, seeds=1, reference=reference)
    for title, margin in margins(name, reference).items():
        full = whole.savings(margin=margin)
        said, did = said_and_did(table, reference, policies, margin)
        yield [
            title,
            f"{percent(full.saving)}, {points(full.difference)}",
            full.parts[0][0].family,
            f"{percent(said.saving)}, {points(said.difference)} "
            f"(at worst {points(said.difference_low)})",
            f"{percent(did.saving)}, {points(did.difference)} ({points(did.difference_low)} to "
            f"{points(did.difference_high)})",
        ]


def mean_rows(name, table, reference, policies, splits):
    """Yields the means of what many splits said and did, and how many were shown to be broken."""
    for title, margin in margins(name, reference).items():
        pairs = [said_and_did(table, reference, policies, margin, seed) for seed in range(splits)]
        means = np.mean([[(each.saving, each.difference) for each in pair] for pair in pairs], 0)
        cells = [f"{percent(saving)}, {points(difference)}" for saving, difference in means]
        yield [title, *cells, str(sum(did.status == "broken" for _, did in pairs))]


def bargain(table, oracle, proxy, target, seed):
    """Returns BARGAIN's saving with and without its calibration calls, and its agreement.

    It asks the proxy about every item, and the oracle about those below a threshold of confidence
    and about a sample above it, by which it sets the threshold. The risk is 5%, as ours is.
    """
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    answer, cost = table.answer[..., 0], table.cost[..., 0]
    confidence = np.nan_to_num(table.confidence[:, proxy, 0])

    class Cheap(Proxy):
        def proxy_func(self, item):
            return answer[item, proxy], confidence[item]

    class Dear(Oracle):
        def oracle_func(self, item, proposed):
            return proposed == answer[item, oracle], answer[item, oracle]

    quiet = {"verbose": False, "max_workers": 1}
    run = BARGAIN_A(Cheap(**quiet), Dear(**quiet), target, delta=0.05, verbose=False, seed=seed)
    given, asked = map(np.array, run.process(range(len(answer)), return_oracle_usage=True))
    order = np.argsort(confidence)[::-1]
    last_by_proxy = np.flatnonzero(~asked[order]).max(initial=-1)
    bills = cost[asked, oracle].sum(), cost[order[last_by_proxy + 1 :], oracle].sum()
    savings = 1 - (cost[:, proxy].sum() + np.array(bills)) / cost[:, oracle].sum()
    return *savings, np.mean(given == answer[:, oracle])


def bargain_rows(table, reference):
    """Yields BARGAIN's means over seeds at each target, with its best proxy in hindsight."""
    oracle = table.position(reference)
    for target in (0.9, 0.95):
        means = {
            name: np.mean(
                [bargain(table, oracle, proxy, target, s) for s in range(BARGAIN_SEEDS)], 0
            )
            for proxy, name in enumerate(table.agents)
            if proxy != oracle
        }
        best = max(means, key=lambda name: means[name][0])
        yield [f"{target:.0%}", best, *map(percent, means[best])]


def show(headers, lines):
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for line in lines:
        print(f"| {' | '.join(line)} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--policies", help="names with commas; by default the usual ones")
    parser.add_argument("--splits", type=int, help="show means over so many random thirds")
    options, tables = parser.parse_args(), []
    policies = options.policies and options.policies.split(",")
    for name, _, reference in (name.partition("@") for name in options.tables):
        table = jd.load() if name == "built-in" else real(options.data, name)
        tables.append((name, table, reference or None))
    if options.splits:
        lines = (row for table in tables for row in mean_rows(*table, policies, options.splits))
        show(["Table", "Said on two thirds", "Did on the other third", "Broken"], lines)
        return
    show(
        ["Table", "On all items", "Learner", "Said on two thirds", "Did on the other third"],
        (row for table in tables for row in rows(*table, policies)),
    )
    for _, table, reference in tables:
        if reference:
            headers = ["Target", "Proxy", "Saving", "Without calibration calls", "Agreement"]
            show(headers, bargain_rows(table, reference))


if __name__ == "__main__":
    main()
