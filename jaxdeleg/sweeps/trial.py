"""What a sweep records of one learner: its policies, and their outcome on each held-out item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import ArrayLike, Float

from jaxdeleg.env import Metrics


class Outcomes(struct.PyTreeNode):
    """What a policy did on the items of one part, which are in the split's order.

    Attributes:
        probability: The policy's own chance that its verdict is right.
        latency: None if the table has none.
        asks_by_agent: The mean number of calls to each agent.
    """

    score: Float[Any, "*batch item"]
    cost: Float[Any, "*batch item"]
    probability: Float[Any, "*batch item"]
    latency: Float[Any, "*batch item"] | None
    asks_by_agent: Float[Any, "*batch agent"]

    def first(self, items: int) -> "Outcomes":
        """Returns the outcomes of the first so many items, which drops the padding."""
        by_item = {
            name: getattr(self, name) for name in ("score", "cost", "probability", "latency")
        }
        return self.replace(
            **{name: values[..., :items] for name, values in by_item.items() if values is not None}
        )


class Trial(struct.PyTreeNode):
    """A learner's results. Each leaf but `cost_scale` has the leading axes `[seed, weight]`.

    Attributes:
        online: Whether the policy learned from the labels of held-out items as it went.
    """

    policy: Any
    metrics: Metrics
    validation: Outcomes
    test: Outcomes
    cost_scale: Float[ArrayLike, "*seed"]
    online: bool = struct.field(pytree_node=False, default=False)

    def outcomes(self, part: str) -> Outcomes:
        """Returns the outcomes on "validation" or "test" items."""
        return {"validation": self.validation, "test": self.test}[part]

    def rewards(
        self, cost_weights: Sequence[float], part: str
    ) -> Float[np.ndarray, "seed weight item"]:
        """Returns the reward on each "validation" or "test" item."""
        outcomes = self.outcomes(part)
        weights = np.array(cost_weights, outcomes.cost.dtype)[:, None]
        return outcomes.score - weights * (outcomes.cost / np.reshape(self.cost_scale, (-1, 1, 1)))
