"""Which of a task's metrics says whether an answer is right."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.ingest.readers.run_records import Record, Run, pick

_ROUNDING = 1e-6
_ODD_SHARE = 0.02  # This share of a metric's values may lie outside 0 to 1, and at least one.
_LEAST_EVIDENCE = 3  # Fewer right answers cannot show a metric's direction.
_ERROR_WORDS = {
    *("wer", "cer", "mer", "ter", "wil", "error", "err", "loss", "mse", "rmse", "mae", "brier"),
    *("perplexity", "ppl", "distance", "toxic", "toxicity"),
}


class Metric(NamedTuple):
    """The metric that scores a task. For one that `counts_errors`, lower is better."""

    name: str
    counts_errors: bool = False

    def score(self, record: Record) -> float | None:
        """Returns a record's score from 0 to 1, or None if it has no such value."""
        value = record.metrics[self.name].score if self.name in record.metrics else None
        if value is None or not math.isfinite(value):
            return None
        if self.counts_errors:  # An error rate passes 1 where the reply is longer than the label.
            return max(1 - value, 0) if value >= 0 else None
        return min(max(value, 0), 1) if _is_share(value) else None


class NoMetricError(InputError):
    """A task has metrics, but none of them can be its score."""


def choose_metric(runs: Sequence[Run], choice: str | None, notes: list[str]) -> Metric | None:
    """Chooses the metric for the runs of one task.

    Args:
        runs: The runs, whose records list their metrics in order of preference.
        choice: The user's comma-separated names of metrics, if any.
        notes: Receives a sentence on the choice.

    Returns:
        The user's choice, else the first metric that measures being right in every scored run.
        None if no run has a score.

    Raises:
        NoMetricError: If no metric will do.
    """
    values: dict[str, list[float]] = defaultdict(list)
    names_by_run = []
    for run in runs:
        names_by_run.append({name for record in run.records for name in record.metrics})
        # A record that lacks a metric must not change the order of preference.
        for record in sorted(run.records, key=lambda record: -len(record.metrics)):
            for name, outcome in record.metrics.items():
                found = values[name]
                if outcome.score is not None and math.isfinite(outcome.score):
                    found.append(outcome.score)
    values = {name: found for name, found in values.items() if found}
    if not values:
        return None
    names_by_run = [names for names in names_by_run if not names.isdisjoint(values)]
    shared = [name for name in values if all(name in names for names in names_by_run)]
    errors = [name for name in shared if _counts_errors(name, runs)]
    usable = [name for name in shared if name not in errors and _are_shares(values[name])]
    errors = [name for name in errors if min(values[name]) >= 0]

    where = f"{runs[0].name}: on task {quoted(runs[0].task)}"
    if chosen := pick(choice, usable + errors):
        if chosen in errors:
            notes.append(f"Lower is better for {quoted(chosen)}, so the score is 1 minus it.")
        return Metric(chosen, chosen in errors)
    if errors and not usable:
        raise NoMetricError(
            f"{where}, lower is better for {listed(errors)}, so it is no accuracy; "
            "name it in --metric to score by 1 minus it"
        )
    if not usable:
        raise NoMetricError(f"{where}, none of {listed(values)} is in every log and within 0 to 1")
    if choice:
        offered = listed(usable + errors)
        raise InputError(f"{where}, --metric {quoted(choice)} is not one of {offered}")
    most = max(len(values[name]) for name in usable)
    chosen = next(name for name in usable if 2 * len(values[name]) >= most)
    if others := [name for name in values if name != chosen]:
        notes.append(
            f"Scored by {quoted(chosen)}, not {listed(others, 5)}; --metric chooses another."
        )
    return Metric(chosen)


def _is_share(value: float) -> bool:
    return -_ROUNDING <= value <= 1 + _ROUNDING


def _are_shares(values: Sequence[float]) -> bool:
    """Returns whether the values lie within 0 to 1, apart from a few odd ones."""
    odd = sum(not _is_share(value) for value in values)
    return odd <= max(1, _ODD_SHARE * len(values)) and 3 * odd < len(values)


def _counts_errors(name: str, runs: Sequence[Run]) -> bool:
    """Returns whether lower is better: by the data, else as a log declares, else by the name."""
    right: list[float] = []
    others: list[float] = []
    for record in (record for run in runs for record in run.records if name in record.metrics):
        answer, score, _ = record.metrics[name]
        if answer and record.labels and score is not None and math.isfinite(score):
            labels = (label.strip().casefold() for label in record.labels)
            (right if answer.strip().casefold() in labels else others).append(min(max(score, 0), 1))
    if len(right) >= _LEAST_EVIDENCE and others:
        if fmean(right) < min(0.5, fmean(others)):
            return True
        if fmean(right) > max(0.5, fmean(others)):
            return False
    declared = [run.higher_is_better[name] for run in runs if name in run.higher_is_better]
    if declared:
        return not all(declared)
    return not _ERROR_WORDS.isdisjoint(re.findall("[a-z]+", name.casefold()))
