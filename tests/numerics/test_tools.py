import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdeleg.checks import check_size
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.batching import in_chunks
from jaxdeleg.numerics.enumeration import simplex_grid, subset_members
from jaxdeleg.numerics.linear import solve_or_zero
from jaxdeleg.numerics.precision import binary_scale
from jaxdeleg.numerics.solving import solver


@solver("first", "second")
def add(first, second):
    return first + second


@pytest.mark.parametrize(
    "first, second, dtype",
    [
        ([1, 2], np.array([3, 4]), np.float64),
        (np.array([1, 2], np.uint8), np.array([3, 4], np.float32), np.float32),
        (np.array([1, 2], np.float16), np.array([3, 4], np.float16), np.float32),
    ],
)
def test_inputs_become_floats_of_one_type(first, second, dtype):
    with jax.enable_x64():
        total = add(first, second=second)
    assert (total.tolist(), total.dtype) == ([4, 6], dtype)


def test_lists_may_hold_tracers_but_not_be_ragged():
    assert jax.grad(lambda x: add([x, 2 * x], [1, 1]).sum())(1.0) == 3
    with pytest.raises(InputError, match="first must be a rectangular array"):
        add([[1, 2], [3]], 1)


def test_chunks_cover_a_nested_batch_of_awkward_size():
    seen = []

    def kernel(rows, offsets):
        seen.append(len(rows))
        return {"sum": rows.sum(1) + offsets}

    rows = np.arange(7 * 5 * 3.0).reshape(7, 5, 3)
    chunked = jax.vmap(jax.vmap(in_chunks(kernel, footprint=10**9), (0, None)))
    assert chunked(rows, np.arange(7.0))["sum"].tolist() == (rows.sum(2).T + range(7)).T.tolist()
    assert max(seen) == 8
    assert chunked(rows[:0], np.zeros(0))["sum"].shape == (0, 5)


def test_a_singular_system_gives_zeros_and_a_finite_gradient():
    matrices = jnp.array([[[2.0, 0], [0, 4]], [[1, 1], [1, 1]]])
    total = jax.value_and_grad(lambda matrix: solve_or_zero(matrix, jnp.ones(2)).sum())
    values, gradients = jax.jit(jax.vmap(total))(matrices)
    assert values.tolist() == [0.75, 0]
    assert gradients[1].tolist() == [[0, 0], [0, 0]]


def test_binary_scale_rounds_down_to_a_power_of_two():
    assert binary_scale(jnp.array([0, 0.3, 1, 1000])).tolist() == [1, 0.25, 1, 512]


def test_index_tables():
    assert subset_members(2).tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert simplex_grid(2, 2).tolist() == [[0, 1], [0.5, 0.5], [1, 0]]
    assert simplex_grid(1, 3).tolist() == [[1]]


def test_an_astronomical_size_is_still_one_short_line():
    with pytest.raises(
        InputError, match=r"^It needs about 10\^5000 cells; the limit is 9. Sample.$"
    ):
        check_size("It", 10**5000, "cells", 9, "Sample.")
