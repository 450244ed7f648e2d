"""How many rows run at once: on which devices, in how many threads, and in chunks of what size."""

import os
from dataclasses import dataclass
from typing import Any, Self

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BYTES_IN_MEMORY = 520_000_000
"""Each row copies its part of the common arrays. The rows in progress hold about this in all."""


@dataclass(frozen=True)
class Capacity:
    """What this process can run at one time.

    Attributes:
        threads: How many chunks run side by side.
        max_rows: The most rows of one chunk that a device has the memory for.
    """

    devices: tuple[Any, ...]
    threads: int
    max_rows: int

    @classmethod
    def of(cls, common: Any, rows: int) -> Self:
        """Returns the capacity for jobs of up to so many rows, which read these common arrays."""
        devices = tuple(jax.local_devices()[:rows])
        size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(common))
        at_once = max(BYTES_IN_MEMORY // max(size, 1), 1)
        if jax.default_backend() != "cpu":
            return cls(devices, 2, at_once)
        threads = min(cores(), max(at_once // len(devices), 2))
        return cls(devices, threads, max(at_once // (threads * len(devices)), 1))

    def chunk_size(self, rows: int, max_on_cpu: int) -> int:
        """Returns a multiple of the devices that cuts the rows into nearly equal chunks."""
        per_device, most = _ceil(rows, len(self.devices)), self.max_rows
        if jax.default_backend() == "cpu":
            most = min(most, max_on_cpu, _ceil(per_device, self.threads))
        return len(self.devices) * _ceil(per_device, _ceil(per_device, most))

    def replicate(self, common: Any) -> Any:
        """Gives every device a copy of the arrays."""
        if len(self.devices) == 1:
            return common
        return jax.device_put(common, NamedSharding(Mesh(self.devices, "row"), PartitionSpec()))


def cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _ceil(count: int, size: int) -> int:
    return -(-count // size)
