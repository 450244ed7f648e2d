import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_tables import KEY

import jaxdeleg as jd
from jaxdeleg.errors import InputError


def test_a_network_that_is_no_flax_module_is_refused():
    with pytest.raises(InputError, match="network must be a Flax module"):
        jd.learn.DQN(network="mlp")


def test_a_network_drawn_at_once_has_the_usual_shapes_and_variances_and_is_a_plain_perceptron():
    network, inputs = jd.learn.QNetwork(2, 5, hidden=(200,)), jnp.linspace(-1, 1, 50)
    weights = jax.jit(network.init_at_once)(KEY, inputs)
    chex.assert_trees_all_equal_shapes_and_dtypes(
        weights, jax.eval_shape(network.init, KEY, inputs)
    )
    first, last = (np.asarray(layer["kernel"]) for layer in weights["params"].values())
    assert [first.var(), last.var()] == pytest.approx([1 / 50, 1 / 200], rel=0.1)
    expected = np.maximum(np.asarray(inputs) @ first, 0) @ last
    np.testing.assert_allclose(jax.jit(network.apply)(weights, inputs).ravel(), expected, atol=1e-5)
