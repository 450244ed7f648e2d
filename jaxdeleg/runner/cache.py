"""The folder in which compiled programs are kept. Whatever goes wrong with it is only a miss."""

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

VARIABLE = "JAXDELEG_CACHE"
MAX_BYTES = 1_000_000_000
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(program|\w+\.draft)|jit_.*-[0-9a-f]{64}-cache")
"""An entry, the draft of one, or an entry of JAX's own cache. No other file is ever removed."""


def folder() -> Path | None:
    """Makes and returns the cache's folder; None if it is off, out of reach or not private.

    An entry is machine code, so a folder that anyone else can write to is not used.
    """
    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() == "off":
        return None
    try:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxdeleg", "programs")
        path = Path(chosen or usual).expanduser()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path if _is_private(path.stat()) else None
    except (OSError, RuntimeError):  # The second is raised for a user without a home.
        return None


def read(home: Path, key: str) -> tuple[Any, bytes] | None:
    """Returns the header and the code that were written under a key, if they are whole."""
    path = home / f"{key}.program"
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, _, content = file.read().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)  # The entries that were used longest ago are removed first.
    header, _, code = content.partition(b"\n")
    return json.loads(header), code


def write(home: Path, key: str, header: Any, code: bytes) -> None:
    """Keeps an entry, if there is room. Other processes see all of it or nothing."""
    content = json.dumps(header).encode() + b"\n" + code
    with suppress(OSError):
        descriptor, draft = tempfile.mkstemp(".draft", f"{key}.", home)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([_checksum(key, content), b"\n", content])
            Path(draft).replace(home / f"{key}.program")
        finally:
            Path(draft).unlink(missing_ok=True)
    trim(home)


def trim(home: Path) -> None:
    """Removes the entries that were used longest ago, until the rest fit in `MAX_BYTES`."""
    files = []
    with suppress(OSError):
        for path in home.iterdir():
            if _OWN_FILE.fullmatch(path.name):
                with suppress(OSError):  # Another process may be trimming too.
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            with suppress(OSError):
                path.unlink()


def _checksum(key: str, content: bytes) -> bytes:
    """Covers the key too, so that an entry is of no use under another name."""
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.hexdigest().encode()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a user's profile private by other means.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022
