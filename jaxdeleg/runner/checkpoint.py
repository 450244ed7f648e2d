"""A sweep's finished chunks: shared among its processes, and kept in a folder to resume from."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from jaxtyping import Int

from jaxdeleg.errors import InputError
from jaxdeleg.runner.fingerprints import difference
from jaxdeleg.runner.hosts import ALONE, Hosts
from jaxdeleg.storage.formats import read_json
from jaxdeleg.storage.paths import accessing, writing
from jaxdeleg.storage.streams import read_bytes

FORMAT, VERSION = "jaxdeleg-checkpoint", 1
MANIFEST, PARTIAL = "sweep.json", ".partial"


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some finished rows of one job.

    Attributes:
        leaves: The arrays of the result, each with a leading axis of rows.
    """

    job: int
    rows: Int[np.ndarray, " row"]
    seconds: float
    leaves: list[np.ndarray]

    def to_bytes(self) -> bytes:
        """Returns the chunk in safetensors. A type that NumPy lacks, as bfloat16, goes as bits."""
        named = {"job": self.job, "rows": self.rows, "seconds": self.seconds}
        for index, leaf in enumerate(self.leaves):
            named[str(index)] = leaf.view(f"u{leaf.itemsize}") if leaf.dtype.kind == "V" else leaf
        return safetensors.numpy.save(
            {key: np.array(array, order="C") for key, array in named.items()}
        )

    def fits(self, sizes: Sequence[int]) -> bool:
        """Returns whether it can be part of jobs with these numbers of rows."""
        return (
            0 <= self.job < len(sizes)
            and self.rows.dtype.kind == "i"
            and self.rows.ndim == 1
            and all(leaf.shape[:1] == self.rows.shape for leaf in self.leaves)
            and bool(((self.rows >= 0) & (self.rows < sizes[self.job])).all())
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        named = safetensors.numpy.load(data)
        job, rows, seconds = (named.pop(key) for key in ("job", "rows", "seconds"))
        return cls(int(job), rows, float(seconds), [named[str(i)] for i in range(len(named))])


@dataclass(frozen=True)
class Ledger:
    """Where finished chunks go. Only the first process reads or writes the folder."""

    hosts: Hosts = ALONE
    folder: Path | None = None

    def open(self, manifest: Mapping[str, Any]) -> None:
        """Starts the folder, or checks that it and all processes hold the same sweep."""
        text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, indent=1).encode()
        first, *others = map(json.loads, self.hosts.gather(lambda: text))
        for rank, other in enumerate(others, 1):
            if found := difference(first, other):
                raise InputError(f"process {rank} runs another sweep than process 0: {found}")
        if folder := self.folder:
            self.hosts.on_first(lambda: _open(folder, text))

    def saved(self, sizes: Sequence[int]) -> Iterator[Chunk]:
        """Yields the chunks of earlier runs, given the number of rows of each job."""
        if self.folder:
            files = iter(() if self.hosts.rank else sorted(self.folder.glob("*.safetensors")))
            while data := self.hosts.gather(lambda: _read(next(files, None), sizes))[0]:
                yield Chunk.from_bytes(data)

    def enter(self, own: Iterator[Chunk]) -> list[Chunk]:
        """Waits for the next chunk of each process that has one left, and saves them."""
        if self.hosts.count == 1:
            chunks = [next(own)]
        else:
            messages = self.hosts.gather(lambda: next(map(Chunk.to_bytes, own), b""))
            chunks = [Chunk.from_bytes(message) for message in messages if message]
        if self.folder and self.hosts.rank == 0:
            for chunk in chunks:
                _write(self.folder / f"{chunk.job}-{chunk.rows[0]}.safetensors", chunk.to_bytes())
        return chunks


def _open(folder: Path, manifest: bytes) -> None:
    with accessing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        entries = list(folder.iterdir())
    if folder / MANIFEST in entries:
        old, new = read_json(folder / MANIFEST, FORMAT, VERSION), json.loads(manifest)
        if found := difference(dict.fromkeys(new) | old, new):  # The release is compared first.
            found = found if found.isprintable() else repr(found)
            raise InputError(f"{folder}: cannot resume with another table or settings: {found}")
    elif any(entry.suffix != PARTIAL for entry in entries):
        raise InputError(f"{folder}: not empty, and not the checkpoint of a sweep")
    else:
        with accessing(folder):
            _write(folder / MANIFEST, manifest)


def _read(path: Path | None, sizes: Sequence[int]) -> bytes:
    if path is None:
        return b""
    data = read_bytes(path)
    with suppress(safetensors.SafetensorError, KeyError, TypeError, ValueError, OverflowError):
        if Chunk.from_bytes(data).fits(sizes):
            return data
    raise InputError(f"{path}: damaged; delete it, and its seeds will run again")


def _write(path: Path, data: bytes) -> None:
    """Leaves the whole file or none, whenever the process or the machine stops."""
    draft = path.with_suffix(f".{os.getpid()}{PARTIAL}")
    with writing(path), draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
