"""The Q-network, and an ensemble of them."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float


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
        outputs = nn.Dense(self.objectives * (self.actions + self.dueling), kernel_init=start)(
            features
        )
        values = outputs.reshape(*outputs.shape[:-1], self.objectives, -1)
        if self.dueling:
            advantages = values[..., 1:]
            values = values[..., :1] + advantages - advantages.mean(-1, keepdims=True)
        return values * (self.output_scale or 1.0)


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
