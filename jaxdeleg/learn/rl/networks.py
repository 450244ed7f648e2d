"""The Q-network, an ensemble of them, and the adapter for a user's Flax NNX module."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.errors import InputError
from jaxdeleg.numerics.draws import quick_uniform
from jaxdeleg.numerics.xla import TUNED

LANES = 16
"""The numbers in a CPU's widest vector."""


class QNetwork(nn.Module):
    """A multilayer perceptron with one set of action values for each objective.

    Attributes:
        dueling: Add a value of the state to advantages that average zero.
        output_scale: If given, the last layer starts at zero and is scaled by this, which suits
            values that are all small.
    """

    objectives: int
    actions: int
    hidden: tuple[int, ...] = (64, 64)
    dueling: bool = False
    output_scale: float | None = None

    @nn.compact
    def __call__(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch objective action"]:
        for width in self.hidden:
            features = nn.relu(nn.Dense(width)(features))
        start = nn.initializers.zeros if self.output_scale else nn.initializers.lecun_normal()
        width = self.objectives * (self.actions + self.dueling)
        outputs = nn.Dense(width, kernel_init=start, dot_general=_padded_product)(features)
        values = outputs.reshape(*outputs.shape[:-1], self.objectives, -1)
        if self.dueling:
            advantages = values[..., 1:]
            values = values[..., :1] + advantages - advantages.mean(-1, keepdims=True)
        return values * (self.output_scale or 1.0)

    def init_at_once(self, key: PRNGKeyArray, features: Float[Array, " feature"]) -> Any:
        """Does as `init`, with uniform weights of the same variance, all from one quick draw."""
        shapes = jax.eval_shape(self.init, key, features)
        layers = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes["params"])
        count = len(self.hidden) + (not self.output_scale)
        drawn = [layers[f"Dense_{index}"] for index in range(count)]
        ends = np.cumsum([0] + [layer["kernel"].size for layer in drawn])
        noise = 2 * quick_uniform(key, (ends[-1],)) - 1
        for layer, start, end in zip(drawn, ends, ends[1:], strict=False):
            kernel = layer["kernel"]
            uniform = noise[start:end].reshape(kernel.shape).astype(kernel.dtype)
            layer["kernel"] = uniform * (3 / len(kernel)) ** 0.5
        return {"params": layers}


def _padded_product(features: Array, kernel: Array, *args: Any, **options: Any) -> Array:
    """Multiplies by a kernel that is padded to whole vectors, which is several times as fast."""
    width = kernel.shape[-1]
    spare = -width % LANES if TUNED and width > LANES // 2 else 0
    padded = jnp.pad(kernel, ((0, 0), (0, spare)))
    return jax.lax.dot_general(features, padded, *args, **options)[..., :width]


class Ensemble(nn.Module):
    """Separate networks, each with `width` outputs for every objective and action."""

    members: int
    objectives: int
    actions: int
    width: int
    hidden: tuple[int, ...] = (64, 64)

    @nn.compact
    def __call__(
        self, features: Float[Array, " feature"]
    ) -> Float[Array, "member objective action width"]:
        outputs = [
            QNetwork(self.objectives, self.actions * self.width, self.hidden)(features)
            for _ in range(self.members)
        ]
        return jnp.stack(outputs).reshape(self.members, self.objectives, self.actions, self.width)


def as_linen(module: Any) -> nn.Module:
    """Returns a Flax module of either kind as a linen one, with `init` and `apply`.

    Args:
        module: A linen module, which is returned as it is; an NNX module, whose present weights
            every seed starts from; or a class or function that makes an NNX module anew for each
            seed, as `make(rngs=rngs)` or, given the number of inputs, `make(inputs, rngs=rngs)`.
            Only an NNX module's parameters are trained, and its other state stays as it is.
    """
    if isinstance(module, nn.Module):
        return module
    nnx = sys.modules.get("flax.nnx")  # It is slow to import, and loaded if the user has a module.
    if nnx and isinstance(module, nnx.Module):
        return FromNNX(partial(_copy_of, *nnx.split(nnx.clone(module))))
    if not (_accepts(module, rngs=None) or _accepts(module, 1, rngs=None)):
        raise InputError(
            "network must be a Flax module, or make an NNX module from (rngs) or (inputs, rngs); "
            f"this {type(module).__name__} does neither"
        )
    return FromNNX(module)


class FromNNX(nn.Module):
    """Holds the parameters of the NNX module that `make` returns, each named by its path."""

    make: Callable[..., Any]

    @nn.compact
    def __call__(self, features: Float[Array, "*batch feature"]) -> Any:
        from flax import nnx

        inputs = () if _accepts(self.make, rngs=None) else features.shape[-1:]
        rngs = nnx.Rngs(self.make_rng("params") if self.is_initializing() else 0)
        module = self.make(*inputs, rngs=rngs)
        for path, parameter in nnx.to_flat_state(nnx.state(module, nnx.Param)):
            start = parameter.get_value()
            if start is not None:
                name = ".".join(map(str, path))
                parameter.set_value(self.param(name, lambda _, start=start: start))
        try:
            return module(features)
        except TypeError as error:
            raise InputError(
                f"network must take a vector of {features.shape[-1]} inputs here: {error}"
            ) from error


def _copy_of(structure: Any, state: Any, *, rngs: Any) -> Any:
    from flax import nnx

    return nnx.merge(structure, state, copy=True)


def _accepts(function: Any, *positional: Any, **named: Any) -> bool:
    """Returns whether a function or a class can be called with these arguments."""
    if isinstance(function, partial):
        return _accepts(function.func, *function.args, *positional, **function.keywords | named)
    if inspect.isclass(function):  # NNX's metaclass hides the signature of the class itself.
        return _accepts(function.__init__, None, *positional, **named)
    try:
        inspect.signature(function).bind(*positional, **named)
    except (TypeError, ValueError):
        return False
    return True
