import chex
import jax
import numpy as np
from compiling import compiled
from small_tables import KEY, items_of

from jaxdeleg.env import EnvParams, Items
from jaxdeleg.learn import DQN
from jaxdeleg.policies import AskAll, BestSubset
from jaxdeleg.policies.complements import best_together
from jaxdeleg.policies.judged_pool import PoolStage
from jaxdeleg.tables import synthetic


def test_the_shortlist_prefers_a_weaker_agent_to_a_copy_of_the_best():
    table = synthetic([0.8, 0.78, 0.78, 0.4], items=3000, classes=10)
    answers = table.answer[:, [0, 0, 0, 1, 2, 3], 0]
    items = items_of(answers, table.label, [1] * 6, classes=10)
    kept = compiled(lambda: best_together(items, EnvParams.of(items), 3))()
    assert kept[0] < 3
    assert kept[1:].tolist() == [3, 4]


def test_the_shortlist_keeps_a_cheap_agent_that_knows_when_it_is_right():
    right = np.random.default_rng(0).random((2000, 3)) < [0.5, 0.6, 0.9]
    confidence = np.where(right & [True, False, False], 0.99, 0.5)
    items = items_of(np.where(right, 0, [1, 2, 3]), [0] * 2000, [1, 1, 10], 4, confidence)
    kept = compiled(lambda: best_together(items, EnvParams.of(items), 2))()
    assert kept.tolist() == [0, 2]


def test_the_shortlist_keeps_a_specialist_whom_features_reveal():
    hard = np.arange(1000) % 4 == 0
    luck = np.random.default_rng(0).random((1000, 3))
    right = luck < np.where(hard[:, None], [0.3, 0.3, 0.95], [0.95, 0.9, 0.1])
    items = items_of(np.where(right, 0, 1), [0] * 1000, [1, 1, 1], 2)
    edge = np.where(hard[:, None], [-3.0, -3, 3], [1.0, 1, -1])
    kept = compiled(lambda items: best_together(items, EnvParams.of(items), 2))
    assert 2 in kept(items.replace(features=edge)).tolist()


def test_the_default_learners_share_one_judge_where_they_keep_the_same_agents():
    def stages(agents):
        items = Items.of(synthetic([0.7] * agents, items=20))
        return len({learner.shared_stage(items) for learner in (DQN(), BestSubset(), AskAll())})

    assert [stages(agents) for agents in (2, 5, 9, 11)] == [1, 1, 2, 3]


def test_padding_changes_neither_the_shortlist_nor_the_judge():
    table = synthetic([0.5, 0.6, 0.7, 0.8], [1, 2, 3, 9], items=200, confidence=True)
    features = np.random.default_rng(0).normal(3, size=(200, 3)) + table.score[:, :3, 0]
    items = Items.of(table.with_features(features), 201)
    stage = PoolStage.of(items, 3, steps=5, features=True)

    def pool(padding):
        train, validation = (
            items.take(np.append(part, [200] * padding).astype(int), len(part) if padding else None)
            for part in np.split(np.arange(200), [150])
        )
        return compiled(stage)(train, validation, EnvParams.of(train), KEY)

    plain, padded = pool(0), pool(30)
    padded = padded._replace(edges=padded.edges[:200])
    chex.assert_trees_all_close(*map(jax.tree.leaves, (plain, padded)), atol=2e-3)
