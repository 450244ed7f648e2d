"""One answer for each item from many votes, without labels. It does not import JAX."""

from jaxdeleg.aggregation.consensus import aggregate
from jaxdeleg.aggregation.methods import METHODS

__all__ = ["METHODS", "aggregate"]
