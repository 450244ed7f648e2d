"""Reads the JSON files that carry a format's name and version."""

from pathlib import Path
from typing import Any

from jaxdeleg.errors import InputError
from jaxdeleg.tables.readers.records import document
from jaxdeleg.tables.wording import quoted


def read_json(path: Path, format: str, version: int) -> dict[str, Any]:
    """Returns a file's content, if it is of the given format and version."""
    content = document(path)
    if not isinstance(content, dict) or content.get("format") != format:
        raise InputError(f"{path}: not a {format} file")
    if (found := content.get("version")) != version:
        raise InputError(f"{path}: format version {quoted(found)}; this jaxdeleg reads {version}")
    return content
