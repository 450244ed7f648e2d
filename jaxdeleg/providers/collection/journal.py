"""The record of every call that `collect` made for a folder. Lines are added and never changed.

Each run writes a file of its own, so a line that a kill cut short is the last of its file.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import filelock

from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import claim_folder, writing

CALLS = "calls"
VERSION = 1
RESERVE_BYTES = 2**24
"""Disk space that is held back, so that replies in flight can be saved when the disk fills."""

Entry = dict[str, Any]


def read_journal(folder: Path) -> Iterator[Entry]:
    """Yields the entries of a folder's journal, the oldest first."""
    for path in _files(folder):
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    entry = json.loads(line)
                    is_known = entry["version"] == VERSION
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise InputError(f"{path}, line {number}: damaged; delete the line") from None
                if not is_known:
                    raise InputError(f"{path}: written by a later release of jaxdeleg")
                yield entry


class Journal:
    """Adds entries to a folder's journal.

    Attributes:
        added: How many entries it was given.
        error: Why a write failed, if one did. No further call should be made then.
        lost: How many entries could not be saved even in the reserve.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.reserve = folder, folder / CALLS / "reserve"
        self.error: OSError | None = None
        self.added = self.lost = 0
        self._file: FileIO | None = None

    def add(self, entry: Entry) -> None:
        """Hands an entry to the system at once, so that it outlasts this process."""
        line = json.dumps({"version": VERSION, **entry}, separators=(",", ":")).encode() + b"\n"
        self.added += 1
        for _ in range(2):  # The second try has a new file, and the room of the reserve.
            try:
                return self._write(line)
            except OSError as error:
                self.error = self.error or error
                self.close()
        self.lost += 1
        return None

    def sync(self) -> None:
        """Makes the entries outlast a loss of power as well."""
        if self._file:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Ends the current file, and frees the reserve."""
        with suppress(OSError):
            self.sync()
        with suppress(OSError):
            self.reserve.unlink()
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None

    def _write(self, line: bytes) -> None:
        with writing(self.folder / CALLS):
            if self._file is None:
                number = max((int(path.stem) for path in _files(self.folder)), default=0) + 1
                self._file = FileIO(self.folder / CALLS / f"{number:06}.log", "x")
            while line:
                line = line[self._file.write(line) :]


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """Claims a new folder, or one that `collect` wrote, for this process alone."""
    lock = filelock.FileLock(folder / CALLS / "lock", blocking=False)
    if not _is_ours(folder):
        claim_folder(folder, ", nor one that collect wrote; choose another --out")
        (folder / CALLS).mkdir(exist_ok=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder}: another collect is writing to it") from None
    journal = Journal(folder)
    try:
        (folder / CALLS / "journal").touch()
        with suppress(OSError):  # Random bytes take their room also where files are compressed.
            size = min(RESERVE_BYTES, shutil.disk_usage(folder).free // 2)
            journal.reserve.write_bytes(os.urandom(size))
        yield journal
    finally:
        journal.close()
        lock.release()


def _is_ours(folder: Path) -> bool:
    """Also knows a folder whose first run was killed before it could leave its mark."""
    calls = folder / CALLS
    if not calls.is_dir():
        return False
    inside = {path.name for path in calls.iterdir()}
    return "journal" in inside or (inside <= {"lock"} and [*folder.iterdir()] == [calls])


def _files(folder: Path) -> list[Path]:
    return sorted((folder / CALLS).glob("[0-9]" * 6 + ".log"))
