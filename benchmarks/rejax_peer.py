"""rejax's DQN on jaxdeleg's environment, with the work of `DQN.textbook()`."""

import jax
import jax.numpy as jnp
import numpy as np
import rejax
from gymnax.environments import spaces

from jaxdeleg.env import EnvParams, Items
from jaxdeleg.judges import VoteJudge
from jaxdeleg.learn import DQN
from jaxdeleg.learn.rl.qlearning import masked
from jaxdeleg.tables.splits import Split, split


class Wrapper:
    """The five-value, self-resetting interface that rejax takes. Its `params` are the task.

    rejax has no action masks, so here an illegal action stops the episode.
    """

    default_params = None

    def __init__(self, features, actions):
        self.features, self.actions = features, actions

    def observation_space(self, task):
        return spaces.Box(-np.inf, np.inf, (self.features,))

    def action_space(self, task):
        return spaces.Discrete(self.actions)

    def reset(self, key, task):
        state, observation = task.reset(key)
        return observation.features.vector, (state, observation.legal)

    def step(self, key, carry, action, task):
        state, legal = carry
        state, observation, outcome = task.step(state, jnp.where(legal[action], action, -1))
        going = observation.features.vector, (state, observation.legal)
        features, carry = jax.tree.map(
            lambda fresh, old: jnp.where(outcome.terminated, fresh, old),
            self.reset(key, task),
            going,
        )
        return features, carry, outcome.reward[0], outcome.terminated, {}


def program(table, cost_weights, seeds, updates):
    """Returns a function that gives the test utility by seed and cost weight, and its arguments."""
    textbook = DQN.textbook()
    loop = textbook.loop

    def run(items, parts, seed, cost_weight):
        key, train = jax.random.key(seed), items[parts.train]
        known, plurality = items[parts.validation] + train, VoteJudge.fit(train, key, steps=0)
        task = textbook.task(known, EnvParams.of(train), cost_weight[None], plurality)
        _, first = task.start(0)
        test = task.replace(items=items[parts.test])
        algorithm = rejax.DQN.create(
            env=Wrapper(len(first.features.vector), len(first.legal)),
            agent_kwargs={"activation": "relu"},
            total_timesteps=updates * loop.environments,
            eval_freq=updates * loop.environments,
            skip_initial_evaluation=True,
            num_envs=loop.environments,
            batch_size=loop.batch,
            buffer_size=loop.capacity,
            fill_buffer=0,
            learning_rate=loop.learning_rate,
            gamma=loop.discount,
            polyak=1 - loop.averaging,
            eps_start=loop.exploration,
            eps_end=loop.exploration,
            ddqn=loop.double,
        ).replace(env_params=task, eval_callback=lambda *_: None)
        trained, _ = algorithm.train(key)

        def advance(carry, _):
            state, observation, done = carry
            features = observation.features.vector[None]
            values = algorithm.agent.apply(trained.q_target_params, features)[0]
            action = masked(values, observation.legal).argmax()
            state, observation, outcome = test.step(state, action)
            return (state, observation, done | outcome.terminated), ~done * outcome.reward[0]

        def play(item):
            start = *test.start(item), jnp.array(False)
            return jax.lax.scan(advance, start, length=task.max_asks + 1)[1].sum()

        return jax.vmap(play)(jnp.arange(len(parts.test))).mean()

    splits = Split(*map(np.stack, zip(*(split(table, seed) for seed in range(seeds)), strict=True)))
    over_both = jax.vmap(jax.vmap(run, (None, None, None, 0)), (None, 0, 0, None))
    return over_both, (Items.of(table), splits, jnp.arange(seeds), jnp.array(cost_weights))
