"""A run folder of HELM: its full `scenario_state.json`, or the two files for its web display."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted, quoted
from jaxdeleg.storage.formats import document
from jaxdeleg.tables.ingest.readers.grid import text_of
from jaxdeleg.tables.ingest.readers.runs import (
    Outcome,
    Record,
    Run,
    expecting,
    fingerprint,
    option_letter,
    optional_number,
)

STATE, DISPLAY = "scenario_state.json", "display_predictions.json"
FILES = (STATE, DISPLAY, "instances.json", "per_instance_stats.json", "run_spec.json", "stats.json")

_TOOL = "HELM"
# HELM lists counts, timings and calibration among its metrics; these are about being right.
_CORRECTNESS = re.compile(r"[^@]*(match|equiv|correct|acc|f1|rouge|bleu|score|pass)[^@]*")


class _Prediction(NamedTuple):
    place: str
    instance: dict[str, Any]
    trial: int
    reply: str
    mapped: str | None
    stats: dict[str, Any]


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds one run."""
    return (folder / STATE).is_file() or (folder / DISPLAY).is_file()


def read(folder: Path) -> Run:
    """Reads a run's predictions, without those on perturbed questions."""
    # The full state has no scores of its own, so without them the display files say more.
    has_stats = (folder / "per_instance_stats.json").is_file()
    path = folder / (DISPLAY if (folder / DISPLAY).is_file() and not has_stats else STATE)
    path = path if path.is_file() else folder / DISPLAY
    spec_path = folder / "run_spec.json"
    with expecting(path, _TOOL):
        content = document(path)
        spec = document(spec_path) if spec_path.is_file() else {}
        adapter = spec.get("adapter_spec") or (
            content["adapter_spec"] if path.name == STATE else {}
        )
        entries = content["request_states"] if path.name == STATE else content
        plain = [
            (f"{path}, record {number}", entry)
            for number, entry in enumerate(entries, 1)
            if not entry.get("instance", entry).get("perturbation")
        ]
        reader = _from_state if path.name == STATE else _from_display
        predictions = list(reader(plain, folder))
        has_options = any(each.mapped or "predicted_index" in each.stats for each in predictions)
        has_options |= adapter.get("method") == "multiple_choice_joint"
        found = [_record(each, has_options) for each in predictions]
        agent, task = str(adapter.get("model") or folder.resolve().name), _task(spec)

    notes = []
    if perturbed := len(entries) - len(plain):
        notes.append(f"Left out {counted(perturbed, 'perturbed question')} in {folder}.")
    if unmapped := sum(record.plain.answer is None for record in found):
        notes.append(f"Empty, as they name no option: {counted(unmapped, 'answer')} in {folder}.")
    if any(record.part for record in found):
        notes.append("Splits other than 'test' are included, each as a group of its own.")
    return Run(name=str(folder), agent=agent, task=task, records=found, notes=notes)


def _task(spec: dict[str, Any]) -> str:
    """Names the scenario. A run's own name also holds its model and how that was prompted."""
    arguments = spec.get("scenario_spec", {}).get("args", {})
    settings = ",".join(f"{name}={value}" for name, value in sorted(arguments.items()))
    return spec.get("name", "helm").partition(":")[0] + (f":{settings}" if settings else "")


def _from_display(entries: list[tuple[str, Any]], folder: Path) -> Iterator[_Prediction]:
    path = folder / "instances.json"
    with expecting(path, _TOOL):
        instances = {each["id"]: each for each in document(path) if not each.get("perturbation")}
    for place, entry in entries:
        with expecting(place, _TOOL):
            if entry["instance_id"] not in instances:
                name = quoted(entry["instance_id"])
                raise InputError(f"{place}: instance {name} is not in {path}")
            yield _Prediction(
                place=place,
                instance=instances[entry["instance_id"]],
                trial=entry.get("train_trial_index", 0),
                reply=entry["predicted_text"],
                mapped=entry.get("mapped_output"),
                stats=entry.get("stats") or {},
            )


def _from_state(entries: list[tuple[str, Any]], folder: Path) -> Iterator[_Prediction]:
    path = folder / "per_instance_stats.json"
    stats: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    with expecting(path, _TOOL):
        for entry in document(path) if path.is_file() else []:
            if not entry.get("perturbation"):
                own = [each for each in entry["stats"] if not each["name"].get("perturbation")]
                values = {each["name"]["name"]: each.get("mean") for each in own}
                stats[entry["instance_id"], entry["train_trial_index"]] |= values
    for place, entry in entries:
        with expecting(place, _TOOL):
            result, trial = entry.get("result"), entry.get("train_trial_index", 0)
            # Where each option is a request of its own, the first stands for the question.
            if (
                not result
                or entry.get("reference_index")
                or entry.get("request_mode") == "calibration"
            ):
                continue
            own_stats = stats[entry["instance"]["id"], trial]
            if entry.get("reference_index") == 0 and "predicted_index" not in own_stats:
                raise InputError(f"{place}: options scored one by one need their scores in {path}")
            reply = result["completions"][0]["text"] if result["completions"] else ""
            yield _Prediction(
                place=place,
                instance=entry["instance"],
                trial=trial,
                reply=reply,
                mapped=(entry.get("output_mapping") or {}).get(reply.strip()),
                stats={"inference_runtime": result.get("request_time")} | own_stats,
            )


def _record(prediction: _Prediction, has_options: bool) -> Record:
    place, instance, trial, reply, mapped, stats = prediction
    with expecting(place, _TOOL):
        references = instance.get("references", [])
        options = [each["output"]["text"] for each in references]
        labels = [each["output"]["text"] for each in references if "correct" in each["tags"]]
        answer: str | None = reply.strip()
        if has_options:
            if stats.get("predicted_index") is not None:
                mapped = options[int(stats["predicted_index"])]
            answer = None if mapped is None else option_letter(options.index(mapped))
            labels = [option_letter(options.index(label)) for label in labels]
        return Record(
            place=place,
            id=str(instance["id"]),
            sample=float(trial),
            content=fingerprint([instance["input"].get("text"), options]),
            text=text_of(instance["input"].get("text")),
            labels=[text_of(label) or "" for label in labels],
            plain=Outcome(answer),
            metrics={
                name: Outcome(answer, float(value))
                for name, value in stats.items()
                if value is not None and _CORRECTNESS.fullmatch(name)
            },
            part=None if instance.get("split", "test") == "test" else instance["split"],
            latency=optional_number(stats.get("inference_runtime")),
            input_tokens=optional_number(stats.get("num_prompt_tokens")),
            output_tokens=optional_number(
                stats.get("num_completion_tokens", stats.get("num_output_tokens"))
            ),
        )
