"""Whole sweeps, from a loaded table or a file to test utilities, against rejax."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pyarrow as pa

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import command, csv_file, generated, long_columns, new_folder, real
from jaxdeleg import report
from jaxdeleg.learn import DQN
from jaxdeleg.sweeps.driver import COST_WEIGHTS

SEEDS = 20
TABLES = {
    "1,000 items, 4 agents": lambda data: generated(1000, 4),
    "mmlu_pro, 10 agents": lambda data: real(data, "mmlu_pro"),
}
ITEMS = {"1,000 items, 10 agents": 1000, "30,000 items, 10 agents": 30_000}


def against_rejax(table, learner, cold=True):
    """rejax trains as textbook DQN does, at three cost weights. Ours must learn as well."""
    from benchmarks import rejax_peer

    def ours():
        result = jd.sweep(table, {"dqn": learner}, cost_weights=COST_WEIGHTS, seeds=SEEDS)
        return result.utility("dqn").mean()

    @cache
    def program():
        updates = DQN.textbook().loop.updates
        function, arguments = rejax_peer.program(table, COST_WEIGHTS, SEEDS, updates)
        return jax.jit(function), arguments

    def peer():
        function, arguments = program()
        return function(*arguments).mean()

    def agree(own, other):
        assert own > other - 0.01, (own, other)

    return Work(ours, peer, agree, cold=cold)


@case("DQN, textbook", TABLES, peer="rejax")
def textbook(data, table):
    return against_rejax(table(data), DQN.textbook())


@case("DQN, textbook, compiled", TABLES, peer="rejax")
def compiled(data, table):
    return against_rejax(table(data), DQN.textbook(), cold=False)


@case("DQN, textbook with one network for all weights", TABLES, peer="rejax")
def one_network(data, table):
    return against_rejax(table(data), replace(DQN.textbook(), one_network=True))


@case("DQN, default recipe", TABLES, peer="rejax, textbook")
def recipe(data, table):
    return against_rejax(table(data), DQN())


@case("the five default baselines", ITEMS)
def baselines(data, items):
    table = generated(items, 10, confidence=True)
    names = ["planner", "cascade", "best-subset", "ask-all", "best-single"]
    return Work(lambda: jd.sweep(table, names))


FAMILIES = {
    "votes": ["plurality", "dawid-skene", "borda", "peerrank"],
    "stop loops": ["window-cascade", "conformal-triage", "cascade-routing", "knapsack"],
    "routers": ["router", "dynamic-ensemble", "agent-router", "opera"],
    "online selectors": ["orch", "dual-averaging", "free-agents", "mirror-descent"],
}


@case("four policies, 3,000 items", FAMILIES)
def families(data, names):
    table = generated(3000, 6, confidence=True)
    table = table.with_features(np.random.default_rng(0).normal(size=(3000, 16)))
    return Work(lambda: jd.sweep(table, names))


@case("savings and the report", ITEMS)
def savings_and_report(data, items):
    result = jd.sweep(generated(items, 10, confidence=True), ["cascade", "best-single"])
    return Work(lambda: report.write(result, result.savings(), new_folder()))


@case("run", {"the built-in table": None}, interface="command")
def bare_run(data, _):
    return Work(command("run"))


LARGE = {"100,000 items, 30 agents": 100_000, "a million items, 30 agents": 1_000_000}


@case("run, from a CSV file", LARGE, interface="command")
def large_run(data, items):
    prices = {"agent": [f"model-{each}" for each in range(30)], "cost": np.geomspace(1, 30, 30)}
    table, agents = csv_file(long_columns(items, 30)), csv_file(pa.table(prices))
    return Work(command("run", table, "--agents", agents))


@case("--help", {"no table": None}, interface="command")
def show_help(data, _):
    return Work(command("--help"))
