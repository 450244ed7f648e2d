"""The rule by which replies are read. A table and a live policy use the same one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from jaxdeleg.errors import InputError
from jaxdeleg.tables.answers.extraction import FORMS, Extractor
from jaxdeleg.tables.answers.replies import conclusion, json_field, marked
from jaxdeleg.tables.answers.spelling import normal_form, plain_form

# A full stop after one of these ends the sentence, and is no part of the answer.
_QUOTED = re.compile(r"(?:`+([^`]+)`+|\*\*(.+)\*\*|(.*[\]})'\"]|-?\d+|True|False|None))\.?\s*")
_KEYS: dict[str, Callable[[str], str]] = {
    "verbatim": str,
    "plain": plain_form,
    "normal": normal_form,
    "value": lambda answer: plain_form(normal_form(answer)),
}


@dataclass(frozen=True)
class AnswerRule:
    """How to find the answer in a reply, and which answers are the same.

    The fields are plain JSON values, so `AnswerRule(**asdict(rule))` survives a file.

    Attributes:
        extract: "none" takes a whole reply, and "marked" what it marks as its answer, unchanged.
            "json:FIELD" and "regex:PATTERN" are the user's. Any other value is the forms to look
            for, joined by "+": "letter", "name", "number" and "text".
        match: "verbatim", "normal" for `normal_form`, "value" to ignore leading zeros as well,
            "plain" for `plain_form`, or "math" for equal mathematics.
        names: The names of the classes, for the form "name".

    Raises:
        InputError: If a field has no such value, or the pattern does not compile.
    """

    extract: str = "none"
    match: str = "verbatim"
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        if not all(isinstance(text, str) for text in (self.extract, self.match, *self.names)):
            raise InputError("the rule for reading replies must consist of texts")
        _ = self._find, self._key

    def answer(self, reply: str) -> str | None:
        """Returns the answer in a whole reply, or None if it names none or hedges between two."""
        answer = self._find(reply)
        return answer if answer and not answer.isspace() else None

    def key(self, answer: str) -> str:
        """Returns a text that is equal for answers that match."""
        return self._key(answer)

    def __reduce__(self) -> tuple[type, tuple[str, str, tuple[str, ...]]]:
        return type(self), (self.extract, self.match, self.names)

    @cached_property
    def _find(self) -> Callable[[str], str | None]:
        kind, _, argument = self.extract.partition(":")
        if self.extract == "none":
            return str
        if self.extract == "marked":
            return _marked
        if kind == "json" and argument:
            return lambda reply: json_field(conclusion(reply), argument)
        if kind == "regex" and argument:
            return _last_match(argument)
        if set(forms := self.extract.split("+")) <= set(FORMS):
            return Extractor(forms, self.names)
        raise InputError(f"there is no rule {self.extract[:60]!r} for finding an answer")

    @cached_property
    def _key(self) -> Callable[[str], str]:
        if self.match == "math":
            from jaxdeleg.tables.answers.mathematics import math_key

            return math_key
        if self.match not in _KEYS:
            raise InputError(f"there is no rule {self.match[:60]!r} for matching answers")
        return _KEYS[self.match]


def _marked(reply: str) -> str:
    text = conclusion(reply)
    if not (statements := marked(text)):
        return text
    statement = statements[0]
    quoted = _QUOTED.fullmatch(statement)
    return quoted[quoted.lastindex or 0] if quoted else statement


def _last_match(pattern: str) -> Callable[[str], str | None]:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"--extract: {pattern[:60]!r} is no regular expression: {cause}") from None

    def find(reply: str) -> str | None:
        for found in reversed(list(compiled.finditer(reply))):
            if answer := next(filter(None, found.groups() or [found[0]]), None):
                return answer
        return None

    return find
