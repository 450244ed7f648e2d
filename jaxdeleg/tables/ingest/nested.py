"""Dotted paths into nested cells, such as `response.choices.0.message.content`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from jaxdeleg.limits import ROWS, check_limit
from jaxdeleg.storage.streams import reading, stem_of
from jaxdeleg.tables.codes import as_text
from jaxdeleg.tables.ingest.columns import key
from jaxdeleg.tables.ingest.readers.grid import column_of
from jaxdeleg.tables.ingest.sheet import Sheet

FILE_NAME, FOLDER_NAME = "file_name", "folder_name"
_ROW_ROLES = ("item", "agent", "sample")

Steps = tuple[str, ...]


def with_paths(sheet: Sheet, chosen: Mapping[str, str], others: Iterable[str] = ()) -> Sheet:
    """Returns the sheet with a column for each dotted path that leads to any value.

    A number in a path picks from a list, and a name is looked up in each member of one. A list on
    the way to the item, the agent or the sample makes a row of each member.

    Args:
        sheet: A table whose nested cells are JSON.
        chosen: The column of some roles, where `a+b` joins two.
        others: Further names that may be paths.
    """
    parts = {role: [name] if name in sheet else name.split("+") for role, name in chosen.items()}
    wanted = [name for names in (*parts.values(), others) for name in names if name not in sheet]
    sheet = _with_file_names(sheet, wanted)
    paths = {name: steps for name in wanted if (steps := _steps(name, sheet))}
    if not paths:
        return sheet
    values = {name: _parsed(sheet, name) for name in {steps[0] for steps in paths.values()}}
    found = {name: (values[steps[0]], steps[1:]) for name, steps in paths.items()}
    source = np.arange(len(sheet))
    with reading(sheet.name, "nested records"):
        for name in (name for role in _ROW_ROLES for name in parts.get(role, ()) if name in found):
            while exploded := _explode(found, name, sheet.name):
                rows, found = exploded
                source = source[rows]
        columns = {
            name: column_of(_follow(cell, steps) for cell in cells)
            for name, (cells, steps) in found.items()
        }
    cells, place = sheet.cells.take(source), sheet.place
    for name, column in columns.items():
        if column.null_count < len(column):
            cells = cells.append_column(name, column)
    return replace(sheet, cells=cells, place=lambda row: place(int(source[row])))


def _with_file_names(sheet: Sheet, wanted: Sequence[str]) -> Sheet:
    if sheet.path is None:
        return sheet
    names = {FILE_NAME: stem_of(sheet.path), FOLDER_NAME: sheet.path.absolute().parent.name}
    for name in (name for name in names if name in wanted):
        sheet = sheet.with_column(name, pa.repeat(column_of([names[name]])[0], len(sheet)))
    return sheet


def _steps(path: str, sheet: Sheet) -> Steps:
    """Returns the column at which a path starts and the steps from there, if it is a path."""
    if "." not in path or key(path) in map(key, sheet.names):
        return ()
    steps = [step for step in path.replace("[", ".").replace("]", "").split(".") if step not in "*"]
    root = sheet.root.split(".")
    for rest in (steps[len(root) :] if steps[: len(root)] == root else [], steps):
        for length in range(len(rest), 0, -1):
            if (column := ".".join(rest[:length])) in sheet:
                return (column, *rest[length:])
    return ()


def _parsed(sheet: Sheet, column: str) -> list[Any]:
    def parsed(text: str | None) -> Any:
        try:
            return json.loads(text) if text and text.lstrip()[:1] in "[{" else text
        except (ValueError, RecursionError):
            return text

    return [parsed(text) for text in as_text(sheet.cells[column]).to_pylist()]


Cursors = dict[str, tuple[list[Any], Steps]]
"""For each path: its current value in each row, and its remaining steps."""


def _explode(cursors: Cursors, name: str, source: str) -> tuple[np.ndarray, Cursors] | None:
    """Makes a row of each member of the first list that a path passes through, if there is one.

    Returns:
        The row that each new row came from, and the cursors. Those of all paths that pass through
        the same list are at its members.
    """
    start, steps = cursors[name]
    reached = start
    for depth in range(len(steps)):
        if not _starts_with_index(steps[depth:]) and any(
            isinstance(value, list) for value in reached
        ):
            break
        reached = [_step(value, steps[depth]) for value in reached]
    else:
        return None
    lists = [value if isinstance(value, list) else [value] * bool(value) for value in reached]
    check_limit(ROWS, sum(map(len, lists)), source)
    rows = np.repeat(np.arange(len(lists)), [len(members) for members in lists])
    members = [member for members in lists for member in members]
    repeated = {id(cells): [cells[row] for row in rows] for cells, _ in cursors.values()}
    return rows, {
        path: (members, rest[depth:])
        if cells is start and rest[:depth] == steps[:depth] and not _starts_with_index(rest[depth:])
        else (repeated[id(cells)], rest)
        for path, (cells, rest) in cursors.items()
    }


def _follow(value: Any, steps: Steps) -> Any:
    """Returns what a path leads to. Several values make a list, and a list of one is its member."""
    for position, step in enumerate(steps):
        if isinstance(value, list) and not _is_index(step):
            found = (_follow(member, steps[position:]) for member in value)
            value = [member for member in found if member is not None]
            break
        value = _step(value, step)
    if steps and isinstance(value, list) and len(value) <= 1:
        return value[0] if value else None
    return value


def _step(value: Any, step: str) -> Any:
    if isinstance(value, list):
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return value.get(step) if isinstance(value, dict) else None


def _starts_with_index(steps: Steps) -> bool:
    return bool(steps) and _is_index(steps[0])


def _is_index(step: str) -> bool:
    return step.removeprefix("-").isdecimal()
