"""Tables in JSON: a record on each line, a list of records, or an object that holds them."""

import codecs
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from jaxdeleg.errors import InputError
from jaxdeleg.limits import ROWS, SPARSE_VALUES, VALUES, check_limit, check_shape
from jaxdeleg.storage.formats import parse
from jaxdeleg.storage.streams import count_lines, format_of, read_bytes, reading
from jaxdeleg.tables.ingest.readers.envelope import unwrap
from jaxdeleg.tables.ingest.readers.grid import column_of, sheet_of
from jaxdeleg.tables.ingest.sheet import Sheet

_BLOCK_BYTES = 2**24
_PROBES = 1000  # The number of records that are sampled to find the fields.
_TYPES = {str: pa.string(), int: pa.float64(), float: pa.float64(), bool: pa.bool_()}


def records(data: bytes, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the place and the content of each object in JSON Lines or in a JSON list."""
    if _is_list(data):
        values = ((f"record {number}", value) for number, value in enumerate(parse(data, path), 1))
    else:
        values = ((f"line {number}", parse(line, path, number)) for number, line in _lines(data))
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{path}, {place}: not a JSON object")
        yield f"{path}, {place}", value


def read(path: Path, known: Collection[str]) -> Sheet:
    """Reads a table with a record for each row. A nested value becomes a cell of JSON."""
    data = read_bytes(path)
    is_list, is_object = _is_list(data), _is_object(data, path)

    def place(row: int) -> str:
        if is_list or is_object:
            return f"{path}, record {row + 1}"
        return f"{path}, line {next(islice(_lines(data), row, None), (row + 1,))[0]}"

    if is_list or is_object:  # Braces within texts count too, so this is an upper bound.
        check_limit(ROWS, data.count(b"{"), path)
    elif (cells := _uniform(_as_lines(data), path)) is not None:
        return sheet_of(cells.column_names, cells.columns, str(path), place)
    if is_object:
        rows, root = unwrap(parse(data, path), known, path)
    else:
        rows, root = [record for _, record in records(data, path)], ""
    names = list(dict.fromkeys(name for row in rows for name in row))
    _check_shape(len(rows), len(names), data, path)
    with reading(path, "JSON"):
        columns = [column_of(row.get(name) for row in rows) for name in names]
    return replace(sheet_of(names, columns, str(path), place), root=root)


def _is_object(data: bytes, path: Path) -> bool:
    """Returns whether a file is one object, and not an object on each line."""
    if format_of(path) != ".json" or _is_list(data):
        return False
    lines = [line for _, line in islice(_lines(data), 2)]
    return len(lines) == 1 or (len(lines) == 2 and not lines[0].endswith(b"}"))


def _is_list(data: bytes) -> bool:
    return data[:1024].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def _check_shape(rows: int, fields: int, data: bytes, path: Path) -> None:
    """Applies a lower limit to sparse JSON, where a small file could make a huge table."""
    check_shape(rows, fields, path, SPARSE_VALUES if rows * fields > len(data) else VALUES)


def _as_lines(data: bytes) -> bytes:
    data = data.removeprefix(codecs.BOM_UTF8)
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    lines = enumerate(BytesIO(_as_lines(data)), 1)
    return ((number, line.rstrip()) for number, line in lines if line.strip())


def _uniform(data: bytes, path: Path) -> pa.Table | None:
    """Reads JSON Lines quickly, or returns None if a field is nested or changes its type.

    Arrow is told the fields. Left to find them, it reads texts as dates, and makes a column for
    every name however many there are.
    """
    for stride in (len(data) // _PROBES, 0):  # Only a rare field needs a look at every record.
        fields = _fields(data, stride)
        _check_shape(count_lines(data), len(fields), data, path)
        if not fields:
            break
        if (cells := _typed(data, fields)) is not None:
            return cells
    return None


def _typed(data: bytes, fields: dict[str, pa.DataType]) -> pa.Table | None:
    """Parses with Arrow. Returns None if a field does not fit, or an integer would be rounded."""
    try:
        cells = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(True, _BLOCK_BYTES),
            pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="error"),
        )
        cells.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    numbers = (column.to_numpy() for column in cells.columns if column.type == pa.float64())
    return None if any((abs(column) >= 2**53).any() for column in numbers) else cells


def _fields(data: bytes, stride: int) -> dict[str, pa.DataType]:
    """Returns the fields of records `stride` bytes apart, or none unless all are plain."""
    fields: dict[str, pa.DataType | None] = {}
    start = 0
    while start < len(data):
        end = data.find(b"\n", start) + 1 or len(data)
        try:
            for name, value in json.loads(data[start:end].strip() or b"{}").items():
                fields[name] = fields.get(name) if value is None else _TYPES[type(value)]
        except (ValueError, RecursionError, AttributeError, KeyError):
            return {}
        start = data.find(b"\n", end - 1 + stride) + 1 or len(data)
    return {name: kind or pa.string() for name, kind in fields.items()}
