"""Finds the records of a table within a JSON object."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed
from jaxdeleg.tables.ingest.columns import RECORD_KEY, find_roles, key, known_names

_DEPTH = 3  # How many objects deep the records may be.
_MANY = 20  # An object with more records is taken as the table, and not searched further.
_PROBES = 100  # The number of records that are sampled to find the fields.
_STANDARD = known_names({})

Record = dict[str, Any]


class _Candidate(NamedTuple):
    """A list of records, or an object of them, with the fields of the objects around it."""

    steps: tuple[str, ...]
    records: list[Any] | Record
    outer: Record


def unwrap(document: Any, known: Collection[str], path: Path) -> tuple[list[Record], str]:
    """Returns the records in an object, and the dotted path to them.

    Of all lists of records and objects of records in it, those are taken whose fields have the
    most `known` names. Several that are alike, such as one for each model, are joined. An object
    that holds none is itself the only record.
    """
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a JSON object")
    if _holds_columns(document):
        return _transposed(document), ""
    candidates = list(_candidates(document, (), {}, known))
    if not candidates:
        return [document], ""
    fields = [_known_fields(candidate, known) for candidate in candidates]
    ranks = [
        (len(names - _STANDARD), len(names), -len(candidate.steps))
        for names, candidate in zip(fields, candidates, strict=True)
    ]
    top = max(ranks)
    tied = [position for position, rank in enumerate(ranks) if rank == top]
    best = [candidates[position] for position in tied]
    if any(fields[position] != fields[tied[0]] for position in tied):
        raise InputError(
            f"{path}: {listed('.'.join(candidate.steps) for candidate in best)} could each hold "
            "the table; name the fields of one with --columns"
        )
    if len(best) == 1:
        return list(_records(best[0])), ".".join(best[0].steps)
    varying = [len({*steps}) > 1 for steps in zip(*(part.steps for part in best), strict=True)]
    return [
        record | {RECORD_KEY: part.steps[varying.index(True)]}
        for part in best
        for record in _records(part)
    ], ""


def _candidates(
    value: Any, steps: tuple[str, ...], outer: Record, known: Collection[str]
) -> Iterator[_Candidate]:
    if not isinstance(value, list | dict):
        return
    members = value if isinstance(value, list) else value.values()
    if 2 * sum(isinstance(member, dict) for member in members) > len(members):
        yield _Candidate(steps, value, outer)
        if len(members) > _MANY:
            return
    if isinstance(value, dict) and len(steps) < _DEPTH:
        inner = {name: part for name, part in value.items() if isinstance(part, list | dict)}
        if inner:
            outer = outer | {
                name: part for name, part in value.items() if _describes_all(name, part, known)
            }
        for name, part in inner.items():
            yield from _candidates(part, (*steps, name), outer, known)


def _describes_all(name: str, value: Any, known: Collection[str]) -> bool:
    """Returns whether a field beside the records applies to each, as a model's name does."""
    if not isinstance(value, str) or key(name) not in known:
        return False
    return key(name) not in _STANDARD or bool(find_roles([name], {}, "", ["agent", "group"]))


def _known_fields(candidate: _Candidate, known: Collection[str]) -> set[str]:
    """Returns the known names that most of the first records have."""
    members = candidate.records
    first = list(members.values() if isinstance(members, dict) else members)[:_PROBES]
    counts = Counter(name for record in first if isinstance(record, dict) for name in record)
    return {key(name) for name, count in counts.items() if 2 * count > len(first)} & {*known}


def _records(candidate: _Candidate) -> Iterator[Record]:
    members, outer = candidate.records, candidate.outer
    if isinstance(members, list):
        return (outer | record for record in members if isinstance(record, dict))
    return (
        {RECORD_KEY: name} | outer | record
        for name, record in members.items()
        if isinstance(record, dict)
    )


def _holds_columns(document: Record) -> bool:
    """Returns whether an object is a table by columns, as pandas writes one by default."""
    columns = list(document.values())
    return (
        any(key(name) in _STANDARD for name in document)
        and len(columns) > 1
        and all(
            isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns
        )
    )


def _transposed(columns: dict[str, Record]) -> list[Record]:
    return [
        {"": index} | {name: column[index] for name, column in columns.items()}
        for index in next(iter(columns.values()))
    ]
