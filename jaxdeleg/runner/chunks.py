"""How many rows run at once: on which devices, in how many threads, and in chunks of what size."""

import os
from dataclasses import dataclass
from typing import Any, Self

import jax

from jaxdeleg.runner.executables import shardings

BYTES_IN_MEMORY = 520_000_000
"""Each row copies its part of the common arrays. On a CPU, those in progress hold about this."""
COPIES_ON_DEVICE, SCRATCH_ON_DEVICE = 4, 16_000_000
"""A row on an accelerator is taken to need so many times the common arrays, and so many bytes
for its networks and buffers. A chunk that needs more is halved."""
USUAL_DEVICE_BYTES = 8_000_000_000
"""Assumed of a device that does not tell its memory."""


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
        if jax.default_backend() != "cpu":
            # With two chunks in progress, the device works while the host gathers results.
            share = (min(map(_memory, devices)) - size) // 2
            return cls(devices, 2, max(share // (COPIES_ON_DEVICE * size + SCRATCH_ON_DEVICE), 1))
        at_once = max(BYTES_IN_MEMORY // max(size, 1), 1)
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
        return jax.device_put(common, shardings(self.devices)[0])


def cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory(device: Any) -> int:
    """Returns the device's limit. What is free would vary, and with it the programs to compile."""
    return (device.memory_stats() or {}).get("bytes_limit", USUAL_DEVICE_BYTES)


def _ceil(count: int, size: int) -> int:
    return -(-count // size)
