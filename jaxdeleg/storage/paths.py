"""Checks and writes the paths that users give. Every error names its path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxdeleg.errors import InputError


def as_path(value: object, what: str) -> Path:
    """Returns an argument as a path, with `~` expanded."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{what} must be a path, not of type {type(value).__name__}")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise InputError(f"{what} must be a path, not {text!r}")
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path's own fails on a name like `~$a`.


@contextmanager
def accessing(path: object) -> Iterator[None]:
    """Turns an `OSError` on a path, or on one inside it, into an `InputError`."""
    try:
        with writing(path):
            yield
    except OSError as error:
        raise InputError(explained(error)) from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Adds the path to an `OSError` that names none, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def explained(error: OSError) -> str:
    """Returns the path and the cause of a system error, without its number."""
    cause = error.strerror or " ".join(map(str, error.args))
    return f"{error.filename}: {cause}" if error.filename else cause


def write_file(path: Path, content: bytes | str) -> None:
    """Writes a new file, text in UTF-8. If that fails, no part of the file is left."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    file = path.open("xb")
    try:
        with writing(path), file:
            file.write(data)
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise


def claim_folder(folder: object, advice: str = "") -> Path:
    """Creates a folder for output. An existing one must be empty, so nothing is overwritten."""
    path = as_path(folder, "the folder")
    with accessing(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path}: already exists and is not an empty folder{advice}")
        path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK | os.X_OK):
        raise InputError(f"{path}: no permission to write in it{advice}")
    return path
