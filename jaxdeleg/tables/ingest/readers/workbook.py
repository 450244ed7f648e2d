"""Excel workbooks."""

import zipfile
from collections.abc import Collection
from io import BytesIO
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from jaxdeleg.errors import InputError
from jaxdeleg.limits import SPARSE_VALUES, check_shape
from jaxdeleg.messages import quoted
from jaxdeleg.storage.streams import check_archive, read_bytes, reading
from jaxdeleg.tables.ingest.readers.grid import (
    HEADER_ROWS,
    column_of,
    find_header,
    sheet_of,
    text_of,
)
from jaxdeleg.tables.ingest.sheet import Sheet


def read(path: Path, known: Collection[str]) -> dict[str, Sheet]:
    """Reads each visible sheet that has a header and rows below it, by name."""
    data = BytesIO(read_bytes(path))
    with reading(path, "a workbook", CalamineError):
        check_archive(archive := zipfile.ZipFile(data), path)
        if damaged := archive.testzip():  # Calamine would read a part past its declared size.
            raise InputError(f"{path}: its part {quoted(damaged)} is damaged")
        data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        grids = {
            each.name: _grid(book.get_sheet_by_name(each.name, load_merged_cells=True), path)
            for each in book.sheets_metadata
            if each.visible == SheetVisibleEnum.Visible
        }
    sheets = {}
    for title, grid in grids.items():
        header, _ = find_header(grid[:HEADER_ROWS], known)
        if any(cell != "" for row in grid[header + 1 :] for cell in row):
            name = title if title.isprintable() else quoted(title)
            sheets[title] = _sheet(grid, header, f"{path}, sheet {name}")
    if not sheets:
        raise InputError(f"{path}: no sheet has a header with rows below it")
    return sheets


def _grid(sheet: CalamineSheet, path: Path) -> list[list]:
    """Returns the rows. A cell that is merged downwards has its value in each of them."""
    last_row, last_column = sheet.end or (0, 0)
    check_shape(last_row + 1, last_column + 1, path, SPARSE_VALUES)
    grid = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]
    return grid


def _sheet(grid: list[list], header: int, name: str) -> Sheet:
    names = [text_of(cell) for cell in grid[header]]
    columns = [column_of(cells) for cells in zip(*grid[header + 1 :], strict=True)]
    return sheet_of(names, columns, name, lambda row: f"{name}, row {header + 2 + row}")
