import jax
import numpy as np
import pytest

from jaxdeleg.sweeps.programs import compiler_options


@pytest.fixture(scope="module")
def compiled(unoptimised):
    return lambda function: jax.jit(function, compiler_options=compiler_options())


@pytest.fixture(scope="session")
def team():
    """Joint chances for agents with independent signals about a fair yes-or-no label."""

    def team(accuracies, agents=1):
        one = np.array([[[each, 1 - each], [1 - each, each]] for each in accuracies])
        probs = np.full((1, 1, 2), 0.5)
        for _ in range(agents):
            probs = (probs[:, None, :, None] * one[:, None]).reshape(len(probs) * len(one), -1, 2)
        return probs

    return team


@pytest.fixture(scope="session")
def regret_slope():
    """The slope of log regret on log time, over the last nine tenths of the rounds."""

    def slope(record):
        regret = record.curves["regret"].mean(0)
        return np.log10(regret[-1] / regret[len(regret) // 10])

    return slope
