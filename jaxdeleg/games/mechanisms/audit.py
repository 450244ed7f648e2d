"""The most that one player gains by a lie, with everyone else's report fixed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from jaxdeleg.numerics.precision import tie_tolerance
from jaxdeleg.numerics.solving import select


class Misreport(struct.PyTreeNode):
    """The best report, and what it gains on the truth. Where no lie gains, it is the truth."""

    gain: Float[Array, ""]
    report: Any


def best_misreport(utility: Callable[[Any], Array], truth: Any, reports: Any) -> Misreport:
    """Tests a mechanism's truthfulness for one player, by trying every given report.

    Of equally good lies it returns the first. A gain within rounding error does not count.

    Args:
        utility: Maps a report to the player's true utility.
        truth: The honest report, as an array or a pytree.
        reports: The reports to try, along a leading axis.

    Returns:
        The best report, and its gain over the truth.
    """
    truth, reports = jax.tree.map(jnp.asarray, (truth, reports))
    honest, lying = utility(truth), jax.vmap(utility)(reports)
    best = lying.argmax()
    gain = lying[best] - honest
    gains = gain > tie_tolerance(gain) * jnp.maximum(jnp.abs(honest), jnp.abs(lying[best]))
    lie = jax.tree.map(lambda leaf: leaf[best], reports)
    return Misreport(jnp.where(gains | jnp.isnan(gain), gain, 0), select(gains, lie, truth))
