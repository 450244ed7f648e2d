"""A run folder of HELM: its full `scenario_state.json`, or the two files for its web display."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted, quoted
from jaxdeleg.storage.formats import document
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.readers.grid import text_of
from jaxdeleg.tables.ingest.readers.helm_answers import final_number, first_matches, stated_letter
from jaxdeleg.tables.ingest.readers.run_records import (
    Outcome,
    Record,
    Run,
    Usage,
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
# A run does not name its main metric. One that is made for the scenario comes first, and then
# those that many scenarios share, in this order.
_OWN_METRIC = re.compile(r"final_number_exact_match|.*(correctness|accuracy|equiv|_acc).*")
_SHARED_METRICS = (
    *("exact_match_indicator", "f1_score", "quasi_exact_match", "exact_match"),
    *("rouge_2", "rouge_l", "bleu_4"),
)
_MAIN_METRICS = {"wmt_14": "bleu_4"}
_SETTINGS = ("method", "model_deployment", "temperature", "max_train_instances")


class _Prediction(NamedTuple):
    """One reply, from either kind of file.

    Attributes:
        mapped: The wording of the option that HELM read in the reply, if any.
        mapping: The wording of each option, by the key that a reply names it with.
    """

    place: str
    instance: dict[str, Any]
    trial: int
    reply: str
    stats: dict[str, Any]
    mapped: str | None = None
    mapping: dict[str, str] | None = None


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds one run."""
    return (folder / STATE).is_file() or (folder / DISPLAY).is_file()


def read_log(folder: Path, data: bytes, options: Options) -> Run | None:
    """Reads a run's predictions, except those on perturbed questions. None for another path."""
    if not is_run(folder):
        return None
    # The full state holds no scores, so without their file the display files are preferred.
    has_stats = (folder / "per_instance_stats.json").is_file()
    preferred = (STATE, DISPLAY) if has_stats else (DISPLAY, STATE)
    path = next(folder / name for name in preferred if (folder / name).is_file())
    spec_path = folder / "run_spec.json"
    with expecting(path, _TOOL):
        content = document(path)
        spec = document(spec_path) if spec_path.is_file() else {}
        is_state = path.name == STATE
        adapter = spec.get("adapter_spec") or (content["adapter_spec"] if is_state else {})
        entries = content["request_states"] if is_state else content
        plain = [
            (f"{path}, record {number}", entry)
            for number, entry in enumerate(entries, 1)
            if not entry.get("instance", entry).get("perturbation")
        ]
        reader = _from_state if is_state else _from_display
        predictions = list(reader(plain, folder))
        agent, task = str(adapter.get("model") or folder.resolve().name), _task(spec)
        settings = {name: adapter.get(name) for name in _SETTINGS}
        run = Run(name=str(folder), agent=agent, task=task, settings=settings)
        if settings["method"] == "language_modeling":
            return replace(run, why_empty="has no score for each answer, only perplexities")
        found = _records(predictions, adapter, task.partition(":")[0], folder)

    notes = []
    if perturbed := len(entries) - len(plain):
        notes.append(f"Left out {counted(perturbed, 'perturbed question')} in {folder}.")
    if unmapped := sum(record.plain.answer is None for record in found):
        notes.append(f"Empty by HELM's rules: {counted(unmapped, 'answer')} in {folder}.")
    if any(record.part for record in found):
        notes.append("Splits other than 'test' are included, each as a group of its own.")
    return replace(run, records=found, notes=notes)


def _task(spec: dict[str, Any]) -> str:
    """Returns the scenario's name with its arguments. A run's own name includes the model."""
    arguments = spec.get("scenario_spec", {}).get("args", {})
    settings = ",".join(f"{name}={value}" for name, value in sorted(arguments.items()))
    return spec.get("name", "helm").partition(":")[0] + (f":{settings}" if settings else "")


def _from_display(entries: list[tuple[str, Any]], folder: Path) -> Iterator[_Prediction]:
    path = folder / "instances.json"
    with expecting(path, _TOOL):
        instances = {item["id"]: item for item in document(path) if not item.get("perturbation")}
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
                own = [stat for stat in entry["stats"] if not stat["name"].get("perturbation")]
                values = {stat["name"]["name"]: stat.get("mean") for stat in own}
                stats[entry["instance_id"], entry["train_trial_index"]] |= values
    for place, entry in entries:
        with expecting(place, _TOOL):
            result, trial = entry.get("result"), entry.get("train_trial_index", 0)
            # Where each option is a request of its own, the first stands for the question.
            is_extra = entry.get("reference_index") or entry.get("request_mode") == "calibration"
            if not result or is_extra:
                continue
            own_stats = stats[entry["instance"]["id"], trial]
            if entry.get("reference_index") == 0 and "predicted_index" not in own_stats:
                raise InputError(f"{place}: options scored one by one need their scores in {path}")
            replies = result["completions"] or [{"text": ""}]
            likeliest = max(replies, key=lambda reply: reply.get("logprob") or 0)
            yield _Prediction(
                place=place,
                instance=entry["instance"],
                trial=trial,
                reply=likeliest["text"],
                mapping=entry.get("output_mapping"),
                stats={"inference_runtime": result.get("request_time")} | own_stats,
            )


def _records(
    predictions: list[_Prediction], adapter: dict[str, Any], scenario: str, folder: Path
) -> list[Record]:
    """Returns a record for each prediction, with the answer that HELM's rules find in it."""
    metrics = dict.fromkeys(name for prediction in predictions for name in prediction.stats)
    method = adapter.get("method") or ""
    form = "number" if "final_number_exact_match" in metrics or scenario == "gsm" else "text"
    is_mapped = any(prediction.mapped or prediction.mapping for prediction in predictions)
    if is_mapped or method.startswith("multiple_choice_joint") or "predicted_index" in metrics:
        form = "option"
        replies = [prediction.reply.strip() for prediction in predictions]
        keys: Sequence[str | None] = replies
        if pattern := adapter.get("output_mapping_pattern"):
            keys = first_matches(pattern, replies, folder)
        elif method.endswith("chain_of_thought") or "chain_of_thought_correctness" in metrics:
            keys = [stated_letter(reply) or reply for reply in replies]
        predictions = [
            prediction._replace(mapped=_option(prediction, key, adapter))
            for prediction, key in zip(predictions, keys, strict=True)
        ]
    main = "exact_match" if form == "option" else _MAIN_METRICS.get(scenario)
    names = sorted(filter(_CORRECTNESS.fullmatch, metrics), key=lambda name: _rank(name, main))
    return [_record(prediction, form, names) for prediction in predictions]


def _rank(metric: str, main: str | None) -> tuple[bool, bool, int]:
    """Returns a key that sorts the scenario's main metric first."""
    position = (*_SHARED_METRICS, metric).index(metric)
    return not _OWN_METRIC.fullmatch(metric), metric != main, position


def _option(prediction: _Prediction, key: str | None, adapter: dict[str, Any]) -> str | None:
    """Returns the wording of the option that a prediction names by `key`, such as "B"."""
    with expecting(prediction.place, _TOOL):
        references = prediction.instance.get("references", [])
        options = [reference["output"]["text"] for reference in references]
        if (index := prediction.stats.get("predicted_index")) is not None:
            return options[int(index)]
        keys = adapter.get("reference_prefix_characters") or map(option_letter, range(len(options)))
        mapping = prediction.mapping or dict(zip(keys, options, strict=False))
        return prediction.mapped or mapping.get(key or "")


def _record(prediction: _Prediction, form: str, metrics: list[str]) -> Record:
    """Returns a record whose answer has the form of an "option", a "number" or a "text"."""
    place, instance, trial, reply, stats, mapped, _ = prediction
    with expecting(place, _TOOL):
        references = instance.get("references", [])
        options = [reference["output"]["text"] for reference in references]
        labels = [entry["output"]["text"] for entry in references if "correct" in entry["tags"]]
        answer: str | None = reply.strip()
        if form == "option":
            answer = None if mapped is None else option_letter(options.index(mapped))
            labels = [option_letter(options.index(label)) for label in labels]
        elif form == "number":
            answer, labels = final_number(reply), [final_number(label) for label in labels]
        inputs = stats.get("num_prompt_tokens")
        outputs = stats.get("num_completion_tokens", stats.get("num_output_tokens"))
        return Record(
            place=place,
            id=str(instance["id"]),
            sample=float(trial),
            content=fingerprint([instance["input"].get("text"), options]),
            text=text_of(instance["input"].get("text")),
            labels=[text_of(label) or "" for label in labels],
            plain=Outcome(answer),
            metrics={
                name: Outcome(answer, float(stats[name]))
                for name in metrics
                if stats.get(name) is not None
            },
            part=None if instance.get("split", "test") == "test" else instance["split"],
            latency=optional_number(stats.get("inference_runtime")),
            usage=Usage(optional_number(inputs), output_tokens=optional_number(outputs)),
        )
