"""Steps through each adapter, against the bare simulator that it wraps: 1x means no overhead.

All take the same random actions, judge every state and reset ended episodes. gymnax and rejax
run in a compiled loop and are compared with the bare simulator in one. Gymnasium's loop is
Python's, so it is compared with one compiled call to the bare simulator for each step.
"""

import jax
import numpy as np

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import generated
from jaxdeleg.numerics.solving import select

STEPS, BARE = 200, "no adapter"
AT_ONCE = {"16 at once": 16, "1,024 at once": 1024}


def bare_step(key, state, action, simulator):
    observation, state, reward, _ = simulator.step(state, action)
    return *select(state.episode.done, simulator.reset(key), (observation, state)), reward


def compiled_loop(step, simulator, keys, actions):
    def advance(states, inputs):
        observations, states, rewards, *_ = jax.vmap(step, (0, 0, 0, None))(
            inputs[0], states, inputs[1], simulator
        )
        return states, (rewards, observations)

    return jax.lax.scan(advance, jax.vmap(simulator.reset)(keys[0])[1], (keys, actions))[1]


def python_loop(step, simulator, state, keys, actions):
    rewards = []
    for key, action in zip(keys, actions, strict=True):
        observation, state, reward = step(key, state, action, simulator)
        np.asarray(observation)
        rewards.append(np.asarray(reward))
    return (rewards,)


def gymnasium_loop(env, actions):
    env.reset(seed=0)
    rewards = []
    for action in actions:
        _, reward, terminated, *_ = env.step(action)
        rewards.append(reward)
        if terminated is True:
            env.reset()
    return (rewards,)


def setting(count):
    table = generated(2000, 5, confidence=True)
    _, simulator = jd.env.to_gymnax(table)
    actions = np.random.default_rng(0).integers(simulator.num_actions, size=(STEPS, count))
    keys = np.asarray(jax.random.split(jax.random.PRNGKey(0), (STEPS, count)))
    return table, simulator, keys, actions


def agree(own, other):
    np.testing.assert_allclose(np.mean(own[0]), np.mean(other[0]), atol=0.06)


def in_compiled_loop(adapt, count):
    table, simulator, *inputs = setting(count)
    env, loop = adapt(table, judge=simulator.judge), jax.jit(compiled_loop, static_argnums=0)
    return Work(
        lambda: loop(env.step, simulator, *inputs),
        lambda: loop(bare_step, simulator, *inputs),
        agree,
    )


@case(f"{STEPS} steps", AT_ONCE, peer=BARE, interface="gymnax")
def gymnax(data, count):
    return in_compiled_loop(lambda table, judge: jd.env.to_gymnax(table, judge=judge)[0], count)


@case(f"{STEPS} steps", AT_ONCE, peer=BARE, interface="rejax")
def rejax(data, count):
    return in_compiled_loop(jd.env.to_rejax, count)


@case(f"{STEPS} steps", {"1 at once": 1} | AT_ONCE, peer=BARE, interface="Gymnasium")
def gymnasium(data, count):
    table, simulator, keys, actions = setting(count)
    if count == 1:
        keys, actions, step, reset = keys[:, 0], actions[:, 0], bare_step, simulator.reset
        env = jd.env.to_gymnasium(table, judge=simulator.judge)
    else:
        step, reset = jax.vmap(bare_step, (0, 0, 0, None)), jax.vmap(simulator.reset)
        env = jd.env.to_gymnasium_vector(table, num_envs=count, judge=simulator.judge)
    bare = jax.jit(step), simulator, reset(keys[0])[1], keys, actions
    return Work(lambda: gymnasium_loop(env, actions), lambda: python_loop(*bare), agree)
