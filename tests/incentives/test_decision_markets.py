import jax
import numpy as np
import pytest

import jaxdeleg as jd
from jaxdeleg import incentives
from jaxdeleg.games import mechanisms

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_truthful_pay_does_not_depend_on_the_decision_rule(compiled):
    def pay(truth, exploration):
        return mechanisms.expected_market_pay([0.5, 0.5], truth, truth, exploration)

    truths = np.array([[0.8, 0.4]] * 3 + [[0.8, 0.5]])
    found = compiled(jax.vmap(pay))(truths, np.array([0.01, 0.3, 1, 0.3]))
    assert found.tolist() == pytest.approx([0.212880] * 3 + [0.192745], abs=1e-5)


def test_payments_add_up_to_the_last_gain_on_the_prior(compiled):
    reports = np.array([[0.9, 0.3], [0.1, 0.6], [0.5, 0.2]])
    pay = compiled(lambda: mechanisms.market_payments([0.5, 0.5], reports, [0.75, 0.25], 1, 0))()
    assert pay.tolist() == pytest.approx(4 * np.log([0.7 / 0.5, 0.4 / 0.7, 0.8 / 0.4]), abs=1e-5)


def test_only_a_bare_argmax_can_be_manipulated(compiled):
    def audit(prior, truth, exploration):
        rules = "log", "brier"
        return [mechanisms.market_manipulation(prior, truth, exploration, each) for each in rules]

    audit = compiled(audit)
    lie, _ = audit(np.array([0.8, 0.5]), np.array([0.8, 0.2]), 0.0)
    assert (lie.gain.item(), *lie.report.tolist()) == pytest.approx((0.192745, 0.1, 0.2), abs=1e-5)
    for prior, truth in np.random.default_rng(0).uniform(0.05, 0.95, (50, 2, 2)):
        assert [each.gain.item() for each in audit(prior, truth, 0.1)] == [0, 0]


def test_agents_learn_bayes_rule_and_decide_as_well_as_one_learner(regret_slope):
    accuracy = np.array([[0.8, 0.6], [0.6, 0.8], [0.7, 0.7]])
    market = incentives.DecisionMarket([0.5, 0.5], accuracy, rounds=8000)
    result = jd.simulate({"market": market, "central": market.replace(central=True)}, seeds=4)
    for record in map(result.record, result.records):
        assert record.figures["value"] == pytest.approx(record.figures["optimum"], abs=0.01)
        assert regret_slope(record) < 0.8
    weights = result.record("market").learned.mean(0)
    assert np.diagonal(weights, 0, 1, 2) == pytest.approx(
        np.log(accuracy / (1 - accuracy)), abs=0.3
    )


def test_a_market_on_confidences_beats_the_best_agent():
    table = jd.tables.synthetic([0.7, 0.7, 0.7], items=2000, confidence=True)
    summary = jd.simulate(incentives.TableDecisionMarket(rounds=1500), table, seeds=4).summary()
    assert summary.gain_low.item() > 0.1
    with pytest.raises(jd.InputError, match="needs confidences"):
        jd.simulate(incentives.TableDecisionMarket(), jd.tables.synthetic([0.7, 0.7]))
    with pytest.raises(jd.InputError, match="rule must be one of"):
        jd.simulate(incentives.TableDecisionMarket(rule="linear"), table)
