"""Dictionary encoding of text columns, so that later work is done once for each distinct text."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANK = -1
TEXT_TYPES = (pa.string(), pa.large_string())

Cells: TypeAlias = pa.Array | pa.ChunkedArray

_PROBE = 4096  # The number of cells that are checked for runs of equal values.
_RUN_LENGTH = 3  # Run-length encoding saves time from this mean length on.


class Coded(NamedTuple):
    """A text column: its distinct texts, and each row's position among them or `BLANK`."""

    codes: np.ndarray
    texts: pa.Array

    def recode(self, mapping: np.ndarray) -> np.ndarray:
        """Maps each row's code through `mapping`, which has an entry for each text."""
        return recode(self.codes, mapping)

    def strings(self) -> np.ndarray:
        """Returns each row's text, which is empty for a blank."""
        return np.append(self.texts.to_numpy(zero_copy_only=False), "")[self.codes]


def recode(codes: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Returns `mapping[codes]`, in which `BLANK` stays `BLANK`."""
    return np.concatenate([mapping, [BLANK]], dtype=np.int32)[codes]


def is_text(kind: pa.DataType) -> bool:
    """Returns whether an Arrow type holds text, plain or dictionary-encoded."""
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in TEXT_TYPES


def for_each_text(test: Callable[[Cells], np.ndarray], texts: pa.ChunkedArray) -> np.ndarray:
    """Applies a vectorised test to texts. Of a dictionary array, only the dictionary is tested."""
    if not pa.types.is_dictionary(texts.type):
        return test(texts)
    outcomes = [np.zeros(0, bool)]
    for chunk in texts.chunks:
        with_blank = pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.dictionary.type)])
        outcomes.append(test(with_blank)[_positions(pa.chunked_array([chunk]))])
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
    if len(cells) > _PROBE and _RUN_LENGTH * _run_starts(cells[:_PROBE]).sum() < _PROBE:
        # Most files are sorted by item or by agent, so only the first cell of a run is encoded.
        is_start = _run_starts(cells)
        starts, heads = np.flatnonzero(is_start), cells.filter(is_start)
        if len(pc.unique(heads[:_PROBE])) == _PROBE:  # Mostly distinct, so hashing gains nothing.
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
    return Coded(ranks[positions], ordered.filter(first))


def _run_starts(cells: pa.ChunkedArray) -> np.ndarray:
    """Marks the cells that differ from the one before."""
    changes = pc.not_equal(cells[1:], cells[:-1])
    return np.append(True, changes.fill_null(True) if changes.null_count else changes)


def _hashed(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Returns each cell's position among the distinct cells, and the distinct cells."""
    cells = pc.dictionary_encode(cells)
    if not cells.num_chunks:
        return np.zeros(0, np.int32), pa.array([], pa.string())
    return _positions(cells), cells.chunks[-1].dictionary


def _in_use(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Like `_hashed`, for dictionary-encoded cells. Unused dictionary entries become blank."""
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
    """A faster `_hashed` for one-byte cells, such as option letters. None for other cells."""
    if cells.type != pa.string() or cells.null_count or len(cells) < _PROBE:
        return None
    try:
        fixed = cells.cast(pa.binary(1))
    except pa.ArrowInvalid:
        return None
    characters = np.concatenate([chunk.view(pa.uint8()) for chunk in fixed.chunks])
    between = range(characters.min(), int(characters.max()) + 1)
    present = [chr(byte) if byte in between and byte in characters else None for byte in range(128)]
    return characters, pa.array(present, pa.string())
