import copy
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from compiling import compiled
from gymnasium.utils.env_checker import check_env
from small_tables import KEY, scores_only

import jaxdeleg as jd
from jaxdeleg.env import Simulator
from jaxdeleg.judges import SoloJudge
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.splits import split

# Agent 0 is always wrong and costs 1; agent 1 is always right and costs 4.
TABLE = synthetic([0, 1], [1, 4], items=50)
JUDGE = SoloJudge(np.log([1 / 4, 4], dtype="f"), np.zeros(2, "f"), None, Schema.of(TABLE))
OPTIONS = {"cost_weight": 0.2, "judge": JUDGE, "abstain_reward": 0.3}
STOP, ABSTAIN = 2, 3
FRESH = [1, 1, 1, 1, 0, 0, 0, 0, 0, 0]


@pytest.fixture(scope="module", autouse=True)
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def through_gymnasium(actions, **options):
    env = jd.env.to_gymnasium(TABLE, **options)
    env.reset(seed=0)
    for action in actions:
        last, reward, terminated, truncated, info = env.step(action)
        observation = last
        if terminated or truncated:
            observation, fresh = env.reset()
            info |= fresh
        assert (env.action_masks() == info["action_mask"]).all()
        yield observation, last, reward, terminated, truncated, info


def through_vector(actions, mode="SameStep", **options):
    envs = jd.env.to_gymnasium_vector(TABLE, num_envs=3, autoreset_mode=mode, **options)
    assert envs.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode(mode)
    envs.reset(seed=0)
    for action in actions:
        # The other episodes end at other times.
        observations, *outcome, info = envs.step([STOP, action, 0])
        last = info["final_obs"] if mode == "SameStep" else observations
        if mode == "NextStep" and (outcome[1] | outcome[2])[1]:
            observations, *idle, fresh = envs.step([STOP, 0, 0])
            assert not any(values[1] for values in [*idle, fresh["illegal"], fresh["cost"]])
            info["action_mask"] = fresh["action_mask"]
        assert observations in envs.observation_space
        assert (envs.action_masks() == info["action_mask"]).all()
        yield jax.tree.map(lambda leaf: leaf[1], (observations, last, *outcome, info))


def through_next_step(actions, **options):
    return through_vector(actions, "NextStep", **options)


GYMNAX = {}


def through_gymnax(actions, **options):
    pytest.importorskip("gymnax")
    env, params = jd.env.to_gymnax(TABLE, **options)
    env = GYMNAX.setdefault("gymnax", env)  # gymnax compiles again for each object.
    _, state = env.reset(KEY, params)
    for action in actions:
        observation, state, *outcome, info = env.step(KEY, state, action, params)
        yield observation, info["final_observation"], *outcome, info


def through_rejax(actions, **options):
    pytest.importorskip("gymnax")
    env = copy.deepcopy(jd.env.to_rejax(TABLE, **options))
    env, params = GYMNAX.setdefault("rejax", env), env.default_params
    _, state = env.reset(KEY, params)
    for action in actions:
        observation, state, reward, done, info = env.step(KEY, state, action, params)
        flags = info["terminated"], info["truncated"]
        assert done == any(flags)
        yield observation, info["final_observation"], reward, *flags, info


@pytest.fixture(
    params=[through_gymnasium, through_vector, through_next_step, through_gymnax, through_rejax]
)
def play(request):
    def columns(actions, **options):
        steps = jax.device_get(list(request.param(actions, **OPTIONS, **options)))
        names = ("observation", "last", "reward", "terminated", "truncated")
        rows = [{**step[-1], **dict(zip(names, step, strict=False))} for step in steps]
        kept = (*names, "illegal", "cost", "action_mask")
        return {name: np.array([row[name] for row in rows]) for name in kept}

    return columns


def test_ending_on_the_first_action_twice_running_gives_both_endings_and_rewards(play):
    found = play([STOP, STOP, ABSTAIN, ABSTAIN])
    assert found["terminated"].all() and not found["truncated"].any()
    np.testing.assert_allclose(found["reward"], [0, 0, 0.3, 0.3])
    np.testing.assert_array_equal(found["observation"], [FRESH] * 4)


def test_the_longest_episode_is_billed_shown_and_not_truncated(play):
    found = play([0, 1, STOP])
    np.testing.assert_allclose(found["reward"], [-0.05, -0.2, 1], atol=1e-6)
    assert found["cost"].tolist() == [1, 4, 0]
    assert found["terminated"].tolist() == [False, False, True] and not found["truncated"].any()
    both = [0, 0, 1, 1, 1, 1, 0, 1, 0.8, 0.2]
    one = [0, 1, 1, 1, 1, 0, 1, 0, 0.2, 0]
    np.testing.assert_allclose(found["last"], [one, both, both], atol=1e-6)
    np.testing.assert_array_equal(found["action_mask"], [one[:4], both[:4], FRESH[:4]])


def test_an_illegal_action_stops_with_the_verdict_and_is_flagged(play):
    found = play([1, 1, 1, 7, -1])
    assert found["illegal"].tolist() == found["terminated"].tolist() == [0, 1, 0, 1, 1]
    np.testing.assert_allclose(found["reward"], [-0.2, 1, -0.2, 1, 0], atol=1e-6)


def test_a_cut_off_is_a_truncation_and_keeps_its_last_observation(play):
    found = play([1, STOP], max_steps=1)
    assert (found["truncated"].tolist(), found["terminated"].tolist()) == ([1, 0], [0, 1])
    assert found["last"][0, 4:6].tolist() == [0, 1]
    np.testing.assert_array_equal(found["observation"], [FRESH] * 2)


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes():
    table = synthetic([0.6, 0.8, 0.7], items=50, samples=2, coverage=0.7, confidence=True)
    env = jd.env.to_gymnasium(scores_only(table), cost_weight=0.1, samples=2, budget=3)
    check_env(env, skip_render_check=True)


def test_gymnasiums_vector_wrappers_see_every_episode():
    from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

    envs = jd.env.to_gymnasium_vector(TABLE, num_envs=3, autoreset_mode="NextStep", **OPTIONS)
    envs = DictInfoToList(RecordEpisodeStatistics(envs))
    envs.reset(seed=0)
    envs.step(np.array([0, 1, 1]))
    infos = envs.step(np.array([STOP, STOP, 0]))[-1]
    assert [info["episode"]["r"] for info in infos[:2]] == pytest.approx([-0.05, 0.8])
    assert "episode" not in infos[2]


def test_parts_are_a_sweeps_and_only_training_items_set_the_terms():
    cost = TABLE.cost * np.arange(1, 51)[:, None, None]
    table = replace(TABLE, cost=cost).with_features(np.arange(50.0)[:, None])
    parts = split(table, 3)
    envs = jd.env.to_gymnasium_vector(table, num_envs=1000, judge=JUDGE, seed=3)
    observations, _ = envs.reset(seed=0)
    assert observations in envs.observation_space
    assert set(observations[:, -1]) == set(parts.train)
    test = Simulator.of(table, part="test", judge=JUDGE, seed=3)
    assert test.items.features.ravel().tolist() == parts.test.tolist()
    assert test.terms.cost_scale == pytest.approx(cost[parts.train, 1].mean())


def test_an_actor_earns_the_same_through_evaluate_as_through_gymnasium():
    table = synthetic([0.5, 0.8], [1, 4], items=50)
    env = jd.env.to_gymnasium(table, **OPTIONS)
    simulator, returns = env.simulator, []

    def act(observation):
        return observation[:4].argmax()

    for item in range(len(simulator.items)):
        (observation, _), total, done = env.reset(options={"item": item}), 0, False
        while not done:
            observation, reward, done, _, _ = env.step(act(observation))
            total += reward
        returns.append(total)
    played = compiled(jd.env.evaluate)(simulator.policy(act), simulator.items, simulator.terms, KEY)
    np.testing.assert_allclose(returns, played.utility, atol=1e-6)
    np.testing.assert_allclose(returns, table.score[split(table, 0).train, 1, 0] - 0.25, atol=1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"part": "dev"}, "part must be one of train, validation, test, all"),
        ({"cost_weight": float("nan")}, "cost_weight must be at least 0, not nan"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"max_steps": 0}, "max_steps must be a whole number from 1"),
        ({"num_envs": 0}, "num_envs must be a whole number from 1"),
        ({"autoreset_mode": "Disabled"}, "autoreset_mode must be one of"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jd.InputError, match=message):
        jd.env.to_gymnasium_vector(TABLE, **{**OPTIONS, **options})


def test_misuse_of_a_gymnasium_environment_is_refused():
    env = jd.env.to_gymnasium(TABLE, **OPTIONS)
    with pytest.raises(jd.InputError, match="item must be a whole number from 0 to 29"):
        env.reset(options={"item": 30})
    env.reset()
    with pytest.raises(jd.InputError, match="actions must be whole numbers"):
        env.step(0.5)
    env.step(STOP)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(STOP)


class SeesTheBill(Simulator):
    def observe(self, view):
        return 10 * view.spent[None]


def test_a_subclass_has_one_observation_in_training_and_in_its_policy():
    simulator = SeesTheBill.of(TABLE, **OPTIONS)
    first, state = simulator.reset(KEY)
    assert (first.tolist(), simulator.step(state, 1)[0].tolist()) == ([0], [40])
    assert np.isinf(simulator.bounds()).all()
    policy = simulator.policy(lambda seen: jax.numpy.where(seen[0] == 40, STOP, 1))
    episode = jd.env.rollout(policy, simulator.items[0], simulator.terms, KEY)
    assert (episode.cost, episode.illegal) == (4, False)


def test_gymnax_takes_a_subclass_as_its_params():
    pytest.importorskip("gymnax")
    env, params = jd.env.to_gymnax(TABLE, **OPTIONS)[0], SeesTheBill.of(TABLE, **OPTIONS)
    observation, *_, info = env.step(KEY, env.reset(KEY, params)[1], 0, params)
    assert (observation.tolist(), info["action_mask"].tolist()) == ([10], [0, 1, 1, 1])
    assert env.observation_space(params).shape == (1,)
