"""Finds what is in the files, folders and frames that a user names, and reads it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.storage.paths import accessing, as_path
from jaxdeleg.storage.streams import format_of, read_bytes, stem_of
from jaxdeleg.tables.ingest.columns import find_roles, known_names
from jaxdeleg.tables.ingest.layouts import answer_rows, item_rows
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.prices import Prices, read_prices
from jaxdeleg.tables.ingest.readers import (
    delimited,
    frame,
    helm,
    inspect_ai,
    lm_eval,
    parquet,
    records,
    workbook,
)
from jaxdeleg.tables.ingest.readers.runs import Run, join
from jaxdeleg.tables.ingest.sheet import Sheet

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", *_JSON, *_WORKBOOKS, *_PARQUET)
_ANSWERS, _ITEMS, _AGENTS = "answers", "items", "agents"


@dataclass
class Found:
    """Everything read so far. A table's title is the name of its file or of its sheet."""

    options: Options
    tables: list[tuple[str, Sheet]] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _seen: set[Path] = field(default_factory=set)

    def add(self, source: Source) -> None:
        """Reads a frame, a file or a folder. What was read before is not read again."""
        if isinstance(source, pd.DataFrame):
            self.tables.append(("", frame.read(source, "DataFrame")))
            return
        path = as_path(source, "a table that is no DataFrame")
        with accessing(path):
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
            if path.name in helm.FILES and helm.is_run(path.parent):
                path = path.parent
            if path.is_dir():
                self._add_folder(path)
            else:
                self._add_file(path)

    def parts(self) -> tuple[list[Sheet], list[Sheet], list[Prices]]:
        """Returns the rows of answers, the tables of items, and the tables of agents."""
        side = (_ITEMS, _AGENTS)
        answers = [(title, sheet) for title, sheet in self.tables if title.casefold() not in side]
        if not answers and not self.runs:
            return [answer_rows(sheet, self.options) for _, sheet in self.tables], [], []
        items = [item_rows(sheet, self.options) for sheet in self._titled(_ITEMS)]
        one_each = len(answers) + len(self.runs) > 1
        rows = [
            answer_rows(
                sheet, self.options, agent=title if one_each else None, has_items=bool(items)
            )
            for title, sheet in answers
        ]
        rows += [join(self.runs, self.options.metric)] if self.runs else []
        return rows, items, [read_prices(sheet) for sheet in self._titled(_AGENTS)]

    def _titled(self, title: str) -> list[Sheet]:
        return [sheet for each, sheet in self.tables if each.casefold() == title]

    def _is_new(self, path: Path) -> bool:
        is_new = path.resolve() not in self._seen
        self._seen.add(path.resolve())
        return is_new

    def _add_folder(self, folder: Path) -> None:
        """Reads the three tables of the folder layout, or else all logs, or else all tables."""
        tables = [
            path for path in _entries(folder) if path.is_file() and format_of(path) in _TABLES
        ]
        titles = [stem_of(path).casefold() for path in tables]
        for title in (_ANSWERS, _ITEMS, _AGENTS):
            if titles.count(title) > 1:
                twins = [path.name for path in tables if stem_of(path).casefold() == title]
                raise InputError(f"{folder}: {listed(twins)} could each be the {title}; keep one")
        if _ANSWERS in titles:
            wanted = [_ANSWERS, _ITEMS, _AGENTS]
        elif self._add_logs(folder):
            wanted = [_AGENTS]
        elif set(titles) - {_ITEMS, _AGENTS}:
            wanted = titles
        else:
            raise InputError(f"{folder}: no answers.csv, other table or evaluation log in it")
        for path, title in zip(tables, titles, strict=True):
            if title in wanted:
                self._add_file(path)

    def _add_logs(self, folder: Path) -> bool:
        """Reads the logs at any depth, and returns whether there are any."""
        found, waiting = False, [folder]
        entered = set(folder.resolve().parents)  # Links can lead upwards, or in a circle.
        while waiting:
            path = waiting.pop()
            if not path.is_dir():
                found |= path.is_file() and self._add_log(path)
            elif helm.is_run(path):
                self.runs += [helm.read(path)] if self._is_new(path) else []
                found = True
            elif (real := path.resolve()) not in entered:
                entered.add(real)
                waiting += reversed(_entries(path))
        return found

    def _add_log(self, path: Path) -> bool:
        if path.resolve() not in self._seen and (run := self._log(path)):
            self._seen.add(path.resolve())
            self.runs.append(run)
        return path.resolve() in self._seen

    def _add_file(self, path: Path) -> None:
        if not self._is_new(path):
            return
        if run := self._log(path):
            self.runs.append(run)
        elif lm_eval.is_results(path):
            if not (samples := lm_eval.samples_of(path)):
                raise InputError(f"{path}: no samples_*.jsonl beside it; run with --log_samples")
            for each in samples:
                self._add_file(each)
        else:
            tables = read_tables(path, known_names(self.options.columns))
            self.tables += self._wanted_sheets(tables, path) if len(tables) > 1 else tables.items()

    def _log(self, path: Path) -> Run | None:
        if format_of(path) == ".eval":
            return inspect_ai.read_archive(path)
        if format_of(path) not in _JSON:
            return None
        data = read_bytes(path)
        if lm_eval.is_log(data):
            return lm_eval.read(data, path, self.options.filter)
        if format_of(path) == ".json" and inspect_ai.is_log(data):
            return inspect_ai.read_json(data, path)
        return None

    def _wanted_sheets(self, sheets: dict[str, Sheet], path: Path) -> list[tuple[str, Sheet]]:
        """Treats a workbook like a folder, leaving out the sheets that hold no answers."""
        wanted = [title for title in sheets if title.casefold() == _ANSWERS]
        wanted = (
            wanted or [title for title in sheets if self._has_items(sheets[title])] or [*sheets]
        )
        wanted += [title for title in sheets if title.casefold() in (_ITEMS, _AGENTS)]
        if others := [title for title in sheets if title not in wanted]:
            self.notes.append(f"Sheets of {path} that were not used: {listed(others)}.")
        return [(title, sheet) for title, sheet in sheets.items() if title in wanted]

    def _has_items(self, sheet: Sheet) -> bool:
        names = sheet.cells.column_names
        try:
            return len(names) > 1 and bool(find_roles(names, self.options.columns, "", ["item"]))
        except InputError:
            return "item" not in self.options.columns


def read_tables(path: Path, known: Collection[str]) -> dict[str, Sheet]:
    """Returns the tables in a file by title. A file with an unknown ending is read as CSV."""
    kind = format_of(path)
    if kind in _WORKBOOKS:
        sheets = workbook.read(path, known)
        return sheets if len(sheets) > 1 else {stem_of(path): next(iter(sheets.values()))}
    if kind in _PARQUET:
        return {stem_of(path): parquet.read(path)}
    if kind in _JSON:
        return {stem_of(path): records.read(read_bytes(path), path)}
    return {stem_of(path): delimited.read(path, known)}


def read_agents(source: Source | Sequence[str] | dict[str, float], options: Options) -> Prices:
    """Reads the user's table of agents, their names, or a price per call for each name."""
    if isinstance(source, str | PathLike):
        with accessing(path := as_path(source, "agents")):
            if not path.exists():
                raise InputError(f"{path}: no such file")
        tables = read_tables(path, {*known_names(options.columns), "name"})
        titled = [
            sheet for title, sheet in tables.items() if title.casefold() in (_AGENTS, "prices")
        ]
        return read_prices((titled or [*tables.values()])[0], options.columns.get("agent"))
    if not isinstance(source, Iterable):
        raise InputError(f"agents must be a table, names or prices by name, not {quoted(source)}")
    if isinstance(source, Mapping):
        source = pd.DataFrame({"agent": list(source), "cost": list(source.values())})
    elif not isinstance(source, pd.DataFrame):
        source = pd.DataFrame({"agent": list(source)})
    return read_prices(frame.read(source, "agents"), options.columns.get("agent"))


def _entries(folder: Path) -> list[Path]:
    """Returns what is in a folder, without hidden files and those that Excel and macOS leave."""
    return [
        path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$", "__"))
    ]
