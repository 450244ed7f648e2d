import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_tables import KEY, QUICK_DQN

import jaxdeleg as jd
from jaxdeleg.errors import InputError
from jaxdeleg.learn.rl.networks import as_linen
from jaxdeleg.sweeps.plugins import as_learner

nnx = pytest.importorskip(
    "flax.nnx", reason="this Flax cannot load NNX on this JAX", exc_type=ImportError
)


class Torso(nnx.Module):
    def __init__(self, inputs, rngs):
        self.layers = nnx.Sequential(nnx.Linear(inputs, 8, use_bias=False, rngs=rngs), nnx.relu)

    def __call__(self, features):
        return self.layers(features)


def test_an_nnx_module_keeps_its_weights_and_passes_gradients_to_them():
    module, inputs = nnx.Linear(3, 2, rngs=nnx.Rngs(1)), jnp.array([1.0, 2, 3])
    kernel, adapted = np.array(module.kernel[...]), as_linen(module)
    module.kernel[...] *= 0  # Too late to matter.
    weights = adapted.init(KEY, inputs)
    np.testing.assert_allclose(adapted.apply(weights, inputs), inputs @ kernel, atol=1e-6)
    gradient = jax.jit(jax.grad(lambda weights: adapted.apply(weights, inputs).sum()))(weights)
    assert gradient["params"]["kernel"].tolist() == [[1, 1], [2, 2], [3, 3]]
    assert not module.kernel[...].any()


def test_an_nnx_class_is_told_the_number_of_inputs_and_starts_anew_for_each_key():
    weights = jax.vmap(as_linen(Torso).init, (0, None))(jax.random.split(KEY), jnp.ones(5))
    ((first, second),) = jax.tree.leaves(weights)
    assert first.shape == (5, 8)
    assert (first != second).all()


def test_an_nnx_module_for_another_number_of_inputs_is_refused():
    with pytest.raises(InputError, match="network must take a vector of 5 inputs"):
        as_linen(Torso(4, nnx.Rngs(0))).init(KEY, jnp.ones(5))


def test_dqn_trains_an_nnx_network_in_a_sweep():
    learner = QUICK_DQN.replace(network=Torso, openings=0, fallback=False, judge_steps=0)
    table = jd.tables.synthetic([0.3, 0.95, 0.3], items=600)
    result = jd.sweep(table, {"dqn": learner}, cost_weights=[0.2], seeds=1)
    assert result.utility("dqn").mean() > 0.68


def test_an_nnx_module_or_what_makes_one_is_a_network():
    class Hidden(nnx.Linear):
        def __init__(self, inputs, *, rngs):
            super().__init__(inputs, 7, rngs=rngs)

    for network in (Hidden, Hidden(3, rngs=nnx.Rngs(0)), lambda rngs: Hidden(3, rngs=rngs)):
        weights = as_learner(network).network.init(KEY, jnp.zeros(3))
        assert weights["params"]["kernel"].shape == (3, 7)
