"""Contracts, scoring rules and markets, each against a plain NumPy loop over seeds."""

import numpy as np

from benchmarks.harness import case, simulation
from jaxdeleg import games, incentives

LOOP = "NumPy loop"


@case("contract learner", {"2,000 rounds": 2_000, "20,000 rounds": 20_000}, peer=LOOP)
def contract_learner(data, rounds):
    success, costs = np.array([0.1, 0.45, 0.7, 0.85]), np.array([0, 0.04, 0.13, 0.3])
    probs, values = np.c_[1 - success, success], np.array([0.0, 1.0])
    bonuses = np.linspace(0.01, 0.9, 16)
    best = float(games.optimal_contract(probs, costs, values).value)

    def one_seed(random):
        chance = success[(bonuses[:, None] * success - costs).argmax(1)]
        counts, totals, regret = np.zeros(16), np.zeros(16), 0.0
        for time in range(1, rounds + 1):
            tried = np.maximum(counts, 1)
            index = totals / tried + 0.5 * np.sqrt(2 * np.log(time) / tried)
            arm = np.where(counts > 0, index, np.inf).argmax()
            counts[arm] += 1
            totals[arm] += (1 - bonuses[arm]) * (random.random() < chance[arm])
            regret += best - (1 - bonuses[arm]) * chance[arm]
        return regret

    contracts = np.c_[np.zeros(16), bonuses]
    model = incentives.ContractLearner(probs, costs, values, contracts, rounds=rounds)
    return simulation(model, one_seed, "regret", tolerance=0.25)
