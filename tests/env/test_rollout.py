import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import compiled
from flax import struct
from small_tables import ABSENT, KEY, items_of

from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Verdict, evaluate, rollout
from jaxdeleg.judges import SoloJudge, VoteJudge
from jaxdeleg.policies import Panel
from jaxdeleg.tables import synthetic


@struct.dataclass
class UntilOne(Memoryless):
    """Asks agents in turn until one answers 1."""

    def choose(self, view):
        going = view.legal.any() & ~(view.answer == 1).any()
        return Action.one(jnp.where(going, view.legal.argmax(), -1), view)

    def decide(self, view):
        return Verdict.none().replace(answer=view.answer.max())


@struct.dataclass
class Stubborn(UntilOne):
    def choose(self, view):
        return Action.one(0, view)


def test_episodes_of_different_lengths_share_a_batch_and_each_counts_once():
    lengths = [1, 4, 2, 3, 1, 4, 2]
    items = items_of(np.eye(4, dtype=int)[np.array(lengths) - 1], [1] * 7, [1, 2, 4, 8])
    episodes = compiled(evaluate)(UntilOne(), items, EnvParams.of(items, 0.8), KEY)
    costs = [2**length - 1 for length in lengths]
    assert episodes.asks.tolist() == lengths
    assert episodes.cost.tolist() == costs
    assert episodes.utility.tolist() == pytest.approx([1 - 0.1 * cost for cost in costs])
    assert not episodes.illegal.any() and not episodes.truncated.any()


@pytest.mark.parametrize("max_steps, truncated, score", [(2, True, 0), (3, False, 1)])
def test_a_truncated_episode_is_billed_but_not_scored(max_steps, truncated, score):
    items = items_of([[0, 1, 0]], [1], [1, 1, 1])
    episode = rollout(UntilOne(), items[0], EnvParams.of(items).replace(max_steps=max_steps), KEY)
    assert (bool(episode.truncated), episode.score, episode.cost) == (truncated, score, 2)


def test_a_policy_that_keeps_asking_illegally_is_stopped_and_flagged():
    items = items_of([[1, 0]], [1], [1, 1])
    episode = rollout(Stubborn(), items[0], EnvParams.of(items), KEY)
    assert (bool(episode.illegal), episode.asks, episode.score) == (True, 1, 1)


def test_where_nobody_can_be_asked_the_policy_stops_and_does_not_ask_agent_zero():
    items = items_of([[ABSENT, ABSENT], [1, 1]], [1, 1], [2, 3])
    policy = Panel(jnp.arange(2), 1, SoloJudge.fit(items))
    episodes = evaluate(policy, items, EnvParams.of(items).replace(budget=1.0), KEY)
    assert episodes.asks.tolist() == episodes.score.tolist() == [0, 0]
    assert episodes.verdict.answer.tolist() == episodes.verdict.agent.tolist() == [-1, -1]
    assert not episodes.illegal.any()


@pytest.mark.usefixtures("optimised")
def test_every_row_of_a_large_odd_batch_matches_numpy():
    table = synthetic([0.5, 0.6, 0.7, 0.4], [1, 2, 3, 4], items=32_769, classes=3)
    items = Items.of(table)
    policy = Panel(jnp.arange(4), 4, VoteJudge.fit(items[:10], KEY, steps=0))
    play = jax.jit(jax.vmap(rollout, (None, 0, None, None)))
    episodes = play(policy, items, EnvParams.of(items, 0.2), KEY)
    votes = (table.answer == np.arange(3)).sum(1)
    np.testing.assert_array_equal(episodes.verdict.answer, votes.argmax(1))
    np.testing.assert_allclose(episodes.utility, (votes.argmax(1) == table.label) - 0.5, atol=1e-6)
    chance = np.exp(votes.max(1)) / (np.exp(votes).sum(1) + 1)
    np.testing.assert_allclose(episodes.verdict.probability, chance, atol=1e-5)
    in_batches = compiled(evaluate)(policy, items, EnvParams.of(items, 0.2), KEY)
    np.testing.assert_array_equal(in_batches.score, episodes.score)
