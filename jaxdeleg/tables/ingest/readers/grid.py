"""Shared by the table readers: finding the header, converting cells and dropping blank rows."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.errors import InputError
from jaxdeleg.limits import NAME_LENGTH, check_limit, check_shape
from jaxdeleg.messages import quoted, storable
from jaxdeleg.tables.codes import Cells, for_each_text, is_blank, is_text
from jaxdeleg.tables.ingest.columns import key
from jaxdeleg.tables.ingest.sheet import Sheet

HEADER_ROWS = 50
"""The header must be within this many first rows."""
_FLOATS = (float, np.floating)


def find_header(rows: Sequence[Sequence[object]], known: Collection[str]) -> tuple[int, tuple]:
    """Returns the position of the likeliest header, and a measure of how likely it is.

    That is the first row, as wide as the usual one, with a known name in it. A title or a line
    such as "Model:, all" above it is narrower, or has fewer names than the row that follows.
    """
    known, longest = set(known), max(map(len, rows), default=0)
    filled, names = [], []
    for row in rows:
        filled.append(sum(bool(str(cell).strip()) for cell in row))
        names.append(len({key(cell) for cell in {*row} if len(str(cell)) < 100} & known))
        if len(names) == 1 and names[0] > 1 and 2 * filled[0] > longest:
            break  # No later row can score more.
    widest = max(filled, default=0)
    scores = [
        (min(count, 2), width if count == 1 else count and 2 * width > widest, width > 1, width > 0)
        for count, width in zip(names, filled, strict=True)
    ]
    if not scores:
        return 0, ()
    best = scores.index(max(scores))
    return best, (names[best], filled[best])


def column_of(values: Iterable[object]) -> pa.Array:
    """Returns Python values of any mix of types as text. None and NaN are missing."""
    texts = [
        value if type(value) is str and value.isascii() else text_of(value) for value in values
    ]
    return pa.array(texts, pa.large_string())


def text_of(value: object) -> str | None:
    """Returns a cell as text: a whole number without a point, a list or a mapping as JSON."""
    if isinstance(value, _FLOATS):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else storable(str(value))


def sheet_of(
    names: Sequence[object],
    columns: Sequence[pa.Array | pa.ChunkedArray],
    source: str,
    place: Callable[[int], str],
) -> Sheet:
    """Returns the columns as a sheet, without blank rows and repeats of the header."""
    check_shape(len(columns[0]) if columns else 0, len(columns), source)
    cells = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        name = storable(str(name)).strip() or f"Unnamed: {position}"
        check_limit(NAME_LENGTH, len(name), source)
        if name in cells:
            raise InputError(f"{source}: two columns are called {quoted(name)}")
        if pa.types.is_dictionary(column.type) and not is_text(column.type):
            column = column.cast(column.type.value_type)
        cells[name] = column if _is_plain(column.type) else column_of(column.to_pylist())
    if not cells:
        raise InputError(f"{source}: the table is empty")
    sheet = Sheet(pa.table(cells), source, place)
    is_filler = _filler_rows(sheet.cells)
    if is_filler.all():
        raise InputError(f"{source}: no rows below the header")
    return sheet.where(~is_filler)


def _filler_rows(cells: pa.Table) -> np.ndarray:
    """Marks the rows that are blank or repeat the header."""
    is_filler = np.ones(len(cells), bool)
    for name in cells.column_names:
        column = cells[name]
        if is_text(column.type):
            is_empty = for_each_text(partial(_is_blank_or_header, name), column)
        else:
            is_empty = np.asarray(pc.is_null(column, nan_is_null=True))
        if not is_empty.any():
            return np.zeros(len(is_filler), bool)
        is_filler[is_filler], cells = is_empty, cells if is_empty.all() else cells.filter(is_empty)
    return is_filler


def _is_blank_or_header(name: str, column: Cells) -> np.ndarray:
    return is_blank(column) | np.asarray(pc.equal(column, name).fill_null(False))


def _is_plain(kind: pa.DataType) -> bool:
    numbers = (pa.bool_(), pa.float32(), pa.float64())
    return is_text(kind) or pa.types.is_integer(kind) or kind in numbers
