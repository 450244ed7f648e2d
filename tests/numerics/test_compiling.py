import jax

from jaxdeleg.numerics.arrays import stored
from jaxdeleg.numerics.compiling import compiler_options


def test_a_stored_value_in_a_tiny_loop_compiles_under_the_sweeps_options():
    def double_up(start):
        return jax.lax.while_loop(lambda x: x < 100, lambda x: stored(2 * x) + 1, start)

    assert jax.jit(double_up, compiler_options=compiler_options())(1.0) == 127
