import jax
import numpy as np
import pytest
from scipy import stats

from jaxdeleg.numerics.draws import quick_bits, quick_keys, quick_uniform


def finalised(word):
    """MurmurHash3's fmix32, in Python's integers."""
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        word = (word ^ word >> shift) * factor % 2**32
    return word


def test_quick_bits_hash_a_counter_that_runs_on_from_block_to_block():
    offset, mask = 2**32 - 7, 12345
    key = jax.random.wrap_key_data(np.array([offset, mask], np.uint32))
    expected = [finalised(finalised((offset + count) % 2**32) ^ mask) for count in range(12)]
    assert finalised(1) == 0x514E28B7
    assert np.ravel([quick_bits(key, (2, 3), block) for block in range(2)]).tolist() == expected


@pytest.mark.parametrize("source", ["seeds", "splits"])
def test_quick_draws_are_uniform_and_unrelated_within_and_between_keys(source):
    keys = jax.vmap(jax.random.key)(np.arange(40))
    keys = keys if source == "seeds" else quick_keys(keys[0], (40,))
    count = np.int64(5000)  # A size from NumPy must not make the words signed.
    draws = np.asarray(jax.vmap(lambda key: quick_uniform(key, (count,)))(keys), float)
    assert draws.min() >= 0 and draws.max() < 1
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(draws) - np.eye(40)).max() < 4.5 / np.sqrt(count)
    for lag in 1, 2, 8, 128:
        pairs = np.histogram2d(draws[:, lag:].ravel(), draws[:, :-lag].ravel(), 8)[0]
        assert stats.chi2_contingency(pairs).pvalue > 0.001
