"""What the logs of evaluation tools share: runs of a model on a task, and their records."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted

_MALFORMED_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class Outcome(NamedTuple):
    """A reply as one metric sees it. Metrics can read different answers from the same reply."""

    answer: str | None
    score: float | None = None
    confidence: float | None = None


class Usage(NamedTuple):
    """Token counts and cost. Input includes cached tokens, and output includes reasoning."""

    input_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    cost: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """One reply of a model.

    Attributes:
        place: The file, and where in it.
        id: The question's id within its task.
        content: A `fingerprint` of the question.
        labels: The right answers, of which any one will do.
        plain: The outcome if no metric is used.
        metrics: The outcome under each metric, the preferred one first. A score can be NaN.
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
    latency: float | None = None
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model's replies on one task.

    Attributes:
        name: The file or folder.
        started: Text that sorts the runs of a model by time.
        attempt_of: Equal for a run and its retries, of which only the last counts.
        settings: How the model was run, by name.
        task_arguments: What the task was given. It may choose the questions or how they are put.
        task_is_guessed: Whether the first words of `task` may really end the model's name.
        higher_is_better: The direction of each metric for which the log states it.
        why_empty: The reason to give in a message if there are no records.
    """

    name: str
    agent: str
    task: str
    records: list[Record] = field(default_factory=list)
    started: str = ""
    attempt_of: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    task_arguments: dict[str, Any] = field(default_factory=dict)
    task_is_guessed: bool = False
    higher_is_better: dict[str, bool] = field(default_factory=dict)
    why_empty: str = "holds no records of single questions"
    notes: list[str] = field(default_factory=list)


@contextmanager
def expecting(place: object, tool: str) -> Iterator[None]:
    """Turns a missing or mistyped field of a log into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _MALFORMED_ERRORS as error:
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
