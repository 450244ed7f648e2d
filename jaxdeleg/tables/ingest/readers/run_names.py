"""Decides which runs of an evaluation tool share a task, and which share an agent."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, takewhile
from typing import Any

from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.ingest.readers.grid import text_of
from jaxdeleg.tables.ingest.readers.run_records import Run

# Runs that differ only in these settings are the same agent.
_INCIDENTAL = {
    *("api_key", "token", "seed", "cache", "batch", "batch_size", "device", "num_concurrent"),
    *("max_connections", "max_retries", "timeout", "attempt_timeout"),
}


def name_runs(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Gives each run the names that its task and its agent have in the table.

    Args:
        runs: Runs with records, from the earliest on.
        notes: Receives a sentence for each name that needs explaining.

    Returns:
        The renamed runs, in the same order.
    """
    return _name_agents(_split_tasks(_settle_guessed_tasks(runs)), notes)


def _settle_guessed_tasks(runs: Sequence[Run]) -> list[Run]:
    """Splits a file name like `llama_7b_arc_easy` into the model and the task.

    Runs on the same questions share a task, so the task is the common ending of their names.
    """
    tasks_by_question = defaultdict(set)
    for run in runs:
        if run.task_is_guessed:
            tasks_by_question[run.records[0].content].add(run.task)
    settled = []
    for run in runs:
        if run.task_is_guessed:
            guesses = tasks_by_question[run.records[0].content]
            endings = (_shared_ending(run.task, guess) for guess in guesses)
            task = min(filter(None, endings), key=len, default=run.task)
            run = replace(run, agent=f"{run.agent}_{run.task}".removesuffix(f"_{task}"), task=task)
        settled.append(run)
    return settled


def _shared_ending(name: str, other: str) -> str:
    pairs = zip(reversed(name.split("_")), reversed(other.split("_")), strict=False)
    words = [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    return "_".join(reversed(words))


def _split_tasks(runs: Sequence[Run]) -> list[Run]:
    """Splits a task into several if its arguments select different questions."""
    by_task: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_task[run.task][_as_text(run.task_arguments)].append(run)
    names: dict[str, str] = {}
    for task, by_arguments in by_task.items():
        parts = _by_questions(by_arguments[arguments] for arguments in sorted(by_arguments))
        for part, label in zip(parts, _labels(parts), strict=True):
            names |= {run.name: f"{task}:{label}" if label else task for run in part}
    return [replace(run, task=names[run.name]) for run in runs]


def _by_questions(groups: Iterable[list[Run]]) -> list[list[Run]]:
    """Merges the groups of runs that have the same questions."""
    parts: list[tuple[dict[str, str], list[Run]]] = []
    for group in groups:
        questions = {record.id: record.content for run in group for record in run.records}
        for known, part in parts:
            if _mostly_agree(known, questions):
                known.update(questions)
                part.extend(group)
                break
        else:
            parts.append((questions, [*group]))
    return [part for _, part in parts]


def _labels(parts: Sequence[Sequence[Run]]) -> list[str]:
    """Names the parts of a task by the arguments that tell them apart, as in `subject=art`."""
    firsts = [part[0].task_arguments for part in parts]

    def labels(keys: Sequence[str]) -> list[str]:
        return [
            ",".join(f"{key}={text_of(arguments[key])}" for key in keys if key in arguments)
            for arguments in firsts
        ]

    varied = {key for part in parts for key in _differing(run.task_arguments for run in part)}
    short = labels([key for key in _differing(firsts) if key not in varied])
    return short if len(set(short)) == len(parts) else labels(_differing(firsts))


def _mostly_agree(questions: Mapping[str, str], others: Mapping[str, str]) -> bool:
    shared = questions.keys() & others.keys()
    return 2 * sum(questions[key] == others[key] for key in shared) > len(shared)


def _name_agents(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Makes a model an agent for each of the settings with which it answered the same questions.

    A setting that differs only between tasks, as a token limit often does, belongs to the task.
    """
    ids = {run.name: {record.id for record in run.records} for run in runs}
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.agent, run.task].append(run)
    varied: dict[str, set[str]] = defaultdict(set)
    for (model, _), alike in by_task.items():
        for first, second in combinations(alike, 2):
            if not ids[first.name].isdisjoint(ids[second.name]):
                varied[model].update(_differing([_settings(first), _settings(second)]))

    named = []
    settings_of: dict[str, dict[str, Any]] = {}
    answered: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        settings = {key: _settings(run).get(key) for key in varied[run.agent] - _INCIDENTAL}
        name, count = run.agent, 1
        while (
            _differing([settings_of.setdefault(name, settings), settings])
            or answered[name, run.task] & ids[run.name]
        ):
            count += 1
            name = f"{run.agent}#{count}"
        answered[name, run.task] |= ids[run.name]
        named.append(replace(run, agent=name))
        # The values stay out of the note, as a model's arguments can hold a secret.
        if differing := _differing([settings_of[run.agent], settings]):
            cause = f"differs from the model's first run in {listed(differing, 5)}"
            notes.append(f"{run.name} {cause}, so it is {quoted(name)}.")
        elif count > 1:
            notes.append(
                f"{run.name} repeats questions of an earlier run, so it is {quoted(name)}."
            )
    return named


def _settings(run: Run) -> dict[str, Any]:
    return run.task_arguments | run.settings


def _differing(settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Returns the keys whose value is not the same in all."""
    settings = list(settings)
    keys = sorted({key for values in settings for key in values})
    return [key for key in keys if len({_as_text(values.get(key)) for values in settings}) > 1]


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
