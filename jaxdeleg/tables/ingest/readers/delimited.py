"""CSV and TSV files."""

import codecs
import csv
import io
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxdeleg.errors import InputError
from jaxdeleg.limits import check_shape
from jaxdeleg.messages import counted
from jaxdeleg.storage.streams import blocks_of, count_lines, read_bytes, reading
from jaxdeleg.tables.ingest.readers.grid import HEADER_ROWS, find_header, sheet_of
from jaxdeleg.tables.ingest.sheet import Sheet

_SEPARATORS = ",\t;|"
_HEAD_BYTES = 2**17
_BLOCK_BYTES = 2**20  # Arrow is fastest on blocks that fit a cache,
_ROW_BYTES = 2**24  # but needs each row to fit a block.


def read(path: Path, known: Collection[str]) -> Sheet:
    """Reads every cell as text. The separator is the one that shows the most `known` names."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    with reading(path, "a table"):
        _check_utf8(data)
        if b"\0" in data[:_HEAD_BYTES]:
            raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
        separator, header, names, start = _layout(data, known)
        if not any(name.strip() for name in names):
            raise InputError(f"{path}: the file is empty")
        _check_rows(data, header + 1, len(names), path)
        cells, skipped = _parse(data, start, separator, len(names), path, header + 1)

    def place(row: int) -> str:
        number = row + 1
        for each in skipped:
            number += each <= number
        return f"{path}, row {header + 1 + number}"

    # Arrow closes an open quote at the end of the file, so one cell would swallow all later rows.
    last = cells.columns[-1][-1].as_py() if cells.num_rows else ""
    if "\n" in last.strip() and data.endswith(b'"' + last.replace('"', '""').encode()):
        raise InputError(f"{place(cells.num_rows - 1)}: a quotation mark is never closed")
    return sheet_of(names, cells.columns, str(path), place)


def _check_utf8(data: bytes) -> None:
    """Lets Arrow check in place: as a Python text, the file could take four times its size."""
    ends = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        data.decode()  # Its complaint has the place.


def _layout(
    data: bytes, known: Collection[str], size: int = _HEAD_BYTES
) -> tuple[str, int, list[str], int]:
    """Returns the separator, the header's position and names, and where the rows start."""
    head = data[:size].decode(errors="ignore")
    layouts = []
    for separator in _SEPARATORS:
        stream = io.StringIO(head, newline="")
        reader, rows = csv.reader(stream, delimiter=separator, skipinitialspace=True), []
        with suppress(csv.Error):  # A cell too long for this module is no part of a header.
            for row in islice(reader, HEADER_ROWS):
                rows.append((row, stream.tell()))
        header, merit = find_header([row for row, _ in rows], known)
        names, end = rows[header] if rows else ([], len(head))
        layouts.append((merit, (separator, header, names, len(head[:end].encode()))))
    layout = max(layouts, key=lambda layout: layout[0])[1]
    if len(data) <= size or layout[-1] < len(head.encode()):
        return layout
    if size == _ROW_BYTES:
        raise ValueError("its header does not end")
    return _layout(data, known, _ROW_BYTES)


def _check_rows(data: bytes, rows_above: int, width: int, path: Path) -> None:
    """Refuses too many rows before they are parsed."""
    end = b"\n" if b"\n" in data[:_ROW_BYTES] else b"\r"
    try:
        check_shape(count_lines(data, end) - rows_above, width, path)
    except InputError:  # Count again, more slowly, without the line ends between quotation marks.
        rows, is_open = int(not data.endswith(end)), False
        for block in blocks_of(data):
            inside = np.logical_xor.accumulate(block == ord('"')) ^ is_open
            rows += int(np.count_nonzero((block == ord(end)) & ~inside))
            is_open = bool(inside[-1])
        check_shape(rows - rows_above, width, path)


def _parse(
    data: bytes, start: int, separator: str, width: int, path: Path, rows_above: int
) -> tuple[pa.Table, list[int]]:
    """Returns the rows after `start`, and the numbers of those that were skipped as blank."""
    names = [str(position) for position in range(width)]
    if start == len(data):
        return pa.table({name: pa.array([], pa.string()) for name in names}), []
    has_quotes, odd = data.find(b'"', start) >= 0, []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "error" if row.text.replace(separator, "").strip(' \t"\x1a') else "skip"

    def parse(*, threads: bool) -> pa.Table:
        odd.clear()
        return pyarrow.csv.read_csv(
            pa.py_buffer(data)[start:],
            pyarrow.csv.ReadOptions(
                column_names=names,
                block_size=_BLOCK_BYTES if threads else _ROW_BYTES,
                use_threads=threads,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )

    try:
        return parse(threads=True), []
    except pa.ArrowInvalid:
        pass  # Only a single thread knows the numbers of the rows that have another width.
    try:
        return parse(threads=False), [row.number for row in odd]
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            cause = f"a row is over {_ROW_BYTES:,} bytes long, or a quotation mark is never closed"
            raise InputError(f"{path}: {cause}") from error
        if not odd:
            raise
        raise InputError(
            f"{path}, row {rows_above + odd[-1].number}: {counted(odd[-1].actual_columns, 'cell')} "
            f"where the header has {width}; a cell that holds {separator!r} needs quotation marks"
        ) from error
