"""Facility location on [0, 1]: one shared point for agents who each want it near their own."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_choice, check_count, check_shape, check_size
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.numerics.array_api import ratio
from jaxdeleg.numerics.precision import favoured_best, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import status_of

RULES = ("nash", "median", "midrange", "gini", "clip")
MAX_ENTRIES = 50_000_000


class Facility(struct.PyTreeNode):
    """A location, each agent's utility `1 - distance`, and the four measures of welfare."""

    location: Float[Array, ""]
    utilities: Float[Array, " agent"]
    product: Float[Array, ""]
    total: Float[Array, ""]
    minimum: Float[Array, ""]
    equality: Float[Array, ""]  # 1 less the Gini index.
    status: Int[Array, ""]


@solver("points", static=("rule", "resolution"))
def facility_location(points: Numbers, rule: str = "nash", *, resolution: int = 200) -> Facility:
    """Chooses a location by one of five rules.

    Args:
        points: Each agent's ideal point, or NaN for an agent that takes no part.
        rule: "nash" maximises the product of utilities, "median" their total, "midrange" their
            minimum and "gini" their equality. "clip" takes the point between the extremes that is
            nearest to 1/2. No lie gains under "median" (the lower of two) and "clip".
        resolution: "gini" searches the multiples of `1 / resolution`.

    Returns:
        The location and its welfare. A point outside [0, 1], or no point at all, gives `FAILED`.
    """
    _check(points, rule, resolution)
    location = _locate(points, rule, resolution)
    utilities = 1 - jnp.abs(location - points)
    valid = ~jnp.isnan(points).all() & ~((points < 0) | (points > 1)).any()
    measures = jnp.nanprod(utilities), jnp.nansum(utilities), jnp.nanmin(utilities)
    return Facility(location, utilities, *measures, _equality(utilities), status_of(valid))


@solver("points", static=("rule", "resolution"))
def facility_misreport(points: Numbers, rule: str = "nash", *, resolution: int = 200) -> Misreport:
    """Tests whether a rule of `facility_location` is strategyproof at given points.

    Args:
        points: Each agent's true ideal point.
        rule: As in `facility_location`.
        resolution: The false points to try are the multiples of `1 / resolution`.

    Returns:
        Each agent's best report, and its gain.
    """
    _check(points, rule, resolution, audited=True)

    def audit(agent: Array) -> Misreport:
        def utility(claim: Array) -> Array:
            location = _locate(points.at[agent].set(claim), rule, resolution)
            return 1 - jnp.abs(location - points[agent])

        return best_misreport(utility, points[agent], _grid(points, resolution))

    return jax.lax.map(audit, jnp.arange(len(points)))


def _check(points: Array, rule: str, resolution: int, audited: bool = False) -> None:
    check_shape("points", points, agents=None)
    check_choice("rule", rule, *RULES)
    check_count("resolution", resolution)
    entries = len(points) * (resolution + 1) ** (audited + (rule == "gini"))
    check_size("This search", entries, "utilities", MAX_ENTRIES, "Lower the resolution.")


def _grid(like: Array, resolution: int) -> Float[Array, " point"]:
    return jnp.arange(resolution + 1, dtype=like.dtype) / resolution


def _locate(points: Array, rule: str, resolution: int) -> Float[Array, ""]:
    low, high = jnp.nanmin(points), jnp.nanmax(points)
    if rule == "median":
        return jnp.sort(points)[((~jnp.isnan(points)).sum() - 1) // 2]
    if rule == "midrange":
        return (low + high) / 2
    if rule == "clip":
        return jnp.clip(0.5, low, high)
    if rule == "gini":
        grid = _grid(points, resolution)
        utilities = 1 - jnp.abs(grid[:, None] - points)
        equality = jax.vmap(_equality)(utilities)
        return grid[favoured_best(equality, jnp.nansum(utilities, 1), tie_tolerance(points))]

    # The log of the product is concave. Its slope finds the top to full precision, where
    # comparing values would lose half the digits.
    def halve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, reach = state
        slope = jnp.nansum(jnp.sign(points - middle) / (1 - jnp.abs(points - middle)))
        return middle + jnp.where(slope > 0, reach, -reach), reach / 2

    start = (low + high) / 2, (high - low) / 4
    return jax.lax.fori_loop(0, jnp.finfo(points.dtype).nmant + 1, halve, start)[0]


def _equality(utilities: Float[Array, " agent"]) -> Float[Array, ""]:
    count = (~jnp.isnan(utilities)).sum()
    spread = jnp.nansum(jnp.sort(utilities) * (2 * jnp.arange(len(utilities)) + 1 - count))
    return 1 - ratio(spread, count * jnp.nansum(utilities))
