from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
from own_policies import Ask

import jaxdeleg as jd
from jaxdeleg.sweeps.verdict.recall import class_weights


def test_weighted_accuracy_is_the_mean_recall():
    labels, right = np.array([0, 0, 0, 1]), np.array([1, 1, 0, 1])
    assert (class_weights(labels) * right).mean() == pytest.approx((2 / 3 + 1) / 2)


@dataclass(frozen=True)
class Cheap:
    def fit(self, train, validation, params, key):
        return Ask(jnp.array(0)), {}


@pytest.mark.parametrize("positives, classes", [(0.02, 2), (0.004, 2), (0.05, 3)])
def test_a_policy_that_misses_a_rare_class_is_no_saving(positives, classes):
    table = jd.tables.synthetic([0.9, 0.97], [1, 20], items=5000, classes=classes)
    random = np.random.default_rng(0)
    label = np.int32(random.random(5000) < positives) * random.integers(1, classes, 5000, np.int32)
    careful = np.where(random.random(5000) < 0.95, label, (label + 1) % classes)
    answer = np.stack([0 * label, careful], 1)[..., None]
    score = np.float32(answer == label[:, None, None])
    table = replace(table, label=label, answer=answer, score=score)
    savings = jd.sweep(table, [Cheap()], cost_weights=[0.1], seeds=5).savings("agent-1")
    assert savings.status != "shown" and savings.saving < 0.05
    assert any("mean recall over classes" in note for note in savings.notes)
