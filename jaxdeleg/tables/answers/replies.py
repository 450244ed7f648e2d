"""The parts of a reply: its reasoning, what it marks as its answer, and whether it declines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jaxdeleg.messages import storable
from jaxdeleg.tables.answers.spelling import braced

WINDOW = 400
"""The most characters of one statement that are read, which keeps all work linear."""
SHORT = 80
"""A text with more characters is prose, from which an answer must be extracted."""
_MOST_TRIES = 8  # Only the last few occurrences of each marker are examined.

_REASONING = "think|thinking|thought|reasoning|scratchpad|analysis"
_REASONING_END = re.compile(rf"</(?i:{_REASONING})>|<\|channel\|>final<\|message\|>")
_REASONING_START = re.compile(rf"<(?i:{_REASONING})>")
_END_TOKEN = re.compile(r"<\|[a-z_]{1,20}\|>|</s>|<end_of_turn>")
_NEXT_QUESTION = re.compile(r"\n\n(?:Q|Question|Problem):")
_AFTER_ANSWER = re.compile(
    r"(?:>|[*_\"']{0,3} ?[:\uff1a]| [-=] |[*_]{0,2}\n"
    r"|(?: (?:to|for) [^\n.:]{1,60}?| here| choice| option)?"
    r" (?:is|(?:would|should|must|will) be)\b:?)(?:\*\*(?=\s))?:?\s*",
    re.IGNORECASE,
)
_NOT_THE_ANSWER = re.compile(
    rb"(?:\b(?:if|whether|wrong|incorrect|your|no|verify|check|checking)(?: the| our| my)? |/)$"
)
_FIELD = re.compile(r"\s*(?:(?:label|class|category|sentiment|verdict|prediction)\**:\**\s+)", re.I)
_CANNOT = (
    r"(?:(?: am|'m) (?:sorry,|not (?:sure|certain|able)|unsure|unable)"
    r"| (?:really )?(?:do not|don't) (?:know(?:$|[.,;!]| (?:the|which|what|this|that|enough)\b)"
    r"|have (?:enough|access|the|that|any|sufficient)\b)| have no (?:idea|way)\b"
    r"| (?:cannot|can't|can not|won't|could not|couldn't) "
    r"(?:help(?:$|[.,!]| with| you)|assist|answer|provide|determine|solve|tell|say|decide|comply))"
)
_DECLINES = re.compile(f"I{_CANNOT}")  # In lower case, as `I Don't Know` is a title.
_OPENS_DECLINING = re.compile(
    rf"i{_CANNOT}|(?i:sorry,|as an AI\b|no idea\W*$|not sure\b"
    r"|(?:\w*error|HTTP)(?::| code| \d{3}))"
)
_JSON = json.JSONDecoder(strict=False)
_SENTENCE_END = re.compile(r"\s(?<=[.!?]\s)\s*(?=[A-Z])")


def conclusion(reply: str) -> str:
    """Returns a reply without hidden reasoning, end tokens, and further questions that it made up.

    Nothing is left of a reply that was cut off while reasoning.
    """
    if "<" in reply:
        parts = _REASONING_END.split(reply)
        if len(parts) > 1:
            reply = parts[-1].strip() or _REASONING_START.split(parts[-2])[0]
        reply = _END_TOKEN.sub("", _REASONING_START.split(reply, maxsplit=1)[0])
    if (question := _NEXT_QUESTION.search(reply)) and marked(reply[: question.start()]):
        return reply[: question.start()]
    return reply


def marked(text: str) -> list[str]:
    """Returns the statements that a reply marks as its answer, in order of preference.

    Each runs to the end of its line. A box, `####`, a tag and "final answer" rank above "the answer
    is". Within a rank, later statements come first.
    """
    lower = text.encode("ascii", "replace").lower()  # It has the same positions as the text.
    found: list[tuple[bool, int, str]] = []
    for start in _last_positions(lower, b"answer"):
        before = lower[max(0, start - 16) : start]
        after = _AFTER_ANSWER.match(text, start + 6, start + WINDOW)
        if after and not _NOT_THE_ANSWER.search(before):
            line = _line(text, after.end())
            if before.endswith(b"<"):
                line = line.partition("</")[0]
            elif after[0].startswith('"'):
                line = _json_value(text[after.end() : after.end() + WINDOW]) or line
            found.append((before.endswith((b"final ", b"final_", b"<")), start, line))
    for start in _last_positions(lower, b"####"):
        line = _line(text, start + 4).strip()
        is_last = len(text) - start < WINDOW and "\n" not in text[start:].strip()
        if is_last or line.replace(",", "").isdigit():  # Otherwise it is a heading.
            found.append((True, start, line))
    if not text.isascii() and (start := text.rfind("答案")) >= 0:  # "Answer" in Chinese.
        line = _line(text, start + 2).lstrip("是为為:\uff1a ").partition("。")[0]
        found.append((False, start, line))
    later = None
    for start in _last_positions(lower, b"\\boxed{"):
        if box := braced(text[start : start + WINDOW], 6):
            end = start + len(box) + 8
            if later and later - end < 20 and text[end:later].strip("$\\()[], ") == "or":
                found[-1] = (True, later, f"{box} or {found[-1][2]}")
            else:
                found.append((True, start, box))
            later = start
    if field := _FIELD.match(text, 0, WINDOW):
        found.append((False, -1, _line(text, field.end())))
    return [line for _, _, line in sorted(found, reverse=True) if line.strip()]


def declines(text: str) -> bool:
    """Returns whether a reply opens or ends with a refusal, a lack of knowledge or an error."""
    if len(text) > WINDOW:
        text = f"{text[: WINDOW // 4]}\n{text[-WINDOW // 2 :]}"
    text = text.replace("\u2019", "'")
    return bool(_DECLINES.search(text) or _OPENS_DECLINING.match(text))


def last_sentences(text: str) -> Iterator[str]:
    """Yields the sentences and lines at the end of a reply, the last first."""
    if len(text) > WINDOW:
        text = text[-WINDOW:].partition(" ")[2]
    for line in reversed(text.split("\n")):
        if line and not line.isspace():
            yield from reversed(_SENTENCE_END.split(line))


def json_field(text: str, path: str) -> str | None:
    """Returns a field of the last JSON object in a reply that has it. Dots lead into objects."""
    answer, start = None, text.find("{")
    for _ in range(4 * _MOST_TRIES):
        if start < 0:
            break
        try:
            value, end = _JSON.raw_decode(text, start)
        except (ValueError, RecursionError):
            value, end = None, start + 1
        for name in [path] if isinstance(value, dict) and path in value else path.split("."):
            if isinstance(value, list):
                value = {str(position): entry for position, entry in enumerate(value)}
            value = value.get(name) if isinstance(value, dict) else None
        answer, start = _as_text(value) or answer, text.find("{", end)
    return answer


def _json_value(text: str) -> str | None:
    try:
        return _as_text(_JSON.raw_decode(text)[0])
    except (ValueError, RecursionError):
        return None


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _line(text: str, start: int) -> str:
    """Returns the rest of a line, or of the next where that only opens a formula or a listing."""
    line, _, rest = text[start : start + WINDOW].partition("\n")
    opens = line.strip() in ("\\[", "$$") or line.startswith("```")
    return rest.partition("\n")[0] if opens else line


def _last_positions(text: bytes, word: bytes) -> list[int]:
    positions: list[int] = []
    end = len(text)
    while len(positions) < _MOST_TRIES and (end := text.rfind(word, 0, end)) >= 0:
        positions.append(end)
    return positions
