"""The bytes of a file or of an archive, within the size limits."""

import gzip
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxdeleg.errors import InputError
from jaxdeleg.limits import ARCHIVE_BYTES, FILE_BYTES, LIMITS, check_limit
from jaxdeleg.messages import quoted

_BLOCK = 2**18
_MAX_DEFLATED = 1032  # The most bytes that one byte of a gzip file can unpack to.
_ZIP_METHODS = (0, 8, 93)  # None, Deflate and Zstandard.
_ZIP_BLOCK = 2**12


def format_of(path: Path) -> str:
    """Returns a file's ending in lower case, without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """Returns a file's name without its ending and any `.gz`."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


@contextmanager
def reading(path: object, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns the errors that a parsing library raises for a bad file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        pa.ArrowException,
        zipfile.BadZipFile,
        zlib.error,
        *errors,
    ) as error:
        cause = getattr(error, "strerror", None) or quoted(error, 200)
        raise InputError(f"{path}: cannot be read as {kind}: {cause}") from error


def read_bytes(path: Path) -> bytes:
    """Returns a file's content, unpacked if its name ends in `.gz`."""
    with reading(path, "a file"), path.open("rb") as file:
        check_limit(FILE_BYTES, size := path.stat().st_size, path)
        if path.suffix.lower() != ".gz":
            return file.read() if size else b"".join(_blocks(file, path))  # A pipe has no size.
        with gzip.open(file) as stream:
            if size * _MAX_DEFLATED <= LIMITS[FILE_BYTES]:
                return b"".join(_blocks(stream, path))
            size = sum(map(len, _blocks(stream, path)))  # Measured before any of it is kept.
            stream.seek(0)
            return stream.read(size)


def blocks_of(data: bytes) -> Iterable[np.ndarray]:
    """Returns the bytes as arrays that fit the CPU's cache, without copying them."""
    values = np.frombuffer(data, np.uint8)
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))


def count_lines(data: bytes, end: bytes = b"\n") -> int:
    """Returns the number of lines, several times faster than `bytes.count`."""
    ends = sum(int(np.count_nonzero(block == ord(end))) for block in blocks_of(data))
    return ends + (not data.endswith(end))


def check_archive(archive: Any, path: Path) -> None:
    """Refuses a zip archive that would unpack to more than the limits."""
    sizes = [member.file_size for member in archive.infolist()]
    check_limit(ARCHIVE_BYTES, sum(sizes), path)
    check_limit(FILE_BYTES, max(sizes, default=0), path)
    if any(member.compress_type not in _ZIP_METHODS for member in archive.infolist()):
        raise InputError(f"{path}: packed by another method than Deflate or Zstandard")


def read_member(archive: Any, member: str | zipfile.ZipInfo) -> bytes:
    """Returns a zip member. Only in small reads does `zipfile` stop at its declared size."""
    with archive.open(member) as stream:
        return b"".join(iter(partial(stream.read, _ZIP_BLOCK), b""))


def _blocks(stream: Any, path: Path) -> Iterator[bytes]:
    size = 0
    while block := stream.read(_BLOCK):
        check_limit(FILE_BYTES, size := size + len(block), path)
        yield block
