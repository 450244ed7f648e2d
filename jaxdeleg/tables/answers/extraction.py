"""Finding the answer in a reply, by the forms that a table's answers take.

A reader of a form returns the answer, `HEDGE` if the text wavers between two, or None if it names
none. It never sees a label.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Protocol

from jaxdeleg.tables.answers.replies import WINDOW, conclusion, declines, last_sentences, marked
from jaxdeleg.tables.answers.spelling import normal_form, plain_form, ratio, unwrapped

LETTER, NAME, NUMBER, TEXT = FORMS = ("letter", "name", "number", "text")
HEDGE = ""

_ADVERBS = (
    "probably|definitely|clearly|certainly|most likely|likely|therefore|indeed|actually|either"
    "|approximately|about|around|roughly|exactly|simply"
)
_FILLER = re.compile(rf"(?:(?:{_ADVERBS}),? )*", re.IGNORECASE)
_MARKUP = re.compile(
    r"\\(?:boxed|text|textbf|mathbf|mathrm)\b|\\[()\[\]]|\*\*|[{}`\"“”]|\\?\$|(?<![\w*])\*(?=\w)"
    r"|(?<=\w)\*(?![\w*])"
)
_MAYBE = r"(?:(?:maybe|perhaps|possibly|else|it|is|could|might|may|also|be|option),? )*"
_OR = rf"[\s,.;?()]*(?:(?:or|and/or|but it (?:could|might|may)|maybe|perhaps|possibly),? {_MAYBE})"
_ALTERNATIVE = re.compile(rf"{_OR}|\)?(?: ?[/&] ?|,? and |, ?)", re.IGNORECASE)
_NEGATED = re.compile(
    r"(?:\b(?:not|never|neither|nor|no|non|than|whether|unlike|eliminate|rule out)|n't)"
    r"[ -](?:\w+ ){0,2}\(?$",
    re.IGNORECASE,
)
_REJECTED = re.compile(
    r"\)? (?:is|are|would be|seems) (?:not|incorrect|wrong|false)\b|\)? (?:isn't|cannot|can't)"
)
_PLACEHOLDER = re.compile(
    r"\W*(?:n/a|unknown|unsure|unclear|idk|error|timeout|null|nan|sorry|invalid)?\W*", re.IGNORECASE
)


class _Reader(Protocol):
    def stated(self, statement: str) -> str | None:
        """Reads the answer with which a statement begins."""

    def implied(self, text: str) -> str | None:
        """Reads a whole reply that marks no answer."""


class _Options:
    """Reads one of a few options. A subclass says how they are written."""

    option: re.Pattern[str]
    mention: re.Pattern[str]
    _SET_OFF = re.compile(
        r"\s*$|[.):,;!\]]| *\n| [-\u2013\u2014(]|\u2014| (?:because|since|is (?:the )?correct)\b"
    )

    def shown(self, found: re.Match[str]) -> str:
        return found["option"]

    def _differ(self, one: re.Match[str], other: re.Match[str]) -> bool:
        return self.shown(one).lower() != self.shown(other).lower()

    def stated(self, statement: str) -> str | None:
        statement = _plain(statement)
        found = self.option.match(statement)
        return found and self._unless_hedged(found)

    def implied(self, text: str) -> str | None:
        head = _plain(text[:WINDOW])
        found = self.option.match(head)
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
                return self._only_mention(last_sentences(text)[:1], skip_first=True)
        if declines(text):
            return None
        sentences = last_sentences(text)
        return self._only_mention(sentences[:1]) or self._only_mention([head, *sentences])

    def _only_mention(self, sentences: Sequence[str], skip_first: bool = False) -> str | None:
        """Returns the one option that the sentences name without rejecting it."""
        named = set()
        for sentence in map(_plain, sentences):
            for found in self.mention.finditer(sentence):
                start = found.start("option")
                if skip_first and start < 4:
                    continue
                is_negated = _NEGATED.search(sentence, max(0, start - 30), start)
                if not is_negated and not _REJECTED.match(sentence, found.end("option")):
                    named.add(self._unless_hedged(found))
        return named.pop() if len(named) == 1 else None

    def _unless_hedged(self, found: re.Match[str]) -> str:
        text = found.string
        link = _ALTERNATIVE.match(text, found.end("option"))
        other = link and self.option.match(text, link.end())
        is_rival = other and not _REJECTED.match(text, other.end("option"))
        if other and is_rival and self._differ(other, found):
            return HEDGE
        return self.shown(found)


class _Letters(_Options):
    """Reads an option's letter. `A` before a noun is an article, and `I` before a verb a person."""

    _ALONE = r"(?!\w|['\u2019-]\w|\.\w|\+)"
    _LINK = r"(?:because|since|as|is|or|and|but|which|for|seems|given|here)\b"
    _CAPITAL = rf"(?:[B-HJ-Z]|[AI](?! (?!{_LINK})\w)){_ALONE}"
    option = re.compile(
        rf"(?i:(?:option|choice|letter):? )?[(\[']{{0,2}}"
        rf"(?P<option>{_CAPITAL}|[a-z](?=[)\]]|[.,]?(?:\s*$|\n)|[.,] | (?:or|because) ))"
    )
    mention = re.compile(
        r"(?:\b(?i:option|choice|letter|is|it's|be|say|choose|pick|select|go with|going with|so"
        r"|thus|hence|therefore|think|guess|leaves|either|between)[,:]? [(\[]?|: |(?<!\w)\(|\[|^"
        r"(?=.(?:\W*$|\)| is (?:the )?(?:correct|right|best|answer))))"
        rf"(?P<option>(?=[A-J]){_CAPITAL})"
    )

    def implied(self, text: str) -> str | None:
        return super().implied(re.sub(r"\*\*([A-J])\*\*", r"(\1)", text))


class _Names(_Options):
    """Reads the name of a class. `no` before a noun is not one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {self._key(name): name for name in names}
        patterns = (
            re.escape(key).replace("\\ ", "[ _-]") + r"(?! (?!or\b|because)\w)" * (key == "no")
            for key in sorted(self._names, key=len, reverse=True)
        )
        option = rf"(?P<option>{'|'.join(patterns) or '(?!)'})(?!\w|[-.']\w)"
        self.option = re.compile(rf"[(\[']?{option}", re.IGNORECASE)
        self.mention = re.compile(rf"(?<![\w.-]){option}", re.IGNORECASE)

    @staticmethod
    def _key(name: str) -> str:
        return re.sub(r"[ _-]", " ", name.lower())

    def shown(self, found: re.Match[str]) -> str:
        return self._names.get(self._key(found["option"]), found["option"])


class _Numbers:
    """Reads a number, without its unit."""

    _WORDS = (
        "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen"
        "|fifteen|sixteen|seventeen|eighteen|nineteen|twenty"
    )
    _SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}  # noqa: RUF012
    _WORD = re.compile(rf"({_WORDS})(?: (?!hundred|thousand|million|of\b)[a-z]+)?\.?\s*$", re.I)
    _NUMBER = re.compile(
        r"(?=[-\d.])(?<![\w.^/:\\])(?P<sign>(?<![)%])-)?"
        r"(?:(?:(?P<whole>\d{1,9}) )?(?P<above>\d{1,18}) ?/ ?(?P<below>[1-9]\d{0,17})(?!\.\d)"
        r"|(?P<digits>(?>[1-9]\d{0,2}(?:,\d{3})+(?!\d)|[1-9]\d{0,2}(?: \d{3})+(?!\d)|\d+)"
        r"(?:\.\d+)?+|\.\d++)(?:(?:[eE]| ?(?:[x*\u00d7]|\\times) ?10\^)(?P<power>[+-]?\d\d?)"
        rf"| (?P<scale>{'|'.join(_SCALES)})\b)?+)(?![\d^]|[:/.,]\d| ?\\(?:sqrt|pi|frac)|[\u03c0√])",
        re.ASCII,
    )
    _LATEX_FRACTION = re.compile(r"(\d?)\\[dt]?frac(?:\{(-?\d+)\}\{(\d+)\}|(\d)(\d))")
    _SEPARATOR = re.compile(r"\{,\}|,\\!|\\,(?=\d)|[\u2009\u202f](?=\d{3})")
    _NOISE = re.compile(r"[€£¥₹]|\^\{?\\circ|(?<=[a-z]{2})\}?\^\{?[23]|\\[ ,;!]|\\(?=%)")
    _OPENING = re.compile(r"\s*(?:[A-Za-z] ?= ?|[~≈(]|\\approx|USD|Rs\.?)?\s*")
    _RIVAL = re.compile(rf"(?: ?(?P<unit>%|[a-z]+))??(?:{_OR}| to |[-\u2013])", re.IGNORECASE)
    _OPERATOR = re.compile(
        r" ?(?:[-+*/=\u00d7÷]|x |\\times|\\cdot|\\div) ?\(?[\d.a-z]\b| ?[-+*/=] ?\d"
    )
    _UNIT = re.compile(r"(?: ?%|°[CF]?|(?: (?!i\b)[a-z/]+){1,3})?\.?\s*")
    _CUE = re.compile(r"(?:=|\b(?:is|are|was|be|of|equals))[: ]+$")

    def __init__(self, among_texts: bool) -> None:
        self._among_texts = among_texts

    def stated(self, statement: str) -> str | None:
        if statement.isascii() and (digits := statement.strip()).isdigit():
            return digits
        text = self._plain(statement)
        found = self._NUMBER.match(text, _skip(self._OPENING, text))
        if self._among_texts:  # `10 Downing Street` and `2x` are no numbers.
            is_whole = found and self._UNIT.fullmatch(text, found.end())
            return self._unless_hedged(found) if found and is_whole else None
        if not found:
            word = self._WORD.match(text)
            return word and str(self._WORDS.split("|").index(word[1].lower()))
        if self._OPERATOR.match(text, found.end()) and self._unless_hedged(found):
            _, equals, result = last_sentences(text)[-1].rpartition("=")
            return self.stated(result) if equals else None
        return self._unless_hedged(found)

    def implied(self, text: str) -> str | None:
        first, _, rest = text[:WINDOW].partition("\n")
        opening = re.split(r"(?<=\D\d\d)\. |, (?:because|since)| because ", first)[0]
        if (rest or opening != first) and (number := self.alone(opening)):
            return number
        if (self._among_texts and len(text) < 80 and not rest) or declines(text):
            return None
        for sentence in last_sentences(text)[: 1 if self._among_texts else 3]:
            bold = [self.stated(part) for part in sentence.split("**")[1::2]]
            sentence = self._plain(sentence)
            numbers = list(self._NUMBER.finditer(sentence))
            values = [self._unless_hedged(number) for number in numbers]
            if HEDGE in values or (len(values) > 1 and "between" in sentence[-30:]):
                return HEDGE
            if values:
                cued = [
                    value
                    for number, value in zip(numbers, values, strict=True)
                    if self._CUE.search(sentence, max(0, number.start() - 9), number.start())
                    and not self._OPERATOR.match(sentence, number.end())
                ]
                return ([value for value in bold if value] or cued or values)[-1]
        return None

    def alone(self, text: str) -> str | None:
        """Reads a text that is a number and at most its unit."""
        text = self._plain(text)
        found = self._NUMBER.match(text, _skip(self._OPENING, text))
        return self._value(found) if found and self._UNIT.fullmatch(text, found.end()) else None

    def _plain(self, text: str) -> str:
        if "\\" in text or "{" in text or not text.isascii():
            text = self._NOISE.sub("", self._SEPARATOR.sub(",", text.replace("\u2212", "-")))
            text = self._LATEX_FRACTION.sub(
                lambda it: f"{it[1]}{' ' * len(it[1])}{it[2] or it[4]}/{it[3] or it[5]}", text
            )
        return _plain(text)

    def _unless_hedged(self, found: re.Match[str]) -> str:
        text, value = found.string, self._value(found)
        link = self._RIVAL.match(text, found.end())
        other = link and self._NUMBER.match(text[link.end() :])
        if not link or not other or plain_form(self._value(other)) == plain_form(value):
            return value
        after = other.string[other.end() :].lstrip()
        is_conversion = after[:1] == "%" or (link["unit"] and after[:1].isalpha())
        if "=" in after or (is_conversion and not after.startswith(link["unit"] or "or")):
            return value
        return HEDGE

    def _value(self, found: re.Match[str]) -> str:
        if found["below"]:
            below = int(found["below"])
            digits = ratio(int(found["whole"] or 0) * below + int(found["above"]), below)
        else:
            digits = found["digits"].replace(",", "").replace(" ", "")
            if power := found["power"] or self._SCALES.get(found["scale"]):
                digits = format(Decimal(f"{digits}e{power}"), "f")
        return (found["sign"] or "") + digits


class _Texts:
    """Reads a short text. A reply in which none stands out is its own answer."""

    _END = re.compile(r"(?<=\w{3}|..[)*\"'])(?<!Mrs)\. |,? (?:because|since) |, (?:which|as) ")
    _BOLD = re.compile(r"\*\*([^*\n]{1,80})(?<!:)\*\*(?!:)")
    _COMPLEMENT = re.compile(
        r"(?:(?:The|Its?|That|This|His|Her|I think)\b[^.\n]*? (?:is|was|are|were)|It's) "
        r"((?:the )?[A-Z\d][\w'-]*(?: (?:of |the |de |da |van )?[A-Z\d][\w'.-]*){0,4})\."
    )
    _WAVERS = re.compile(r"^either .+ or |\bor,? (?:maybe|perhaps|possibly) ", re.IGNORECASE)
    _TWO_NAMES = re.compile(r"[A-Z\d]\S*(?: \S+){0,2} or (?:[A-Z\d]\S* ?){1,3}")

    def stated(self, statement: str) -> str | None:
        bold = self._BOLD.match(statement)
        if (
            self._WAVERS.search(statement)
            or self._TWO_NAMES.fullmatch(statement)
            or (declines(statement))
        ):
            return HEDGE
        answer = bold[1] if bold else self._END.split(statement, maxsplit=1)[0]
        return unwrapped(answer.removesuffix("**") if answer.count("**") == 1 else answer) or None

    def implied(self, text: str) -> str | None:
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
            LETTER: _Letters(),
            NAME: _Names(names),
            NUMBER: _Numbers(among_texts=TEXT in forms),
            TEXT: _Texts(),
        }
        self._readers = [reader for form, reader in readers.items() if form in forms]
        self._forms, self._names = forms, {normal_form(name) for name in names}

    def __call__(self, reply: str) -> str | None:
        text = conclusion(reply).strip()
        is_short = len(text) < 80 and "\n" not in text
        if is_short and self._names and normal_form(text) in self._names:
            return unwrapped(text)
        statements = list(marked(text))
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
        for reader in self._readers:
            if (answer := reader.stated(statement)) is not None:
                return answer
        return self._other(statement)

    def _bare(self, text: str) -> str | None:
        """Reads a reply that is nothing but an answer."""
        if NUMBER in self._forms and (TEXT not in self._forms or " " not in text):
            numbers = _Numbers(among_texts=TEXT in self._forms)
            if answer := numbers.alone(text) or (" " not in text and numbers.stated(text)):
                return answer
        plain = _plain(text).rstrip(".!")
        if any(
            reader.option.fullmatch(plain) or (reader.stated(plain) == HEDGE)
            for reader in self._readers
            if isinstance(reader, _Options)
        ):
            return self._stated(plain)
        return self._other(text)

    def _other(self, text: str) -> str | None:
        """Keeps an answer of another form, if it is one word or, among names, could be one."""
        text = unwrapped(text)
        if TEXT in self._forms:
            return None
        if _PLACEHOLDER.fullmatch(text):
            return HEDGE
        return text if " " not in text or (NAME in self._forms and is_name(text)) else None


def is_name(text: str) -> bool:
    """Returns whether a text could be the name of a class: a few words that are no sentence."""
    return bool(_NAME.fullmatch(text)) and not _SENTENCE_WORD.search(text) and not declines(text)


_NAME = re.compile(r"[\w/&+-]+(?: [\w/&+-]+){0,2}")
_SENTENCE_WORD = re.compile(
    rf"\b(?:I|it|is|are|was|seems|looks|or|not|sentiment|overall|{_ADVERBS})\b", re.IGNORECASE
)


def _plain(text: str) -> str:
    """Returns a statement without Markdown, LaTeX and an opening adverb."""
    text = _MARKUP.sub("", text).strip()
    return text[_skip(_FILLER, text) :]


def _skip(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0
