"""The protocols that `jaxdeleg.simulate` runs, and the record that they return."""

from collections.abc import Mapping
from typing import Any, Protocol

from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env.protocols import Need
from jaxdeleg.env.types import EnvParams
from jaxdeleg.tables.arrays import Items


class Record(struct.PyTreeNode):
    """The results of one seed of a simulation.

    Attributes:
        figures: Named results. Each is a scalar, or has a value for each test item, which gives a
            sounder interval.
        curves: Named series with a value for each round.
        learned: Any pytree of what was learned, such as payments or a policy.
    """

    figures: Mapping[str, Float[Array, "*item"]]
    curves: Mapping[str, Float[Array, " round"]] = struct.field(default_factory=dict)
    learned: Any = None


class Parts(struct.PyTreeNode):
    """One seed's split of a table. Test items are for evaluation only, never for fitting."""

    train: Items
    validation: Items
    test: Items
    params: EnvParams


class Simulation(Protocol):
    """A simulation that holds its own model, as a pytree. Lists in it become traced arrays."""

    def check(self) -> None:
        """Raises `InputError` if a shape or a value is wrong. It is called before any tracing."""

    def run(self, key: PRNGKeyArray) -> Record:
        """Plays one seed, under `jit` and `vmap`."""


class TableSimulation(Protocol):
    """A simulation that takes its model from a table of cached answers."""

    @property
    def needs(self) -> tuple[Need, ...]:
        """What the table must have."""

    def check(self) -> None:
        """Raises `InputError` if a setting is wrong. It is called before any tracing."""

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        """Plays one seed at one cost weight, under `jit` and `vmap`."""
