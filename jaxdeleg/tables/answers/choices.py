"""Extracts a multiple-choice answer: an option's letter, or the name of a class."""

import re
from collections.abc import Iterable
from itertools import islice

from jaxdeleg.tables.answers.replies import WINDOW, declines, last_sentences
from jaxdeleg.tables.answers.statements import HEDGE, OR, without_markup

_ALTERNATIVE = re.compile(rf"{OR}|\)?(?: ?[/&] ?|,? and |, ?)", re.IGNORECASE)
_NEGATED = re.compile(
    r"(?:\b(?:not|never|neither|nor|no|non|than|whether|unlike|eliminate|rule out)|n't)"
    r"[ -](?:\w+ ){0,2}\(?$",
    re.IGNORECASE,
)
_REJECTED = re.compile(
    r"\)? (?:is|are|would be|seems) (?:not|incorrect|wrong|false)\b|\)? (?:isn't|cannot|can't)"
)


class _Options:
    """Extracts one of a few options. A subclass supplies the patterns that match them."""

    option: re.Pattern[str]  # An option where a statement begins.
    mention: re.Pattern[str]  # An option anywhere in a sentence.
    _SET_OFF = re.compile(
        r"\s*$|[.):,;!\]]| *\n| [-\u2014(]|\u2014"
        r"| (?:because|since|it|he|she|they|there|is (?:the )?correct)\b"
    )
    _PRAISE = re.compile(r"(?<!not )(?<!not the )\bcorrect\b", re.IGNORECASE)

    def _shown(self, found: re.Match[str]) -> str:
        return found["option"]

    def _opening(self, text: str) -> re.Match[str] | None:
        return self.option.match(text)

    def _is_meant(self, found: re.Match[str]) -> bool:
        """Returns whether a mention is of an option, and not the same word in another use."""
        return True

    def _differ(self, one: re.Match[str], other: re.Match[str]) -> bool:
        return self._shown(one).lower() != self._shown(other).lower()

    def stated(self, statement: str) -> str | None:
        statement = without_markup(statement)
        found = self._opening(statement)
        is_stated = found and not _REJECTED.match(statement, found.end("option"))
        return self._unless_hedged(found) if found and is_stated else None

    def alone(self, text: str) -> str | None:
        text = without_markup(text).rstrip(".!")
        answer = self.stated(text)
        return answer if answer == HEDGE or self.option.fullmatch(text.rstrip(")]'")) else None

    def implied(self, text: str) -> str | None:
        head = without_markup(
            text if len(text) < WINDOW // 2 else text[: WINDOW // 2].rpartition(" ")[0]
        )
        found = self._opening(head)
        if found and self._SET_OFF.match(head, found.end("option")):
            lines = (self.option.match(line.lstrip("- ")) for line in head.split("\n")[1:])
            is_list = any(
                line
                and self._differ(line, found)
                and self._SET_OFF.match(line.string, line.end("option"))
                for line in lines
            )
            if not is_list and not _REJECTED.match(head, found.end()):
                return self._unless_hedged(found)
            if is_list:
                sentences = list(last_sentences(text))
                praised = [line for line in sentences if self._PRAISE.search(line)]
                closing = [s for s in sentences[:1] if not self.option.match(without_markup(s))]
                return self._only_mention(closing) or self._only_mention(praised)
        if declines(text):
            return None
        last = self._only_mention(islice(last_sentences(text), 1))
        return last or self._only_mention([head, *islice(last_sentences(text), 3)])

    def _only_mention(self, sentences: Iterable[str]) -> str | None:
        """Returns the one option that the sentences name without rejecting it."""
        named = set()
        for sentence in map(without_markup, sentences):
            for found in self.mention.finditer(sentence):
                start = found.start("option")
                is_negated = _NEGATED.search(sentence, max(0, start - 30), start)
                is_rejected = is_negated or _REJECTED.match(sentence, found.end("option"))
                if not is_rejected and self._is_meant(found):
                    named.add(self._unless_hedged(found))
        return named.pop() if len(named) == 1 else None

    def _unless_hedged(self, found: re.Match[str]) -> str:
        text = found.string
        link = _ALTERNATIVE.match(text, found.end("option"))
        other = link and self.option.match(text, link.end())
        is_rival = other and not _REJECTED.match(text, other.end("option"))
        if other and is_rival and self._differ(other, found):
            return HEDGE
        return self._shown(found)


class Letters(_Options):
    """Extracts an option's letter, but not the article `A` or the pronoun `I`."""

    _ALONE = r"(?!\w|['-]\w|\.\w\b|\+)"
    _LINK = r"(?:because|since|as|is|or|and|but|which|for|seems|given|here)\b"
    _CAPITAL = rf"(?:[B-HJ-Z]|[AI](?! (?!{_LINK})\w)){_ALONE}"
    option = re.compile(
        rf"(?i:(?:option|choice|letter):? )?[(\[']{{0,2}}"
        rf"(?P<option>{_CAPITAL}|[a-z](?=[)\]]|[.,]?(?:\s*$|\n)|[.,] | (?:or|because) ))"
    )
    mention = re.compile(
        rf"(?P<option>[A-J])(?<!\w.)(?<![AI](?= \d)){_ALONE}(?! (?!{_LINK})[a-z]|\. [A-Z]\.)"
    )
    _CUE = re.compile(
        r"(?:\b(?:option|choice|letter|is|it's|be|say|choose|pick|select|go with|going with|so|thus"
        r"|hence|therefore|think|guess|leaves|either|between)[,:]? |: |(?<!\w)\(|\[)$",
        re.IGNORECASE,
    )
    _PREDICATE = re.compile(r". is (?:the )?(?:correct|right|best|answer)")
    _LONE = re.compile(r".(?:\W*$|\))")
    _BOLD = re.compile(r"\*\*([A-J])\*\*")
    _NO_TEXT = re.compile(
        r".\W*$|.\)|[A-J](?:[.:] (?![A-Z]\.)|\.?\n|,? (?:or|because|since|is)\b| [-(])"
    )

    def __init__(self, among_texts: bool) -> None:
        self._among_texts = among_texts

    def _opening(self, text: str) -> re.Match[str] | None:
        found = self.option.match(text)
        if found and self._among_texts and not self._NO_TEXT.match(text, found.start("option")):
            return None  # `C major`, `T. S. Eliot` and `A, C` are texts.
        return found

    def implied(self, text: str) -> str | None:
        return super().implied(self._BOLD.sub(r"(\1)", text) if "**" in text else text)

    def _is_meant(self, found: re.Match[str]) -> bool:
        text, start = found.string, found.start()
        if self._CUE.search(text, max(0, start - 12), start):
            return True
        return bool(self._PREDICATE.match(text, start) or (not start and self._LONE.match(text)))


class Names(_Options):
    """Extracts the name of a class. `no` before a noun does not count as one."""

    _NO_NOUN = r"(?! (?!(?:or|because|since|it|he|she|they|there|the|this|that|I|you|we)\b)\w)"

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {self._key(name): name for name in names}
        patterns = (
            re.escape(key).replace("\\ ", "[ _-]") + self._NO_NOUN * (key == "no")
            for key in sorted(self._names, key=len, reverse=True)
        )
        option = rf"(?P<option>{'|'.join(patterns) or '(?!)'})(?!\w|[-.']\w)"
        self.option = re.compile(rf"[(\[']?{option}", re.IGNORECASE)
        self.mention = re.compile(rf"(?<![\w.-]){option}", re.IGNORECASE)

    @staticmethod
    def _key(name: str) -> str:
        return re.sub(r"[ _-]", " ", name.lower())

    def _shown(self, found: re.Match[str]) -> str:
        return self._names.get(self._key(found["option"]), found["option"])
