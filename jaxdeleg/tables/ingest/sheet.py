"""`Sheet`: an Arrow table that can name the file and row of each cell in an error."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.errors import InputError
from jaxdeleg.limits import CELL_BYTES, LIMITS, MAX_AMOUNT, ROWS, check_limit
from jaxdeleg.messages import printable, quoted
from jaxdeleg.tables.codes import BLANK, Cells, Coded, as_text, encode, is_blank, is_text

NO_AMOUNT = f"is negative or above {MAX_AMOUNT:g}"

_MISSING = ("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "none", "null")
_VERDICTS = {"true": 1, "yes": 1, "correct": 1, "false": 0, "no": 0, "incorrect": 0}
_CURRENCY_AND_SPACES = re.compile(r"[\s$€£¥'\u2019]|usd|eur|gbp")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}


@dataclass(frozen=True)
class Sheet:
    """Named columns of any type.

    Attributes:
        cells: The columns.
        name: What to call the whole sheet in a message.
        place: Maps a row's index to its file and position, for messages.
        notes: What was skipped or assumed in reading it.
        path: The file that it was read from, if any.
        root: The dotted path to the records within a JSON object.
    """

    cells: pa.Table
    name: str
    place: Callable[[int], str]
    notes: tuple[str, ...] = ()
    path: Path | None = None
    root: str = ""

    def __len__(self) -> int:
        return self.cells.num_rows

    def __contains__(self, column: str) -> bool:
        return column in self.names

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return self.cells.column_names

    def select(self, columns: Collection[str]) -> Self:
        """Returns the sheet with only these columns. It ignores names that the sheet lacks."""
        return replace(self, cells=self.cells.select([n for n in self.names if n in columns]))

    def with_column(self, name: str, values: Cells) -> Self:
        """Returns the sheet with a column added or replaced."""
        others = self.cells.drop_columns(name) if name in self else self.cells
        return replace(self, cells=others.append_column(name, values))

    def with_notes(self, *notes: str) -> Self:
        """Returns the sheet with further notes."""
        return replace(self, notes=(*self.notes, *notes))

    def reject(self, wrong: np.ndarray, cause: str, column: str | None = None) -> None:
        """Raises `InputError` at the first row marked `wrong`, if there is one.

        With a `column`, the message quotes that row's cell before the `cause`.
        """
        if wrong.any():
            row = int(wrong.argmax())
            value = f"{printable(column)} {quoted(self.cells[column][row])} " if column else ""
            raise InputError(f"{self.place(row)}: {value}{cause}")

    def where(self, keep: np.ndarray) -> Self:
        """Returns the rows that a mask keeps. Messages still name their original positions."""
        if keep.all():
            return self
        place = self.place
        return replace(
            self,
            cells=self.cells.filter(keep),
            place=lambda row: place(int(np.flatnonzero(keep)[row])),
        )

    def coded(self, column: str, *, trim: bool = True) -> Coded:
        """Returns a column as text, with the distinct texts sorted. A missing one is all blank."""
        if column not in self:
            return Coded(np.full(len(self), BLANK, np.int32), pa.array([], pa.large_string()))
        coded = encode(self.cells[column], trim=trim)
        sizes = pc.binary_length(coded.texts).to_numpy()
        if sizes.max(initial=0) > LIMITS[CELL_BYTES]:
            longest = self.place(int((coded.codes == sizes.argmax()).argmax()))
            check_limit(CELL_BYTES, int(sizes.max()), longest)
        return _whole_ids(coded) if column == "item" else coded

    def ids(self, column: str) -> Coded:
        """Like `coded`, for a column in which no cell may be blank."""
        coded = self.coded(column)
        self.reject(coded.codes == BLANK, f"the {column} is blank")
        return coded

    def numbers(self, column: str) -> np.ndarray:
        """Returns a column as floats, NaN where it is blank or missing."""
        return self.all_numbers([column])[column] if column in self else np.full(len(self), np.nan)

    def amounts(self, column: str) -> np.ndarray:
        """Returns a column of costs or durations as floats, and rejects any out of range."""
        values = self.numbers(column)
        self.reject((values < 0) | (values > MAX_AMOUNT), NO_AMOUNT, column)
        return values

    def all_numbers(self, columns: Sequence[str], advice: str = "") -> dict[str, np.ndarray]:
        """Parses several columns as floats, with one decimal mark for all: `0,5`, `50%` or `$0.50`.

        `advice` is appended to the error about a cell that is not a number.
        """
        with ThreadPoolExecutor() as pool:
            parsed = pool.map(_plain_numbers, (self.cells[column] for column in columns))
        plain = dict(zip(columns, parsed, strict=True))
        found = {column: values for column, values in plain.items() if values is not None}
        if len(found) == len(plain):
            return found
        written = {name: self.coded(name) for name in columns if is_text(self.cells[name].type)}
        texts = {name: [*map(_bare, coded.texts.to_pylist())] for name, coded in written.items()}
        point = _decimal_mark([text for distinct in texts.values() for text in distinct])
        for column, (codes, _) in written.items():
            values = np.full(len(texts[column]) + 1, np.nan)
            for code, text in enumerate(texts[column]):
                if point is None and "," in text:
                    cause = "may have a decimal comma or a thousands separator; write it without"
                    self.reject(codes == code, cause, column)
                try:
                    values[code] = _number(text, point or ".")
                except ValueError:
                    self.reject(codes == code, f"is not a number{advice}", column)
            found[column] = values[codes]
        return found


def stack(sheets: Sequence[Sheet], name: str) -> Sheet:
    """Concatenates sheets. A missing column is blank, and one of mixed types becomes text."""
    ends = np.cumsum([len(sheet) for sheet in sheets])
    check_limit(ROWS, int(ends[-1]), name)
    if len(sheets) == 1:
        return replace(sheets[0], name=name)
    places = [sheet.place for sheet in sheets]

    def place(row: int) -> str:
        part = int(np.searchsorted(ends, row, side="right"))
        return places[part](row - int(ends[part - 1] if part else 0))

    fields = {(field.name, field.type) for sheet in sheets for field in sheet.cells.schema}
    num_types = Counter(column for column, _ in fields)
    tables = []
    for sheet in sheets:
        for column in sheet.names:
            if num_types[column] > 1:
                sheet = sheet.with_column(column, as_text(sheet.cells[column]))
        tables.append(sheet.cells)
    notes = tuple(dict.fromkeys(note for sheet in sheets for note in sheet.notes))
    return Sheet(pa.concat_tables(tables, promote_options="default"), name, place, notes)


def _whole_ids(ids: Coded) -> Coded:
    """Reads the id `7.0` as `7`, since pandas writes integers so in a column that has blanks."""
    if not pc.any(pc.match_substring(ids.texts, ".0")).as_py():
        return ids
    whole = encode(pc.replace_substring_regex(ids.texts, r"(^|/)(-?\d+)\.0+$", r"\1\2"))
    return Coded(ids.recode(whole.codes), whole.texts)


def _plain_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Returns the cells as floats, unless one is written in a way that Arrow does not read."""
    cells = as_text(cells) if pa.types.is_dictionary(cells.type) else cells
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64(), safe=False).to_numpy()
    with suppress(pa.ArrowInvalid):
        return pc.cast(pc.if_else(is_blank(cells), None, cells), pa.float64()).to_numpy()
    return None


def _bare(text: str) -> str:
    return _CURRENCY_AND_SPACES.sub("", unicodedata.normalize("NFKC", text).lower())


def _decimal_mark(texts: list[str]) -> str | None:
    """Returns the decimal mark of some numbers, or None if their commas could be either kind."""
    commas = [text.removesuffix("%") for text in texts if "," in text]
    if any(
        text.rfind(".") < text.rfind(",") and not _GROUPED[","].fullmatch(text) for text in commas
    ):
        return ","
    if not commas or any("." in text or text.count(",") > 1 for text in texts):
        return "."
    return None


def _number(text: str, point: str) -> float:
    if text in _MISSING or text in _VERDICTS:
        return _VERDICTS.get(text, np.nan)
    separator = "," if point == "." else "."
    whole, mark, fraction = text.replace("\u2212", "-").removesuffix("%").partition(point)
    if _GROUPED[separator].fullmatch(whole):
        whole = whole.replace(separator, "")
    return float(whole + ("." if mark else "") + fraction) / (100 if text.endswith("%") else 1)
