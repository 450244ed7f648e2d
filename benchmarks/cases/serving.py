"""Live decisions of a saved policy, with a callback that only looks the reply up."""

import numpy as np

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import generated, new_folder
from jaxdeleg.serve import replay, save_policy

COST_WEIGHT = 0.02
POLICIES = {name: name for name in ("best-single", "cascade", "dqn")}


@case("1,000 live decisions", POLICIES)
def decide(data, name):
    """The first call also loads the policy, which compiles it."""
    table, folder, loaded = generated(5000, 10, confidence=True), new_folder(), []
    result = jd.sweep(table, [name], cost_weights=[COST_WEIGHT], seeds=1)
    save_policy(result.choice(name, COST_WEIGHT), folder)

    def ours():
        loaded[:] = loaded or [jd.load_policy(folder)]
        spend = [replay(loaded[0], table, item).spend for item in result.splits.test[0]]
        np.testing.assert_allclose(spend, result.trials[name].test.cost[0, 0], rtol=1e-5)

    return Work(ours)
