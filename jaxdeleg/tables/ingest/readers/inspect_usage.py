"""The tokens and the cost of the answer in one sample of an Inspect log."""

from collections.abc import Iterator
from typing import Any

from jaxdeleg.tables.ingest.readers.run_records import Usage


def answer_usage(sample: dict[str, Any], model: str) -> Usage:
    """Adds up what a model used to answer a sample. Grading is no part of that.

    Args:
        sample: The sample as the log holds it.
        model: The name of the model that was evaluated.

    Returns:
        The counts and the cost, each None if the log does not give it.
    """
    by_model = sample.get("model_usage") or {}
    last_call = (sample.get("output") or {}).get("usage")
    grades = (score.get("metadata") or {} for score in (sample.get("scores") or {}).values())
    graded_itself = by_model.keys() == {model} and any("grading" in grade for grade in grades)
    # Without events, only the last call's usage is known to be free of the model's own grading.
    whole = (last_call if graded_itself else None) or by_model.get(model) or last_call or {}
    stated = _counted(whole)
    calls = [_counted(usage) for usage in _answering_calls(sample.get("events") or [], model)]
    calls = [call for call in calls if call.input_tokens is not None] or [stated]
    total = Usage(*(None if None in column else sum(column) for column in zip(*calls, strict=True)))
    # The sample's own figures may have a cost that its events lack.
    return stated if total[:3] == stated[:3] else total


def _answering_calls(events: list[dict[str, Any]], model: str) -> Iterator[dict[str, Any]]:
    """Yields the usage of each of the model's calls outside a scorer."""
    scorers = set()
    for event in events:
        kind, is_scorer = event.get("event"), event.get("type") in ("scorer", "scorers")
        if kind == "span_begin" and is_scorer:
            scorers.add(event["id"])
        elif kind == "span_end":
            scorers.discard(event.get("id"))
        elif kind == "step" and is_scorer:  # Older logs have steps in place of spans.
            (scorers.add if event.get("action") == "begin" else scorers.discard)("step")
        is_grading = scorers or event.get("role") == "grader"
        if kind == "model" and event.get("model") == model and not is_grading:
            yield (event.get("output") or {}).get("usage") or {}


def _counted(usage: dict[str, Any]) -> Usage:
    """Returns counts that add up to `total_tokens`.

    Depending on the provider and on Inspect's version, cached tokens are inside `input_tokens` or
    beside them, and so is thinking with `output_tokens`. The total shows which.
    """
    cost = None if usage.get("total_cost") is None else float(usage["total_cost"])
    names = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    reported, read, written = (float(usage.get(name) or 0) for name in names)
    names = ("output_tokens", "reasoning_tokens", "total_tokens")
    output, reasoning, total = (float(usage.get(name) or 0) for name in names)
    if not reported + read + written + output:
        return Usage(cost=cost)
    cached, unaccounted = read + written, total - reported - output
    input_includes_cache = unaccounted < cached or unaccounted == reasoning != cached
    inputs = (
        reported if total and input_includes_cache and cached <= reported else reported + cached
    )
    if not total and reasoning > output:
        output += reasoning
    return Usage(inputs, read, max(output, total - inputs), cost)
