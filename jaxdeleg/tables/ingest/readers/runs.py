"""The runs of evaluation tools, joined into rows of answers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted
from jaxdeleg.tables.ingest.readers.grid import column_of
from jaxdeleg.tables.ingest.readers.run_metrics import Metric, NoMetricError, choose_metric
from jaxdeleg.tables.ingest.readers.run_names import name_runs
from jaxdeleg.tables.ingest.readers.run_records import Outcome, Record, Run
from jaxdeleg.tables.ingest.sheet import Sheet
from jaxdeleg.tables.matching import normal_form

_TEXT_LENGTH = 10_000


def join(runs: Sequence[Run], metric: str | None) -> Sheet:
    """Joins runs into one sheet. All runs of a task are scored by the same metric.

    Args:
        runs: What the readers of logs returned, in any order.
        metric: The user's comma-separated names of metrics, if any.

    Returns:
        A row for each record that counts, with notes on those that were left out.
    """
    notes: list[str] = []
    runs = name_runs(_latest_attempts(runs, notes), notes)
    metrics = _metrics_by_task(runs, metric, notes)
    runs = [run for run in runs if run.task in metrics]

    texts: dict[str, list] = defaultdict(list)
    numbers: dict[str, list] = defaultdict(list)
    places = []
    for run in runs:
        notes += run.notes
        for record, outcome in _outcomes(run, metrics[run.task], notes):
            places.append(record.place)
            texts["item"].append(f"{run.task}/{record.id}")
            texts["agent"].append(run.agent)
            texts["answer"].append(outcome.answer)
            texts["label"].append(record.labels[0] if record.labels else None)
            texts["group"].append(f"{run.task}/{record.part}" if record.part else run.task)
            texts["text"].append(record.text and record.text[:_TEXT_LENGTH])
            texts["content"].append(record.content)
            numbers["score"].append(outcome.score)
            numbers["confidence"].append(outcome.confidence)
            numbers["sample"].append(record.sample)
            numbers["latency"].append(record.latency)
            for name, amount in record.usage._asdict().items():
                numbers[name].append(amount)
    cells = {name: column_of(values) for name, values in texts.items()}
    cells |= {name: pa.array(values, pa.float64()) for name, values in numbers.items()}
    return Sheet(pa.table(cells), runs[0].name, places.__getitem__, tuple(notes))


def _latest_attempts(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Returns the runs that have records and were not retried, from the earliest on."""
    ordered = sorted(runs, key=lambda run: (run.started, run.name))
    notes += [f"Left out {run.name}, which {run.why_empty}." for run in ordered if not run.records]
    ordered = [run for run in ordered if run.records]
    if not ordered:
        raise InputError(f"{runs[0].name}: the log {runs[0].why_empty}")
    latest = {(run.agent, run.task, run.attempt_of or run.name): run for run in ordered}
    kept = {id(run) for run in latest.values()}
    notes += [f"Left out {run.name}, as it was retried." for run in ordered if id(run) not in kept]
    return [run for run in ordered if id(run) in kept]


def _metrics_by_task(
    runs: Sequence[Run], choice: str | None, notes: list[str]
) -> dict[str, Metric | None]:
    """Leaves out a task that none of its metrics can score, unless that leaves no task."""
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    metrics, failures = {}, []
    for task, alike in by_task.items():
        try:
            metrics[task] = choose_metric(alike, choice, notes)
        except NoMetricError as error:
            failures.append(error)
    if not metrics:
        raise InputError(str(failures[0]))
    notes += [f"Left out the task of {error}." for error in failures]
    return metrics


def _outcomes(
    run: Run, metric: Metric | None, notes: list[str]
) -> Iterator[tuple[Record, Outcome]]:
    """Yields the records that count, each with its answer and score."""
    if metric is None or not any(metric.name in record.metrics for record in run.records):
        notes.append(f"{run.name} has no scores, so its answers are compared with the labels.")
        yield from ((record, _by_labels(record)) for record in run.records)
        return
    unscored = 0
    for record in run.records:
        if (score := metric.score(record)) is None:
            unscored += 1
        else:
            yield record, record.metrics[metric.name]._replace(score=score)
    if unscored:
        count = counted(unscored, "record")
        notes.append(f"Left out {count} without a score from 0 to 1 in {run.name}.")


def _by_labels(record: Record) -> Outcome:
    """Scores a record that has several right answers; a table holds only the first."""
    if len(record.labels) < 2:
        return record.plain
    right = normal_form(record.plain.answer or "") in map(normal_form, record.labels)
    return record.plain._replace(score=float(right))
