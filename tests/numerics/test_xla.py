import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxdeleg.numerics.xla import options_for, stored

RESULTS = """
import json, jax, numpy as np, jaxdeleg as jd
from jaxdeleg.numerics import xla

dqn = jd.learn.DQN.textbook(loop=jd.learn.QLearning(updates=10))
result = jd.sweep(jd.load(), {"dqn": dqn, "cascade": "cascade"}, seeds=2, cost_weights=[0.1])
games = np.random.default_rng(0).integers(-9, 9, (20, 2, 3, 3)).astype(np.float32)
solve = jax.jit(jax.vmap(lambda game: jd.games.nash(*game))).trace(games)
found = jax.tree.leaves(solve.lower().compile(xla.options_for(solve))(games))
print(json.dumps({
    "tuning": ["optimization_barrier" in str(solve.jaxpr), xla.unrolled(2)],
    "options": xla.compiler_options(),
    "utility": result.results().utility.tolist(),
    "equilibria": np.concatenate([np.ravel(leaf) for leaf in found], dtype=float).tolist(),
}))
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the settings are for a CPU")
def test_a_value_stays_stored_even_in_a_tiny_loop():
    def double_up(start):
        return jax.lax.while_loop(lambda x: x < 100, lambda x: stored(2 * x) + 1, start)

    traced = jax.jit(double_up).trace(1.0)
    program = traced.lower().compile(options_for(traced))
    assert program(1.0) == 127
    assert "opt-barrier" in program.as_text()


def test_results_are_the_same_without_tuning():
    def results(switch):
        variables = os.environ | {"JAXDELEG_XLA_TUNING": switch}
        return json.loads(subprocess.check_output([sys.executable, "-c", RESULTS], env=variables))

    tuned, plain = results("on"), results("off")
    assert tuned["tuning"] == [True, True]
    assert (plain["tuning"], plain["options"]) == ([False, False], {})
    np.testing.assert_allclose(plain["equilibria"], tuned["equilibria"], atol=1e-5)
    np.testing.assert_allclose(plain["utility"], tuned["utility"], atol=1e-5)
