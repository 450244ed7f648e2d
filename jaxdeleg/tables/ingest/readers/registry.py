"""The reader of each format. A new reader needs an entry in one of the two tables here."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from jaxdeleg.errors import InputError
from jaxdeleg.storage.streams import format_of, read_bytes, stem_of
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.readers import (
    delimited,
    helm,
    inspect_ai,
    lm_eval,
    parquet,
    records,
    workbook,
)
from jaxdeleg.tables.ingest.readers.runs import Run
from jaxdeleg.tables.ingest.sheet import Sheet

TableReader = Callable[[Path, Collection[str]], Sheet | dict[str, Sheet]]
"""Takes a file and the `key`s of the names that columns may have. Returns its table or tables."""
LogReader = Callable[[Path, bytes, Options], Run | None]
"""Takes a file or folder, its content if it is JSON, and the options. Returns None unless it is a
log of the reader's tool."""

_JSON = (".json", ".jsonl", ".ndjson")


TABLE_READERS: dict[str, TableReader] = {
    **dict.fromkeys((".csv", ".tsv"), delimited.read),
    **dict.fromkeys(_JSON, records.read),
    **dict.fromkeys((".xlsx", ".xlsm"), workbook.read),
    **dict.fromkeys((".parquet", ".pq"), parquet.read),
}
LOG_READERS: list[LogReader] = [helm.read_log, lm_eval.read_log, inspect_ai.read_log]


def read_tables(path: Path, known: Collection[str]) -> dict[str, Sheet]:
    """Returns the tables in a file by title. A file with an unknown ending is read as CSV."""
    found = TABLE_READERS.get(format_of(path), delimited.read)(path, known)
    sheets = {"": found} if isinstance(found, Sheet) else found
    return {
        title if len(sheets) > 1 else stem_of(path): replace(sheet, path=path)
        for title, sheet in sheets.items()
    }


def read_log(path: Path, options: Options) -> Run | None:
    """Returns the run in a file or folder, or None if no reader takes it for a log."""
    data = read_bytes(path) if format_of(path) in _JSON and path.is_file() else b""
    return next((run for read in LOG_READERS if (run := read(path, data, options))), None)


def logs_referred_to(path: Path) -> list[Path]:
    """Returns the logs that a path stands for, if it is a summary or a part of a log."""
    if path.name in helm.FILES and helm.is_run(path.parent):
        return [path.parent]
    if not path.is_file() or not lm_eval.is_results(path):
        return []
    if not (samples := lm_eval.samples_of(path)):
        raise InputError(f"{path}: no samples_*.jsonl beside it; run with --log_samples")
    return samples
