import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from quick_jit import once, over_seeds
from small_tables import ABSENT, KEY, items_of

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Parts
from jaxdeleg.games import Status
from jaxdeleg.learn import Observation, Outcome
from jaxdeleg.oversight import (
    TABULAR,
    AdvisedPerson,
    AdvisedTask,
    OptimisticAdviser,
    Process,
    QLearningAdviser,
    advised_choices,
    plan_advice,
)
from jaxdeleg.oversight.draws import draw

OWN, REWARDS = np.array([[0.6, 0.3, 0.1]]), np.array([[0, 1, 0.5]])

# In state 0, action 1 pays nothing but leads on to state 1, where the person does well unadvised.
PROBE = Process(
    transitions=np.array([[[0, 0], [0, 1.0]], [[0, 0], [0, 0]]]),
    rewards=np.array([[0.2, 0], [1, 0]]),
    discount=1.0,
    steps=2,
)
PERSON = PROBE, np.array([[0.8, 0.2], [0.8, 0.2]]), np.array([[0.9, 0.9], [0.85, 0.5]]), 0.2
# State 1: silence gives 0.8, advice 0.65. State 0: advice gives 0.9 * 0.8 + 0.1 * 0.2 - 0.2.
BEST_ADVICE, OPTIMUM = [1, 2], (0.54 + 0.8) / 2


def test_advice_moves_choices_as_in_the_model_and_a_sure_person_keeps_theirs():
    choices = once(advised_choices, np.array([*OWN, [0, 1, 0]]), 0.8)
    assert choices[0, 1] == pytest.approx([0.171429, 0.8, 0.028571], abs=1e-6)
    assert choices[0, 3] == pytest.approx(OWN[0])
    np.testing.assert_allclose(choices[1, :2], [[0.8, 0.2, 0], [0, 1, 0]], atol=1e-6)


def test_advice_pays_up_to_a_known_cost():
    def plan(adherence, cost):
        return plan_advice(np.zeros((1, 3, 1)), REWARDS, OWN, adherence, cost, steps=2)

    found = once(jax.vmap(plan), np.array([0.8, 0.8, 0.8, 1.2]), np.array([0, 0.4642, 0.4644, 0]))
    assert found.option_values[0, 0, [1, 3]] == pytest.approx([0.814286, 0.35], abs=1e-6)
    assert found.advice[:3, 0].tolist() == [1, 1, 3]
    assert found.advice_rate[:3].tolist() == [1, 1, 0]
    assert found.status.tolist() == [Status.SOLVED] * 3 + [Status.FAILED]


def test_the_plan_beats_every_other_policy_and_says_if_it_has_not_settled():
    random = np.random.default_rng(0)
    moves, rewards = random.dirichlet(np.ones(3), (3, 2)), random.random((3, 2))
    own, theta = random.dirichlet(np.ones(2), 3), random.random((3, 2))
    takes_first = np.c_[theta[:, 0], 1 - theta[:, 1], own[:, 0]]

    def value(options):
        first = takes_first[range(3), options]
        acts = np.c_[first, 1 - first]
        paid = (acts * rewards).sum(1) - 0.05 * (np.array(options) < 2)
        return np.linalg.solve(np.eye(3) - 0.8 * np.einsum("sa,sat->st", acts, moves), paid)

    plan = jax.vmap(lambda discount: plan_advice(moves, rewards, own, theta, 0.05, discount))
    found = once(plan, np.array([0.8, 0.999]))
    best = np.max([value(each) for each in np.ndindex(3, 3, 3)], 0)
    assert found.values[0] == pytest.approx(best, rel=1e-5)
    assert value(found.advice[0]) == pytest.approx(best)
    assert found.status.tolist() == [Status.SOLVED, Status.FAILED]


def test_a_draw_among_few_or_many_never_falls_on_an_option_without_a_chance():
    few, luck = jnp.array([0, 0.1, 0, 0.3, 0]), np.array([0, 0.24, 0.26, 1 - 2.0**-24])
    found = once(jax.vmap(lambda each: (draw(few, each), draw(jnp.pad(few, 5), each) - 5)), luck)
    assert np.array(found).tolist() == [[1, 1, 3, 3]] * 2


class Menu:
    """Pays each action's number to the first objective. The last action is illegal."""

    def reset(self, key):
        return 0, Observation(0.0, jnp.array([True, True, True, False]))

    def step(self, state, action, key):
        return *self.reset(key), Outcome(jnp.array([action, 0.0]), True, False)


def test_any_task_can_be_advised_and_the_person_keeps_to_legal_actions():
    task = AdvisedTask(Menu(), lambda _: (jnp.array([0.3, 0.15, 0.05, 0.5]), 0.8), cost=0.25)

    def play(key):
        state, observation = task.reset(key)
        step = jax.vmap(lambda option: task.step(state, option, key)[2].reward)
        return observation.legal, step(jnp.array([1, 4]))

    legal, rewards = over_seeds(play, 4000)
    assert legal[0].tolist() == [True, True, True, False, True]
    assert (rewards[..., 1] == [-0.25, 0]).all()
    taken = (rewards[..., 0] - rewards[..., 1]).astype(int).T
    shares = [np.bincount(each) / 4000 for each in taken]
    np.testing.assert_allclose(shares, [[0.171, 0.8, 0.029], OWN[0]], atol=0.025)


def test_optimism_finds_the_best_advice_and_its_regret_grows_slowly():
    # At this cost, advice in state 1 would pay if it were always followed, but it is not.
    record = over_seeds(OptimisticAdviser(*PERSON[:3], cost=0.12, episodes=8000).run, 8)
    assert (record.learned == BEST_ADVICE).all()
    assert record.figures["value"] == pytest.approx(OPTIMUM + 0.04)
    regret = record.curves["regret"].mean(0)
    assert 0 < np.log(regret[-1] / regret[1999]) / np.log(4) < 0.7


def test_q_learning_finds_the_best_advice():
    record = over_seeds(QLearningAdviser(*PERSON, TABULAR.replace(updates=200)).run, 8)
    assert (record.learned == BEST_ADVICE).all()
    assert record.figures["optimum"] == pytest.approx(OPTIMUM)
    # Half of the episodes have one step with advice, then a second one nine times in ten.
    assert record.figures["advice_rate"] == pytest.approx(0.5 / 1.45)


def test_on_a_table_advice_is_bought_and_given_without_a_look_at_test_labels():
    # The person's samples are right half the time. Agent 1 is always right, and agent 2 never.
    rows = [[[0, 1], [0, 0], [2, 2]], [[0, 0], [0, 0], [2, 2]], [[1, 1], [0, 0], [2, 2]]]
    train = items_of(rows * 20, [0] * 60, [9, 1, 0])
    rows += [[[1, 1], [ABSENT] * 2, [2, 2]], [[1, 1], [-1, -1], [2, 2]]]
    tests = jax.tree.map(
        lambda *each: np.stack(each), *(items_of(rows, [label] * 5, [9, 1, 0]) for label in (0, 1))
    )

    def play(test, cost_weight):
        parts = Parts(train, train, test, EnvParams.of(train, cost_weight))
        return AdvisedPerson(0, adherence=0.6, advice_cost=0.1).run_on(parts, KEY).figures

    found = once(jax.vmap(jax.vmap(play, (0, None)), (None, 0)), tests, np.array([0.9, 2.7]))
    assert found["asks"][0].tolist() == [[1, 1, 1, 0, 1]] * 2
    assert found["advice_rate"][0].tolist() == [[1, 0, 1, 0, 0]] * 2
    assert found["accuracy"][0, 0] == pytest.approx([0.8, 1, 0.6, 0, 0])
    assert found["accuracy"][0, 1] == pytest.approx([0.2, 0, 0.4, 1, 1])
    assert found["utility"][0, 0] == pytest.approx([0.6, 0.9, 0.4, 0, -0.1])
    # Advice gains (0.2 + 0.5) / 3 an item, which is less than a price of 0.3.
    assert not found["asks"][1].any()


def test_the_example_shows_that_expecting_obedience_loses(tmp_path, monkeypatch, unoptimised):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "advise_a_person.py")
    summary = example["main"](seeds=4, cost_weights=[0.01, 0.15]).summary()
    cheap, aware, _, blind = summary.itertuples()
    assert cheap.gain > 0.01
    assert aware.gain > blind.gain + 0.005
    assert aware.cost < blind.cost
    assert (tmp_path / example["PICTURE"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("simulation", "message"),
    [
        (OptimisticAdviser(*PERSON[:2], 0.5), "at least the person's own chance"),
        (OptimisticAdviser(*PERSON, episodes=10**6), "episodes must be"),
        (QLearningAdviser(*PERSON[:2], 1.5), "adherence must be at least 0 and at most 1"),
        (QLearningAdviser(PROBE, OWN, 0.5), "own must have shape"),
        (QLearningAdviser(PROBE.replace(steps=1), *PERSON[1:]), "raise steps"),
        (QLearningAdviser(PROBE.replace(transitions=np.ones((2, 2, 2))), *PERSON[1:]), "a row"),
        (QLearningAdviser(*PERSON, TABULAR.replace(updates=0)), "loop.updates"),
        (QLearningAdviser(PROBE, 0.5, 0.5), "own must be an array"),
        (QLearningAdviser(None, *PERSON[1:]), "must be a Process"),
        (AdvisedPerson("naive-bayes"), "person must be a whole number"),
        (AdvisedPerson(5), "from 0 to 4, not 5"),
        (AdvisedPerson(0, adherence=[0.5, 0.6]), "one number"),
    ],
)
def test_a_bad_setting_is_named(simulation, message):
    with pytest.raises(jd.InputError, match=message):
        jd.simulate(simulation, jd.load() if hasattr(simulation, "run_on") else None, seeds=1)
