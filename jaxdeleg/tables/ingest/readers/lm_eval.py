"""The `samples_*.jsonl` files that lm-evaluation-harness writes with `--log_samples`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.storage.formats import document
from jaxdeleg.storage.streams import format_of, stem_of
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.readers.grid import text_of
from jaxdeleg.tables.ingest.readers.records import records
from jaxdeleg.tables.ingest.readers.run_records import (
    Outcome,
    Record,
    Run,
    expecting,
    fingerprint,
    option_letter,
    pick,
)

_TOOL = "lm-evaluation-harness"
_STAMP = re.compile(r"_\d{4}-\d\d-\d\dT[\d.:-]+$")
_QUESTION_FIELDS = ("question", "query", "problem", "prompt", "input", "ctx", "sentence", "text")
_OLD_NAME = re.compile(r"(?!samples_)(?>.+__)[^_]+_.+")
_CORPUS_METRICS = {"word_perplexity", "byte_perplexity", "bits_per_byte", "bleu", "chrf", "ter"}
_HEAD_BYTES = 2**24
_Line = tuple[str, dict[str, Any]]


def is_results(path: Path) -> bool:
    """Returns whether a file is named like the summary of a run."""
    return (
        format_of(path) == ".json" and bool(_stamp(path)) and not path.name.startswith("samples_")
    )


def samples_of(results: Path) -> list[Path]:
    """Returns the samples files of the run that wrote a `results_*.json`."""
    stamp = _stamp(results)
    return [path for path in sorted(results.parent.glob("samples_*")) if stamp == _stamp(path)]


def read_log(path: Path, data: bytes, options: Options) -> Run | None:
    """Reads one task's samples. The results file with the same timestamp names the model.

    Returns:
        The run, which has no records if the task has no answers that are right or wrong. None if
        the file is not a log of samples.
    """
    if not all(field in data[:_HEAD_BYTES] for field in (b'"doc_id"', b'"filtered_resps"')):
        return None
    run, config = _run_metadata(path)
    if config.get("output_type") == "loglikelihood_rolling":
        return replace(run, why_empty="has no score for each answer, only perplexities")
    delimiter = config.get("target_delimiter", " ")
    by_filter: dict[str, list[_Line]] = defaultdict(list)
    for place, line in records(data, path):
        by_filter[str(line.get("filter", "none"))].append((place, line))
    readings = {name: _records(lines, delimiter) for name, lines in by_filter.items()}
    fields = {name for lines in by_filter.values() for _, line in lines for name in line}
    is_scored = any(record.metrics for found in readings.values() for record in found)
    if not is_scored and (names := sorted(fields & _CORPUS_METRICS)):
        return replace(run, why_empty=f"has no score for each answer, only {listed(names)}")
    name = _one_filter(readings, options.filter, path)
    if len(readings) > 1 and not options.filter:
        run.notes.append(f"The filters {listed(readings)} agree, so the first is used.")
    return replace(run, records=readings[name])


def _run_metadata(path: Path) -> tuple[Run, dict[str, Any]]:
    """Returns a run without its records, and the configuration of its task."""
    stamp, stem = _stamp(path), stem_of(path)
    # Early versions named a file after the model's arguments and the task, with no timestamp.
    if is_old := not stamp and bool(_OLD_NAME.fullmatch(stem)):
        results = [*path.parent.glob("results.json")]
    else:
        results = sorted(filter(is_results, path.parent.glob(f"*{stamp}.*"))) if stamp else []
    with expecting(results[0] if results else path, _TOOL):
        summary = document(results[0]) if results else {}
        configs, notes = summary.get("configs") or {}, []
        agent, task = summary.get("model_name"), stem.removeprefix("samples_").removesuffix(stamp)
        if is_old:
            agent, task = _old_names(stem, configs)
        if not agent:
            agent = path.resolve().parent.name.replace("__", "/")
            notes.append(f"No results file names the model of {path}, so it is {quoted(agent)}.")
        config = configs.get(task) or {}
        directions = {
            str(entry.get("metric")): entry.get("higher_is_better")
            for entry in config.get("metric_list") or []
        } | ((summary.get("higher_is_better") or {}).get(task) or {})
        run = Run(
            name=str(path),
            agent=str(agent),
            task=task,
            started=stamp,
            settings={} if is_old else _settings(summary, config),
            task_is_guessed=is_old and task not in configs,
            higher_is_better={name: up for name, up in directions.items() if isinstance(up, bool)},
            notes=notes,
        )
        return run, config


def _old_names(stem: str, tasks: Iterable[str]) -> tuple[str, str]:
    """Splits `pretrained__org__model,dtype__half_task`, where `__` was `=` or `/`."""
    known = [task for task in tasks if stem.endswith(f"_{task}")]
    task = max(known, key=len) if known else stem.rpartition("__")[2].partition("_")[2]
    arguments = [text.split("__", 1) for text in stem.removesuffix(f"_{task}").split(",")]
    words = (pair[-1:] if pair[0] in ("pretrained", "model") else pair for pair in arguments)
    return ",".join(map("=".join, words)).replace("__", "/"), task


def _settings(summary: dict[str, Any], task_config: dict[str, Any]) -> dict[str, Any]:
    """Returns how the model was run. Its arguments are a mapping, or a text like `a=1,b=2`."""
    settings = {name: summary.get(name) for name in ("system_instruction", "chat_template_sha")}
    settings["num_fewshot"] = task_config.get("num_fewshot")
    for name in ("model_args", "gen_kwargs"):
        arguments = (summary.get("config") or {}).get(name) or {}
        if isinstance(arguments, str):
            arguments = dict(text.split("=", 1) for text in arguments.split(",") if "=" in text)
        settings |= {key: str(value) for key, value in arguments.items()}
    return settings


def _stamp(path: Path) -> str:
    found = _STAMP.search(stem_of(path))
    return found[0] if found else ""


def _one_filter(readings: dict[str, list[Record]], choice: str | None, path: Path) -> str:
    names = list(readings)
    if not names:
        raise InputError(f"{path}: the log holds no records of single questions")
    if chosen := pick(choice, names):
        return chosen
    # A choice that is meant for other tasks does no harm to a task without filters.
    if choice and names != ["none"]:
        raise InputError(f"{path}: --filter {quoted(choice)} is not one of {listed(names)}")
    views = [{row.id: (row.plain, row.metrics) for row in rows} for rows in readings.values()]
    if any(view != views[0] for view in views):
        raise InputError(f"{path}: the filters {listed(names)} disagree; choose one with --filter")
    return names[0]


def _records(lines: list[_Line], delimiter: str) -> list[Record]:
    """Returns the records of one filter.

    The harness writes a target as text, so "1" may be an option's position or its wording. The
    reading that contradicts fewer scores is taken, and position where they do equally well.
    """
    readings = [_read_all(lines, delimiter, by_position=True)]
    if _contradictions(readings[0]):
        readings.append(_read_all(lines, delimiter, by_position=False))
    return min(readings, key=_contradictions)


def _read_all(lines: list[_Line], delimiter: str, *, by_position: bool) -> list[Record]:
    found: dict[str, Record] = {}
    for place, line in lines:
        with expecting(place, _TOOL):
            record = _record(place, line, delimiter, by_position)
        if record.id in found:
            raise InputError(
                f"{place}: duplicate of {found[record.id].place}, with the same doc_id "
                f"{quoted(record.id)} and no different filter to tell them apart"
            )
        found[record.id] = record
    return list(found.values())


def _contradictions(rows: list[Record]) -> int:
    return sum(
        (row.metrics["acc"].answer in row.labels) != (row.metrics["acc"].score == 1)
        for row in rows
        if "acc" in row.metrics
    )


def _record(place: str, line: dict[str, Any], delimiter: str, by_position: bool) -> Record:
    replies, target, doc = line["filtered_resps"], text_of(line["target"]) or "", line.get("doc")
    names = line.get("metrics") or [name for name in line if name not in ("doc_id", "target")]
    scores = {name: line[name] for name in names if isinstance(line.get(name), int | float)}
    if all(_is_likelihood(reply) for reply in replies) and replies:
        options = _options(line, delimiter)
        plain, outcomes = _choices(replies, options)
        labels = _right_option(target, options, by_position) if plain.answer else []
    else:
        answer, label = _generated(replies, target)
        plain, outcomes, labels = Outcome(answer), {}, _aliases(line["target"], doc) or [label]
    fields = {name.casefold(): value for name, value in doc.items()} if doc else {}
    questions = (fields[name] for name in _QUESTION_FIELDS if isinstance(fields.get(name), str))
    return Record(
        place=place,
        id=str(line["doc_id"]),
        content=fingerprint(doc or line.get("doc_hash")),
        text=next(questions, None),
        labels=labels,
        plain=plain,
        metrics={
            name: outcomes.get(name, plain)._replace(score=float(score))
            for name, score in scores.items()
        },
    )


def _is_likelihood(reply: Any) -> bool:
    """Returns whether a reply is a pair of a log-likelihood and an is-greedy flag."""
    return isinstance(reply, list) and len(reply) == 2 and str(reply[1]) in ("True", "False")


def _options(line: dict[str, Any], delimiter: str) -> list[str]:
    """Returns the wording of each option."""
    requests = line.get("arguments") or [["", ""]] * len(line["filtered_resps"])
    if isinstance(requests, dict):
        requests = [[request["arg_0"], request["arg_1"]] for request in requests.values()]
    if "acc_mutual_info" in line:  # Each option is then scored again, without the question.
        requests = requests[: len(requests) // 2]
    endings = [ending.removeprefix(delimiter) for _, ending in requests]
    # Tasks such as WinoGrande vary the context and keep the ending.
    return endings if len(set(endings)) > 1 else [str(context) for context, _ in requests]


def _choices(replies: list, options: list[str]) -> tuple[Outcome, dict[str, Outcome]]:
    """Returns the likeliest option, and the one that each rescaled metric takes."""
    if len(options) < 2:
        return Outcome(None), {}
    logs = [float(reply[0]) for reply in replies]
    own = list(zip(logs, options, strict=False))
    rescaled = {
        "acc_norm": [log / max(len(option), 1) for log, option in own],
        "acc_bytes": [log / max(len(option.encode()), 1) for log, option in own],
        "acc_mutual_info": [
            log - alone for log, alone in zip(logs, logs[len(own) :], strict=False)
        ],
    }
    outcomes = {name: _best(scaled) for name, scaled in rescaled.items() if scaled}
    return _best(logs[: len(own)]), outcomes


def _best(logs: list[float]) -> Outcome:
    top = max(logs)
    confidence = 1 / sum(math.exp(log - top) for log in logs)
    return Outcome(option_letter(logs.index(top)), confidence=confidence)


def _right_option(target: str, options: list[str], by_position: bool) -> list[str]:
    wordings = [option.strip() for option in options]
    positions = [str(position) for position in range(len(options))]
    for names in (positions, wordings) if by_position else (wordings, positions):
        if target.strip() in names:
            return [option_letter(names.index(target.strip()))]
    return []


def _aliases(target: Any, doc: dict[str, Any] | None) -> list[str]:
    """Returns the right answers if the target is a list of them, which the harness prints."""
    if isinstance(target, str) and target.startswith("["):
        fields = [*(doc or {}).values()]
        fields += [inner for field in fields if isinstance(field, dict) for inner in field.values()]
        lists = (field for field in fields if isinstance(field, list))
        target = next((field for field in lists if str(field) == target), None)
    return [text_of(alias) or "" for alias in target] if isinstance(target, list) else []


def _generated(replies: Any, target: str) -> tuple[str | None, str]:
    """Returns the extracted answer and the label."""
    while isinstance(replies, list):
        replies = replies[0] if replies else None
    answer = None if replies == "[invalid]" else text_of(replies)
    if "#### " not in target:
        return answer, target
    # A GSM8K target is a worked solution, and its metric ignores dollar signs and commas.
    answer, label = (re.sub("[$,]", "", text) for text in (answer or "", target.split("#### ")[-1]))
    return answer, label
