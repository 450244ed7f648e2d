"""Reads JSON documents, among them those that carry a format's name and version."""

import json
from pathlib import Path
from typing import Any

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted
from jaxdeleg.storage.streams import read_bytes, reading


def parse(data: bytes, place: object, first_line: int = 1) -> Any:
    """Returns the value of one JSON document."""
    with reading(place, "JSON"):
        try:
            return json.loads(data.decode("utf-8-sig"))
        except json.JSONDecodeError as error:
            line = first_line + error.lineno - 1
            raise InputError(f"{place}, line {line}: not valid JSON: {error.msg}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{place}: not UTF-8 text; save the file as UTF-8") from error


def document(path: Path) -> Any:
    """Returns the value of a JSON file."""
    return parse(read_bytes(path), path)


def read_json(path: Path, format: str, version: int) -> dict[str, Any]:
    """Returns a file's content, if it is of the given format and version."""
    content = document(path)
    if not isinstance(content, dict) or content.get("format") != format:
        raise InputError(f"{path}: not a {format} file")
    if (found := content.get("version")) != version:
        raise InputError(f"{path}: format version {quoted(found)}; this jaxdeleg reads {version}")
    return content
