"""Every setting of every simulation, given in the wrong form, is refused before anything runs."""

from dataclasses import fields, replace

import numpy as np
import pytest

import jaxdeleg as jd
from jaxdeleg import games, incentives, learn, oversight

PRISONERS, EVEN = games.dilemma("prisoners"), np.full((2, 2), 0.5)
PROCESS = oversight.Process(np.full((2, 2, 2), 0.5), EVEN)
SIGNALS = np.full((2, 2, 2), 0.25)
SIMULATIONS = [
    incentives.AcquisitionLearner(SIGNALS, np.array([[0, 0.1]]), np.eye(2)),
    incentives.Bidding(np.ones(3)),
    incentives.ContractLearner(EVEN, np.zeros(2), np.ones(2)),
    incentives.DecisionMarket(EVEN[0], EVEN),
    incentives.Economy(),
    incentives.FairLeaders(EVEN),
    incentives.LeaderLearner(EVEN),
    incentives.ProviderContract(),
    incentives.Reputation(PRISONERS),
    incentives.ScoringRuleLearner(SIGNALS, np.zeros(2), np.eye(2)),
    incentives.Society(PRISONERS),
    incentives.TableIncentiveDesign(),
    incentives.TierLearner(),
    learn.ConstrainedLearner(PROCESS.transitions, EVEN, EVEN[None], np.ones(1), EVEN[0]),
    oversight.AdvisedPerson(0),
    oversight.Audits(),
    oversight.OffSwitch(0),
    oversight.QLearningAdviser(PROCESS, EVEN, 0.7),
]


@pytest.mark.parametrize("simulation", SIMULATIONS, ids=lambda each: type(each).__name__)
def test_an_array_for_a_number_and_a_number_for_an_array_are_refused(simulation):
    simulation.check()
    for field in fields(simulation):
        value = getattr(simulation, field.name)
        if isinstance(value, float | np.ndarray):
            wrong = np.full(7, 0.01) if isinstance(value, float) else 0.5
            with pytest.raises(jd.InputError):
                replace(simulation, **{field.name: wrong}).check()


@pytest.mark.parametrize(
    "loop", ["fast", learn.QLearning(environments=0), learn.QLearning(exploration=2.0)]
)
def test_a_loop_is_checked_in_full(loop):
    with pytest.raises(jd.InputError, match="loop"):
        jd.simulate(incentives.FairLeaders(EVEN, "learned", loop=loop))
