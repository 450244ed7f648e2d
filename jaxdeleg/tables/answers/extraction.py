"""Extracts the answer from a reply, in the forms that a table's answers take.

Each form has a reader. It returns the answer, `HEDGE` if the text hedges between two answers, or
None if it names none. A reader never sees a label.
"""

import re
from collections.abc import Sequence
from typing import Protocol

from jaxdeleg.tables.answers.choices import Letters, Names
from jaxdeleg.tables.answers.quantities import Numbers
from jaxdeleg.tables.answers.replies import SHORT, WINDOW, conclusion, declines, marked
from jaxdeleg.tables.answers.spelling import normal_form, unwrapped
from jaxdeleg.tables.answers.statements import ADVERBS, HEDGE

LETTER, NAME, NUMBER, TEXT = FORMS = ("letter", "name", "number", "text")

_NAME = re.compile(r"\w[\w/&+-]*(?: (?:& )?\w[\w/&+-]*){0,2}")
_SENTENCE_WORD = re.compile(
    rf"\b(?:I|it|is|are|was|seems|looks|or|not|sentiment|review|class|overall|{ADVERBS})\b",
    re.IGNORECASE,
)
# `_REMARK` rejects "The answer is correct". `_NO_WORD` rejects `17-18` and `B.Paris` as words.
_REMARK = re.compile(r"(?:correct|obvious|reasonable|consistent|as follows)\b|not ")
_NO_WORD = re.compile(r"\d+[-\u2013]\d+|\d.*=.*|\w[.:)].*[a-z]{2}.*")
_PLACEHOLDER = re.compile(
    r"\W*(?:n/a|unknown|unsure|unclear|idk|error|timeout|null|nan|sorry|invalid)?\W*", re.IGNORECASE
)


class _Reader(Protocol):
    def stated(self, statement: str) -> str | None:
        """Reads the answer with which a statement begins."""

    def alone(self, text: str) -> str | None:
        """Reads a short text that is nothing but an answer."""

    def implied(self, text: str) -> str | None:
        """Reads a whole reply that marks no answer."""


class _Texts:
    """Extracts a short free-form answer. If none stands out, the whole reply is the answer."""

    _END = re.compile(r"(?<=\w{3}|..[)*\"'])(?<!Mrs)\. |,? (?:because|since) |, (?:which|as) ")
    _BOLD = re.compile(r"\*\*([^*\n]{1,80})(?<!:)\*\*(?!:)")
    _COMPLEMENT = re.compile(
        r"(?:(?:The|Its?|That|This|His|Her|I think)\b[^.\n]*? (?:is|was|are|were)|It's) "
        r"((?:the )?[A-Z\d][\w'-]*(?: (?:of |the |de |da |van )?[A-Z\d][\w'.-]*){0,4})\."
    )
    _FIRST_LINE = re.compile(r"(?!Sure|Okay|Let|#|`)((?:\S{1,30} ){0,4}\S{0,30}[^\s:!?]) ?\n\n")
    _WAVERS = re.compile(r"^either .+ or |\bor,? (?:maybe|perhaps|possibly) ", re.IGNORECASE)
    _TWO_NAMES = re.compile(r"[A-Z\d]\S*(?: \S+){0,2} or (?:[A-Z\d]\S* ?){1,3}")

    def stated(self, statement: str) -> str | None:
        bold = self._BOLD.match(statement)
        if (
            self._WAVERS.search(statement)
            or self._TWO_NAMES.fullmatch(statement)
            or declines(statement)
        ):
            return HEDGE
        answer = bold[1] if bold else self._END.split(statement, maxsplit=1)[0]
        return unwrapped(answer.removesuffix("**") if answer.count("**") == 1 else answer) or None

    def alone(self, text: str) -> str | None:
        return None

    def implied(self, text: str) -> str | None:
        if heading := self._FIRST_LINE.match(text):
            return None if declines(heading[1]) else unwrapped(heading[1])
        if len(text) > WINDOW:
            return text
        if declines(text) or self._WAVERS.search(text):
            return None
        if len(bold := self._BOLD.findall(text)) == 1:
            return unwrapped(bold[0])
        sentence = self._COMPLEMENT.fullmatch(text)
        return sentence[1] if sentence else unwrapped(text)


class Extractor:
    """Finds an answer of one of these `FORMS`. `names` are the options of the form `NAME`."""

    def __init__(self, forms: Sequence[str], names: Sequence[str] = ()) -> None:
        readers: dict[str, _Reader] = {
            NAME: Names(names),
            LETTER: Letters(among_texts=TEXT in forms),
            NUMBER: Numbers(among_texts=TEXT in forms),
            TEXT: _Texts(),
        }
        self._readers = [reader for form, reader in readers.items() if form in forms]
        self._forms, self._names = forms, {normal_form(name) for name in names}

    def __call__(self, reply: str) -> str | None:
        text = conclusion(reply).strip()
        is_short = len(text) < SHORT and "\n" not in text
        if is_short and self._names and normal_form(text) in self._names:
            return unwrapped(text)
        statements = marked(text)
        for statement in statements:
            if (answer := self._stated(statement)) is not None:
                return answer or None
        if is_short and not statements and (answer := self._bare(text)) is not None:
            return answer or None
        for reader in self._readers:
            if (answer := reader.implied(text)) is not None:
                return answer or None
        return None

    def _stated(self, statement: str) -> str | None:
        is_remark = _REMARK.match(statement)
        for reader in self._readers:
            is_read = not is_remark or isinstance(reader, Names)
            if is_read and (answer := reader.stated(statement)) is not None:
                return answer
        return None if is_remark else self._other(statement)

    def _bare(self, text: str) -> str | None:
        """Reads a reply that is nothing but an answer."""
        for reader in self._readers:
            if (answer := reader.alone(text)) is not None:
                return answer
        return self._other(text)

    def _other(self, text: str) -> str | None:
        """Keeps an answer of an unexpected form if it is one word, or could name a class."""
        text = unwrapped(text)
        if TEXT in self._forms:
            return None
        if _PLACEHOLDER.fullmatch(text):
            return HEDGE
        is_word = " " not in text and not _NO_WORD.fullmatch(text)
        return text if is_word or (NAME in self._forms and is_name(text)) else None


def is_name(text: str) -> bool:
    """Returns whether a text could be the name of a class: a few words that are no sentence."""
    return bool(_NAME.fullmatch(text)) and not _SENTENCE_WORD.search(text) and not declines(text)
