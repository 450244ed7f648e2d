"""Excel workbooks."""

import re
import zipfile
from collections import Counter
from collections.abc import Collection
from io import BytesIO
from operator import itemgetter
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from jaxdeleg.errors import InputError
from jaxdeleg.limits import SPARSE_VALUES, WORKBOOK_TEXT, check_limit, check_shape
from jaxdeleg.messages import printable, quoted
from jaxdeleg.storage.streams import check_archive, read_bytes, read_member, reading
from jaxdeleg.tables.ingest.readers.grid import (
    HEADER_ROWS,
    column_of,
    find_header,
    sheet_of,
    text_of,
)
from jaxdeleg.tables.ingest.sheet import Sheet

_PLACE = re.compile(rb"""r=["']([A-Za-z]+)(\d+)["'][^<>]{0,200}(?<!/)>""")  # Of a filled cell.
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s>/]")
_SHARED_USE = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<(?:\w+:)?v>\s*(\d+)""")
_SMALL_AREA, _LARGE_AREA = 10**6, 2 * 10**7
_SPARSENESS = 20  # A sheet that spans this many times what it uses has a stray cell.


def read(path: Path, known: Collection[str]) -> dict[str, Sheet]:
    """Reads each visible sheet that has a header and rows below it, by name."""
    data = BytesIO(read_bytes(path))
    with reading(path, "a workbook", CalamineError):
        check_archive(archive := zipfile.ZipFile(data), path)
        if damaged := archive.testzip():  # Calamine would read a part past its declared size.
            raise InputError(f"{path}: its part {quoted(damaged)} is damaged")
        _check_size(archive, path)
        data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        grids = {
            entry.name: _grid(book.get_sheet_by_name(entry.name, load_merged_cells=True), path)
            for entry in book.sheets_metadata
            if entry.visible == SheetVisibleEnum.Visible
        }
    sheets = {}
    for title, grid in grids.items():
        header, _ = find_header(grid[:HEADER_ROWS], known)
        if any(cell != "" for row in grid[header + 1 :] for cell in row):
            sheets[title] = _sheet(grid, header, f"{path}, sheet {printable(title)}")
    if not sheets:
        raise InputError(f"{path}: no sheet has a header with rows below it")
    return sheets


def _check_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuses a small file that stands for a huge table, before Calamine builds that table.

    Calamine makes every cell between the first and the last, and copies a shared text into each
    cell that uses it.
    """
    lengths: list[int] = []
    uses: Counter[bytes] = Counter()
    for member in archive.infolist():
        if member.filename.lower().endswith("sharedstrings.xml"):
            lengths = [*map(len, _SHARED_TEXT.split(read_member(archive, member))[1:])]
        elif b"sheetData" in (part := read_member(archive, member)):
            _check_area(part, path)
            uses.update(_SHARED_USE.findall(part))
    size = sum(lengths[int(text)] * n for text, n in uses.items() if int(text) < len(lengths))
    check_limit(WORKBOOK_TEXT, size, path)


def _check_area(part: bytes, path: Path) -> None:
    places = _PLACE.findall(part)
    columns, rows = {*map(itemgetter(0), places)}, {*map(itemgetter(1), places)}
    last_column = max(columns, key=lambda column: (len(column), column), default=b"")
    width = sum(
        (letter - 64) * 26**power for power, letter in enumerate(last_column.upper()[:-9:-1])
    )
    height = max(map(int, rows), default=0)
    check_shape(height, width, path, SPARSE_VALUES)
    used = len(places) if height * width > _LARGE_AREA else len(rows) * len(columns)
    if height * width > max(_SMALL_AREA, _SPARSENESS * used):
        raise InputError(
            f"{path}: a sheet reaches to {last_column.decode()}{height} but has only "
            f"{len(places):,} cells; delete stray cells, or save the table as CSV"
        )


def _grid(sheet: CalamineSheet, path: Path) -> list[list]:
    """Returns the rows. A cell that is merged downwards has its value in each of them."""
    last_row, last_column = sheet.end or (0, 0)
    check_shape(last_row + 1, last_column + 1, path, SPARSE_VALUES)
    grid = sheet.to_python(skip_empty_area=False)
    size = 0
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in grid[top : top + 1]:
            size += len(str(row[column : column + 1])) * (min(bottom, last_row) - top)
        check_limit(WORKBOOK_TEXT, size, path)
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]
    return grid


def _sheet(grid: list[list], header: int, name: str) -> Sheet:
    names = [text_of(cell) for cell in grid[header]]
    columns = [column_of(cells) for cells in zip(*grid[header + 1 :], strict=True)]
    return sheet_of(names, columns, name, lambda row: f"{name}, row {header + 2 + row}")
