import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from own_policies import TABLE, Ask, Noisy
from small_tables import KEY

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items, Memoryless, Verdict
from jaxdeleg.judges import Belief, SoloJudge, VoteJudge
from jaxdeleg.learn import DQN, QLearning
from jaxdeleg.policies import BestSingle, Cascade
from jaxdeleg.sweeps.plugins import as_learner, gather_learners
from jaxdeleg.tables.arrays import Schema


def sweep(policies):
    return jd.sweep(TABLE, policies, cost_weights=[0.1], seeds=1)


def assert_asks_only(result, name, agent):
    expected = TABLE.score[result.splits.test, agent, 0]
    np.testing.assert_array_equal(result.trials[name].test.score[:, 0], expected)
    np.testing.assert_array_equal(result.trials[name].test.asks_by_agent[0, 0], np.eye(3)[agent])


class Plain(Memoryless):
    """No pytree."""

    agent = 0
    choose, decide = Ask.choose, Ask.decide


@dataclass
class Unhashable:
    agents: list

    def fit(self, train, validation, params, key):
        return Ask(self.agents[0]), {}


def test_policies_and_learners_go_in_as_objects_and_changes_to_them_count():
    plain, learner = Plain(), Unhashable([1])
    result = sweep([Ask(2), plain, learner])
    for name, agent in {"Ask": 2, "Plain": 0, "Unhashable": 1}.items():
        assert_asks_only(result, name, agent)
    plain.agent, learner.agents[0] = 1, 2
    result = sweep({"a": plain, "b": learner})
    assert_asks_only(result, "a", 1)
    assert_asks_only(result, "b", 2)


def test_names_classes_and_imports_mix_in_one_list():
    entries = [" Best-Single", "own_policies:Noisy", Noisy, "best-single"]
    learners, _ = gather_learners(entries, Schema.of(TABLE))
    assert learners == {
        "best-single": BestSingle(),
        "own_policies:Noisy": Noisy(),
        "Noisy": Noisy(),
    }


def test_all_stands_for_many_policies_beside_a_plugin():
    learners, left_out = gather_learners(["all", Noisy], Schema.of(TABLE))
    assert {"dqn", "planner", "Noisy"} <= set(learners) and "cascade" in left_out


def constant_judge(evidence):
    """Says class 3, whatever the answers."""
    verdict = Verdict(jnp.array(3), jnp.array(0.25), jnp.array(-1))
    return Belief(jnp.full(4, 0.25), jnp.zeros((4, 3)), jnp.array(3), verdict)


def test_dqn_trains_a_users_network_and_follows_a_users_judge():
    network = nn.Sequential([nn.Dense(7), nn.tanh])
    assert as_learner(network) == DQN(network=network)
    quick = {"loop": QLearning(updates=2), "openings": 0, "fallback": False}
    result = sweep({"own": replace(as_learner(constant_judge), network=network, **quick)})
    trial = result.trials["own"]
    np.testing.assert_array_equal(trial.test.score[:, 0], TABLE.label[result.splits.test] == 3)
    # Weights of 7 hidden units, and of a head for 3 agents and the state's value.
    assert [each.shape[-1] for each in jax.tree.leaves(trial.policy.policy.weights)] == [
        7,
        7,
        15,
        15,
    ]


@struct.dataclass
class Counting:
    items: int = 0

    def fit(self, items, key):
        return Counting(len(items))

    def __call__(self, evidence):
        return constant_judge(evidence)


def test_a_judge_is_fitted_only_if_it_is_not_yet():
    items = Items.of(TABLE)

    def judge_of(plugin):
        def fit():
            stage = as_learner(plugin).shared_stage(items)
            return stage(items[20:], items[:20], EnvParams.of(items), KEY).judge

        return jax.jit(fit)

    assert judge_of(Counting())().items == judge_of(Counting)().items == 100
    for kind in (SoloJudge, VoteJudge):
        assert isinstance(judge_of(kind).eval_shape(), kind)
    fitted = SoloJudge(np.float32([1, 2, 3]), np.zeros(3, np.float32), None, items.schema)
    assert judge_of(fitted)().log_odds.tolist() == [1, 2, 3]
    assert as_learner(fitted).max_agents > 10_000


class Faulty(Plain):
    def choose(self, view):
        return view.nothing


class Silent:
    def fit(self, train, validation, params, key):
        return Ask(), None


@dataclass
class Keyed:
    key: jax.Array

    def fit(self, train, validation, params, key):
        return Ask(), {"key": self.key}


class Needy(Plain):
    needs = ("confidence",)


class Vague(Plain):
    needs = ("luck",)


@pytest.mark.parametrize(
    "policies, message",
    [
        ([3], "policy 'int': this int is not a policy .* a learner .* a judge .* or a Flax module"),
        ([Ask(0), Ask(1)], "two policies are called 'Ask'; name them in a dict"),
        (["nowhere:Thing"], "No module named 'nowhere'"),
        (["own_policies:ask"], "has no attribute 'ask'"),
        (["own_policies.py:Ask"], "write module:name"),
        ([Unhashable], "missing 1 required positional argument: 'agents'"),
        ([Faulty], r"'Faulty': AttributeError: .*'nothing' \(test_plugins.py, line \d+\)$"),
        ([Silent], "'Silent': fit must return a policy and a dict of metrics"),
        ([Keyed(KEY)], "cannot hold a random key"),
        ([Needy], "'Needy' cannot run: it needs confidences"),
        ([Vague], "its needs must be a tuple of 'answers'"),
    ],
)
def test_a_wrong_plugin_gets_one_line(policies, message):
    with pytest.raises(jd.InputError, match=message) as refusal:
        sweep(policies)
    assert "\n" not in str(refusal.value)


def test_a_bug_in_a_built_in_policy_is_not_blamed_on_the_user(monkeypatch):
    monkeypatch.setattr(Cascade, "fit_shortlist", lambda *arguments: 1 / 0)
    table = jd.tables.synthetic([0.5, 0.6], items=23, confidence=True)
    with pytest.raises(ZeroDivisionError):
        jd.sweep(table, ["cascade"], seeds=1)
    with pytest.raises(ZeroDivisionError):
        jd.sweep(table, {"coarse": Cascade(thresholds=4)}, seeds=1)
    with pytest.raises(jd.InputError, match="'cascade': thresholds must be a whole number from 1"):
        jd.sweep(table, ["cascade"], seeds=1, grid={"cascade.thresholds": [0]})


def test_the_example_is_short_and_beats_the_best_single_agent(capsys):
    path = Path(__file__).parents[2] / "examples/custom_policy.py"
    assert len(path.read_text().splitlines()) < 30
    summary = runpy.run_path(str(path))["result"].summary()
    assert summary.gain_low[0] > 0
    assert "| UntilSure | 0.1 |" in capsys.readouterr().out


def test_a_closure_in_a_frozen_learner_reaches_no_stale_program():
    @dataclass(frozen=True)
    class Picks:
        pick: object

        def fit(self, train, validation, params, key):
            return Ask(self.pick()), {}

    merit = np.array([1.0, 0, 0])  # JAX keeps a copy in single precision.
    learner = Picks(lambda: jnp.asarray(merit).argmax())
    assert_asks_only(sweep([learner]), "Picks", 0)
    merit[2] = 2
    assert_asks_only(sweep([learner]), "Picks", 2)
