"""What the logs of evaluation tools share: runs of a model on a task, joined into rows."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted, listed, quoted
from jaxdeleg.tables.ingest.readers.grid import column_of
from jaxdeleg.tables.ingest.sheet import Sheet
from jaxdeleg.tables.matching import normal_form

_TEXT_LENGTH = 10_000
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_MEASURES = ("cost", "latency", "input_tokens", "output_tokens")


class Outcome(NamedTuple):
    """A reply as one metric sees it. Metrics can read different answers from the same reply."""

    answer: str | None
    score: float | None = None
    confidence: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """One reply of a model.

    Attributes:
        place: The file, and where in it.
        id: The question's id within its task.
        content: A `fingerprint` of the question.
        labels: The right answers, of which any one will do.
        plain: The outcome if no metric is used.
        metrics: The outcome under each metric, in the log's order.
        part: The part of the task, such as a split, that gets a group of its own.
    """

    place: str
    id: str
    content: str
    text: str | None
    labels: Sequence[str]
    plain: Outcome
    metrics: dict[str, Outcome]
    part: str | None = None
    sample: float = 0
    cost: float | None = None
    latency: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model's replies on one task.

    Attributes:
        name: The file or folder.
        started: Text that sorts the runs of a model by time.
        attempt_of: Equal for a run and its retries, of which only the last counts.
    """

    name: str
    agent: str
    task: str
    records: list[Record]
    started: str = ""
    attempt_of: str | None = None
    notes: list[str] = field(default_factory=list)


@contextmanager
def expecting(place: object, tool: str) -> Iterator[None]:
    """Turns a missing or mistyped field of a log into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _MISSHAPEN as error:
        cause = f"no field {error}" if isinstance(error, KeyError) else quoted(error, 100)
        raise InputError(f"{place}: not as {tool} writes it: {cause}") from error


def fingerprint(question: Any) -> str:
    """Returns a hash of any JSON value."""
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:24]


def optional_number(value: Any) -> float | None:
    """Returns a field as a number, unless it is missing."""
    return None if value is None else float(value)


def option_letter(position: int) -> str:
    """Names an option by its position: A to Z, and then its number."""
    return chr(ord("A") + position) if position < 26 else str(position + 1)


def pick(choice: str | None, offered: Sequence[str]) -> str | None:
    """Returns the first of the user's comma-separated choices that is on offer."""
    wanted = [choice, *map(str.strip, choice.split(","))] if choice else []
    return next((name for name in wanted if name in offered), None)


def join(runs: Sequence[Run], metric: str | None) -> Sheet:
    """Returns a row for each record. All runs of a task are scored by the same metric."""
    runs, notes = _latest_attempts(runs)
    agents, renamed = _agent_names(runs)
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    metrics = {task: _metric(alike, metric, notes) for task, alike in by_task.items()}

    texts: dict[str, list] = defaultdict(list)
    numbers: dict[str, list] = defaultdict(list)
    places = []
    for run, agent in zip(runs, agents, strict=True):
        chosen = metrics[run.task]
        scored = [record for record in run.records if chosen in record.metrics]
        notes += run.notes
        if not scored:
            notes.append(f"{run.name} has no scores, so its answers are compared with the labels.")
        elif unscored := len(run.records) - len(scored):
            notes.append(f"Left out {counted(unscored, 'record')} without a score in {run.name}.")
        for record in scored or run.records:
            outcome = record.metrics[chosen] if chosen and scored else _by_labels(record)
            places.append(record.place)
            texts["item"].append(f"{run.task}/{record.id}")
            texts["agent"].append(agent)
            texts["answer"].append(outcome.answer)
            texts["label"].append(record.labels[0] if record.labels else None)
            texts["group"].append(f"{run.task}/{record.part}" if record.part else run.task)
            texts["text"].append(record.text and record.text[:_TEXT_LENGTH])
            texts["content"].append(record.content)
            numbers["score"].append(outcome.score)
            numbers["confidence"].append(outcome.confidence)
            for name in ("sample", *_MEASURES):
                numbers[name].append(getattr(record, name))
    cells = {name: column_of(values) for name, values in texts.items()}
    cells |= {name: pa.array(values, pa.float64()) for name, values in numbers.items()}
    return Sheet(pa.table(cells), runs[0].name, places.__getitem__, (*notes, *renamed))


def _by_labels(record: Record) -> Outcome:
    """Scores a record that has several right answers; a table holds only the first."""
    if len(record.labels) < 2:
        return record.plain
    right = normal_form(record.plain.answer or "") in map(normal_form, record.labels)
    return record.plain._replace(score=float(right))


def _latest_attempts(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    ordered = sorted(runs, key=lambda run: (run.started, run.name))
    notes = [f"Left out {run.name}, which holds no records." for run in ordered if not run.records]
    ordered = [run for run in ordered if run.records]
    if not ordered:
        raise InputError(f"{runs[0].name}: the log holds no records of single questions")
    latest = {(run.agent, run.task, run.attempt_of or run.name): run for run in ordered}
    kept = {id(run) for run in latest.values()}
    notes += [f"Left out {run.name}, as it was retried." for run in ordered if id(run) not in kept]
    return [run for run in ordered if id(run) in kept], notes


def _agent_names(runs: Sequence[Run]) -> tuple[list[str], list[str]]:
    """Makes a model's second run on the same questions an agent of its own: settings may differ."""
    names, notes = [], []
    answered: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        ids, name, count = {record.id for record in run.records}, run.agent, 1
        while not ids.isdisjoint(answered[name, run.task]):
            count += 1
            name = f"{run.agent}#{count}"
        answered[name, run.task] |= ids
        names.append(name)
        if count > 1:
            notes.append(
                f"{run.name} repeats questions of an earlier run, so it is {quoted(name)}."
            )
    return names, notes


def _metric(runs: Sequence[Run], choice: str | None, notes: list[str]) -> str | None:
    """Returns the metric for one task, and notes the choice."""
    in_range: dict[str, bool] = {}
    offers = []
    for run in runs:
        offers.append({name for record in run.records for name in record.metrics})
        for name, outcome in (each for record in run.records for each in record.metrics.items()):
            in_range[name] = in_range.get(name, True) and 0 <= (outcome.score or 0) <= 1
    if not in_range:
        return None
    usable = [
        name for name in in_range if in_range[name] and all(name in each for each in offers if each)
    ]
    where = f"{runs[0].name}: on task {quoted(runs[0].task)}"
    if not usable:
        raise InputError(f"{where}, none of {listed(in_range)} is in every log and within 0 to 1")
    metric = pick(choice, usable) if choice else usable[0]
    if metric is None:
        raise InputError(f"{where}, --metric {quoted(choice)} is not one of {listed(usable)}")
    if not choice and len(in_range) > 1:
        others = listed([name for name in in_range if name != metric], 5)
        notes.append(f"Scored by {quoted(metric)}, not {others}; --metric chooses another.")
    return metric
