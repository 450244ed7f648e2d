import jax
import pytest

from jaxdeleg.numerics.solving import stored
from jaxdeleg.numerics.xla import compile_quickly


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the settings are for a CPU")
def test_a_value_stays_stored_even_in_a_tiny_loop():
    def double_up(start):
        return jax.lax.while_loop(lambda x: x < 100, lambda x: stored(2 * x) + 1, start)

    program = compile_quickly(jax.jit(double_up).trace(1.0))
    assert program(1.0) == 127
    assert "opt-barrier" in program.as_text()
