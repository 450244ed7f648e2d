"""Columns of text as integer codes, so that all later work is on a few distinct texts."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANK = -1
TEXT_TYPES = (pa.string(), pa.large_string())

Cells: TypeAlias = pa.Array | pa.ChunkedArray

_BLOCK = 2**15
_PROBE = 4096  # How many cells show whether a column has runs,
_RUN_LENGTH = 3  # and how long those must be on average to pay.


class Coded(NamedTuple):
    """A text column: its distinct texts, and each row's position among them or `BLANK`."""

    codes: np.ndarray
    texts: pa.Array

    def recode(self, codes: np.ndarray) -> np.ndarray:
        """Returns each row's entry of `codes`, which has one for each text. Blanks stay."""
        return look_up(np.concatenate([codes, [BLANK]], dtype=np.int32), self.codes)

    def strings(self) -> np.ndarray:
        """Returns each row's text, which is empty for a blank."""
        return np.append(self.texts.to_numpy(zero_copy_only=False), "")[self.codes]


def look_up(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns `table[positions]`, in blocks: NumPy would first widen all positions to 64 bits."""
    found = np.empty(len(positions), table.dtype)
    for start in range(0, len(positions), _BLOCK):
        block = slice(start, start + _BLOCK)
        table.take(positions[block], out=found[block], mode="wrap")
    return found


def is_text(kind: pa.DataType) -> bool:
    """Returns whether cells are texts, written out or as positions in a dictionary."""
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in TEXT_TYPES


def for_each_text(test: Callable[[Cells], np.ndarray], texts: Cells) -> np.ndarray:
    """Returns a test's outcome for each text. A dictionary is not written out for it."""
    if not pa.types.is_dictionary(texts.type):
        return test(texts)
    outcomes = [np.zeros(0, bool)]
    for chunk in getattr(texts, "chunks", [texts]):
        with_blank = pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.dictionary.type)])
        outcomes.append(look_up(test(with_blank), _positions(pa.chunked_array([chunk]))))
    return np.concatenate(outcomes)


def as_text(cells: Cells) -> Cells:
    """Returns cells of any type as text; a whole number has no decimal point."""
    if pa.types.is_boolean(cells.type):
        cells = pc.if_else(cells, "True", "False")
    elif pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.cast(pc.cast(cells, pa.int64(), safe=False), pa.string())
        others = pc.if_else(pc.is_nan(cells), None, pc.cast(cells, pa.string()))
        cells = pc.if_else(whole, digits, others)
    return pc.cast(cells, pa.large_string())


def is_blank(texts: Cells) -> np.ndarray:
    """Returns whether each text is missing, empty or all white space."""
    blank = pc.or_(pc.equal(pc.binary_length(texts), 0), pc.utf8_is_space(texts))
    return np.asarray(blank.fill_null(True))


def encode(cells: Cells, *, trim: bool = False) -> Coded:
    """Returns the cells as codes into their sorted distinct texts. White space alone is blank."""
    if isinstance(cells, pa.Array):
        cells = pa.chunked_array([cells])
    if pa.types.is_dictionary(cells.type):
        return _ranked(*_in_use(cells), trim)
    if len(cells) > _PROBE and _RUN_LENGTH * len(_run_starts(cells[:_PROBE])) < _PROBE:
        # Files are mostly written item by item or agent by agent, and a run needs one look-up.
        starts = _run_starts(cells)
        heads = _at(cells, starts)
        if len(pc.unique(heads[:_PROBE])) == _PROBE:  # Ids: sorting will find any that recur.
            codes, texts = _ranked(np.arange(len(heads)), heads.combine_chunks(), trim)
        else:
            codes, texts = _ranked(*(_characters(heads) or _hashed(heads)), trim)
        return Coded(codes.repeat(np.diff(starts, append=len(cells))), texts)
    return _ranked(*(_characters(cells) or _hashed(cells)), trim)


def _ranked(positions: np.ndarray, distinct: pa.Array, trim: bool) -> Coded:
    """Turns positions among some cells into codes for their sorted texts, merging equal ones."""
    distinct = pc.utf8_trim_whitespace(as_text(distinct)) if trim else as_text(distinct)
    order = pc.sort_indices(distinct).to_numpy().astype(np.intp)
    order = order[~is_blank(distinct)[order]]
    ordered = distinct.take(order)
    first = np.ones(len(order), bool)
    first[1:] = np.asarray(pc.not_equal(ordered[1:], ordered[:-1]))
    ranks = np.full(len(distinct) + 1, BLANK, np.int32)
    ranks[order] = first.cumsum() - 1
    return Coded(look_up(ranks, positions), ordered.filter(first))


def _run_starts(cells: pa.ChunkedArray) -> np.ndarray:
    changes = pc.not_equal(cells[1:], cells[:-1])
    changes = changes.fill_null(True) if changes.null_count else changes
    return np.flatnonzero(np.append(True, changes))


def _at(cells: pa.ChunkedArray, positions: np.ndarray) -> pa.ChunkedArray:
    """Takes cells by a mask, which unlike `take` does not copy the whole column first."""
    mask = np.zeros(len(cells), bool)
    mask[positions] = True
    return cells.filter(mask)


def _hashed(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Returns each cell's position among the distinct cells, and those."""
    cells = pc.dictionary_encode(cells)
    if not cells.num_chunks:
        return np.zeros(0, np.int32), pa.array([], pa.string())
    return _positions(cells), cells.chunks[-1].dictionary


def _in_use(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Does the same for cells that have dictionaries. An entry that no cell uses is blank."""
    cells = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type)).unify_dictionaries()
    positions, distinct = _hashed(cells)
    used = np.zeros(len(distinct) + 1, bool)
    used[positions] = True
    return positions, pc.if_else(used[:-1], distinct, None)


def _positions(cells: pa.ChunkedArray) -> np.ndarray:
    """Returns each cell's position in its chunk's dictionary."""
    positions = pa.chunked_array([chunk.indices for chunk in cells.chunks]).cast(pa.int32())
    return (positions.fill_null(BLANK) if positions.null_count else positions).to_numpy()


def _characters(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array] | None:
    """Does the same without hashing if every cell is one byte, as options and digits are."""
    if cells.type != pa.string() or cells.null_count or len(cells) < _PROBE:
        return None
    try:
        fixed = cells.cast(pa.binary(1))
    except pa.ArrowInvalid:
        return None
    characters = np.concatenate([chunk.view(pa.uint8()) for chunk in fixed.chunks])
    between = range(characters.min(), int(characters.max()) + 1)
    present = [chr(each) if each in between and each in characters else None for each in range(128)]
    return characters, pa.array(present, pa.string())
