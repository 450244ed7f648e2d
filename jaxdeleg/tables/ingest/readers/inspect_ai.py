"""The logs of Inspect: one JSON document, or an `.eval` archive with a member for each sample."""

import math
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxdeleg.messages import counted, listed, printable, quoted
from jaxdeleg.storage.formats import parse
from jaxdeleg.storage.streams import check_archive, format_of, read_member, reading
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.readers.grid import text_of
from jaxdeleg.tables.ingest.readers.inspect_usage import answer_usage
from jaxdeleg.tables.ingest.readers.run_records import (
    Outcome,
    Record,
    Run,
    expecting,
    fingerprint,
    optional_number,
)

# Inspect compresses its archives with Zstandard, which `zipfile` reads from Python 3.14 on.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_TOOL = "Inspect"
_SAMPLE_MEMBER = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def read_log(path: Path, data: bytes, options: Options) -> Run | None:
    """Returns the run in an `.eval` or `.json` log, or None for any other file."""
    if format_of(path) == ".eval" and not path.is_dir():
        return _read_archive(path)
    is_log = format_of(path) == ".json" and re.search(rb'"eval"\s*:\s*\{|"eval_set_id"', data)
    return _read_json(data, path) if is_log and b'"task' in data else None


def _read_json(data: bytes, path: Path) -> Run | None:
    """Reads a log in the JSON format.

    Returns:
        The run; one without records for the manifests that `inspect eval-set` writes beside its
        logs; or None if the file is something else.
    """
    log = parse(data, path)
    if not isinstance(log, dict):
        return None
    if "eval" not in log:
        lists_logs = all(isinstance(value, dict) and "eval" in value for value in log.values())
        if not lists_logs and "eval_set_id" not in log:
            return None
        return Run(name=str(path), agent="", task="", why_empty="only lists other logs")
    with expecting(path, _TOOL):
        samples = enumerate(log.get("samples") or [], 1)
        return _run(log, ((f"{path}, sample {number}", entry) for number, entry in samples), path)


def _read_archive(path: Path) -> Run:
    """Reads an `.eval` file, a sample at a time. One that is unfinished gives what it has."""
    with reading(path, "an Inspect archive", zipfile.BadZipFile, ZstdError):
        archive = zipfile.ZipFile(path)

    def member(name: str) -> tuple[str, Any]:
        place = f"{path}, {printable(name)}"
        with reading(path, "an Inspect archive", zipfile.BadZipFile, ZstdError):
            return place, parse(read_member(archive, name), place)

    with archive, expecting(path, _TOOL):
        check_archive(archive, path)
        # A sample that was written again appears twice, and its name leads to the later one.
        names = dict.fromkeys(archive.namelist())
        unfinished = "header.json" not in names and "_journal/start.json" in names
        _, header = member("_journal/start.json" if unfinished else "header.json")
        return _run(header, map(member, filter(_SAMPLE_MEMBER.fullmatch, names)), path)


def _run(header: dict[str, Any], samples: Iterable[tuple[str, Any]], path: Path) -> Run:
    spec, status = header["eval"], header.get("status", "started")
    model, found, failed = str(spec["model"]), [], 0
    for place, sample in samples:
        with expecting(place, _TOOL):
            if sample.get("error") and not sample.get("scores"):
                failed += 1
            else:
                found.append(_record(place, sample, model))
    notes = [f"Left out {counted(failed, 'sample')} that failed in {path}."] if failed else []
    if status != "success":
        notes.append(f"The run in {path} did not finish: its status is {quoted(status)}.")
    reducers = (spec.get("config") or {}).get("epochs_reducer") or ["mean"]
    if reducers[0] != "mean" and any(record.sample > 1 for record in found):
        notes.append(
            f"{path} reports its epochs by the reducer {listed(reducers)}. Here each epoch is one "
            "call, so the accuracy is their mean."
        )
    return Run(
        name=str(path),
        agent=model,
        task=str(spec["task"]),
        records=found,
        started=str(spec.get("created", "")),
        attempt_of=text_of(spec.get("task_id")),
        settings=_settings(header),
        task_arguments=dict(spec.get("task_args") or {}),
        notes=notes,
    )


def _settings(header: dict[str, Any]) -> dict[str, Any]:
    """Returns how the model was run. The plan's configuration includes that of the task."""
    spec, plan = header["eval"], header.get("plan") or {}
    return {
        **(spec.get("model_args") or {}),
        **(spec.get("model_generate_config") or {}),
        **(plan.get("config") or {}),
        **{f"step {step.get('solver')}": True for step in plan.get("steps") or []},
        **{name: spec.get(name) or None for name in ("model_base_url", "solver", "solver_args")},
    }


def _record(place: str, sample: dict[str, Any], model: str) -> Record:
    output, attachments = sample.get("output") or {}, sample.get("attachments") or {}

    def text(content: Any) -> str:
        """Returns the text of a message, which a long one keeps among the attachments."""
        if isinstance(content, list):
            return "\n".join(text(part["text"]) for part in content if part.get("type") == "text")
        content = text_of(content) or ""
        if content.startswith("attachment://") and isinstance(attachments, dict):
            return text_of(attachments.get(content.removeprefix("attachment://"), content)) or ""
        return content

    question = sample["input"]
    if isinstance(question, list):
        question = "\n".join(text(turn["content"]) for turn in question if turn["role"] == "user")
    question = text(question)
    replies = [choice["message"]["content"] for choice in output.get("choices") or []]
    reply = text(replies[0] if replies else output.get("completion"))
    target = sample.get("target")
    labels = [text(label) for label in (target if isinstance(target, list) else [target])]
    if sample.get("choices"):  # Here several targets are all needed, not alternatives.
        labels = [", ".join(sorted(labels))]

    metrics = {}
    for scorer, score in (sample.get("scores") or {}).items():
        answer = reply if score.get("answer") is None else text(score["answer"])
        values = score["value"] if isinstance(score["value"], dict) else {"": score["value"]}
        for name, value in values.items():
            metrics[f"{scorer}/{name}" if name else scorer] = Outcome(answer, _number(value))

    return Record(
        place=place,
        id=str(sample["id"]),
        sample=float(sample.get("epoch", 1)),
        content=fingerprint([question, sample.get("choices") or None]),
        text=question,
        labels=labels,
        plain=Outcome(reply),
        metrics=metrics,
        latency=optional_number(sample.get("working_time") or output.get("time")),
        usage=answer_usage(sample, model),
    )


def _number(value: Any) -> float:
    """Returns a score as Inspect's metrics count it, or NaN for one that is no grade or number."""
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), value))
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
