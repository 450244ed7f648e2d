"""The processes of `jax.distributed` that share a sweep. They compute apart and swap results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxdeleg.errors import InputError

T = TypeVar("T")
DONE, FAILED = b"+", b"-"


@dataclass(frozen=True)
class Hosts:
    """This process's place among those at work. All must make the same calls in the same order."""

    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Self:
        """Returns all processes that `jax.distributed` has joined, or just this one."""
        return cls(jax.process_index(), jax.process_count())

    def share(self, rows: int) -> int:
        """Returns the most rows that one process gets when they are dealt out evenly."""
        return -(-rows // self.count)

    def gather(self, message: Callable[[], bytes]) -> list[bytes]:
        """Returns every process's message. Bad input in one raises in all, so that none waits."""
        if self.count == 1:
            return [message()]
        try:
            own = DONE + message()
        except (InputError, OSError) as error:
            own = FAILED + str(error).encode(errors="replace")
        lengths = process_allgather(np.uint32(len(own))).tolist()
        # Each length is compiled for, so there are only a few.
        padded = own.ljust(max(1 << max(lengths).bit_length(), 4096))
        rows = process_allgather(np.frombuffer(padded, np.uint8))
        messages = [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
        for received in messages:
            if received.startswith(FAILED):
                raise InputError(received[1:].decode())
        return [received[1:] for received in messages]

    def on_all(self, function: Callable[[], T]) -> T:
        """Calls a function in every process. A refusal in one raises in all."""
        results: list[T] = []

        def call() -> bytes:
            results.append(function())
            return b""

        self.gather(call)
        return results[0]

    def on_first(self, function: Callable[[], T]) -> T | None:
        """Calls a function in the first process only. The others get None, or its refusal."""
        return self.on_all(lambda: None if self.rank else function())


ALONE = Hosts()
