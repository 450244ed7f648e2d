"""One compiled program per solver, shared by all of its tests: compiling is what takes the time."""

import jax
import jax.numpy as jnp
import numpy as np


class Probe:
    """Runs a solver and its gradient under `jit(vmap(...))`, on a batch of a fixed size.

    Each argument has a leading batch axis, of any length up to `size`. The gradient is that of a
    fixed, uneven weighting of the named fields of the result.
    """

    def __init__(self, solver, *fields, size=64, dtype=np.float64):
        def summary(*arguments):
            result = solver(*arguments)
            leaves = jax.tree.leaves([getattr(result, field) for field in fields])
            flat = jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])
            return jnp.sum(flat * np.cos(np.arange(len(flat)), dtype=dtype)), result

        def both(*arguments):
            return jax.value_and_grad(lambda packed: summary(*packed), has_aux=True)(arguments)

        self._run, self._size, self._dtype = jax.jit(jax.vmap(both)), size, dtype

    def _evaluate(self, arguments):
        count = max(len(argument) for argument in arguments)
        assert count <= self._size
        cycled = [
            np.asarray(argument, self._dtype)[np.arange(self._size) % len(argument)]
            for argument in arguments
        ]
        with jax.enable_x64(self._dtype == np.float64):
            (summary, result), gradients = jax.device_get(self._run(*cycled))
        assert all(np.isfinite(gradient).all() for gradient in gradients)
        return jax.tree.map(lambda leaf: leaf[:count], (summary, result, gradients))

    def __call__(self, *arguments):
        """Returns the batch of results, after checking that every gradient is finite."""
        return self._evaluate(arguments)[1]

    def one(self, *arguments):
        return jax.tree.map(lambda leaf: leaf[0], self(*([each] for each in arguments)))

    def check_gradient(self, *arguments, fixed=(), step=1e-7):
        """Compares with central differences along a random direction in all but `fixed` places."""
        rng = np.random.default_rng(0)
        count = max(len(argument) for argument in arguments)
        arguments = [np.broadcast_to(each, (count, *np.shape(each)[1:])) for each in arguments]
        pairs = [
            (each, rng.normal(size=each.shape) * (place not in fixed))
            for place, each in enumerate(arguments)
        ]
        above, below = (self._evaluate([x + h * d for x, d in pairs])[0] for h in (step, -step))
        slopes = sum(
            (gradient * direction).reshape(count, -1).sum(1)
            for gradient, (_, direction) in zip(self._evaluate(arguments)[2], pairs, strict=True)
        )
        assert np.abs(slopes).max() > 1e-3
        np.testing.assert_allclose(slopes, (above - below) / (2 * step), rtol=1e-3, atol=1e-5)


def random_and_degenerate(seed, *shape, count=64):
    """Returns a batch whose first half is uniform on [0, 3] and whose second holds 0, 1, 2, 3."""
    rng = np.random.default_rng(seed)
    half = (count // 2, *shape)
    return np.concatenate([3 * rng.random(half), rng.integers(0, 4, half)])
