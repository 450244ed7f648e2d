"""What it takes to be a simulation: agents who respond to pay, advice or each other."""

from collections.abc import Mapping
from typing import Any, Protocol

from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.env.protocols import Need
from jaxdeleg.env.types import EnvParams
from jaxdeleg.tables.arrays import Items


class Record(struct.PyTreeNode):
    """What came of one seed.

    Attributes:
        figures: Each is one number, or one for each test item, which gives a sounder interval.
        curves: Each has a value for every round.
        learned: Any pytree of what was found, such as payments or a policy.
    """

    figures: Mapping[str, Float[Array, "*item"]]
    curves: Mapping[str, Float[Array, " round"]] = struct.field(default_factory=dict)
    learned: Any = None


class Parts(struct.PyTreeNode):
    """One seed's split of a table. Test items may be played on, but never chosen or fitted on."""

    train: Items
    validation: Items
    test: Items
    params: EnvParams


class Simulation(Protocol):
    """A pytree that holds its own model. Its numbers are traced, and lists become arrays."""

    def check(self) -> None:
        """Raises `InputError` if a shape or a value is wrong. It is called before any tracing."""

    def run(self, key: PRNGKeyArray) -> Record:
        """Plays one seed, under `jit` and `vmap`."""


class TableSimulation(Protocol):
    """The same for one that takes its model from a table."""

    @property
    def needs(self) -> tuple[Need, ...]:
        """What the table must have."""

    def check(self) -> None:
        """Raises `InputError` if a setting is wrong. It is called before any tracing."""

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        """Plays one seed at one cost weight, under `jit` and `vmap`."""
