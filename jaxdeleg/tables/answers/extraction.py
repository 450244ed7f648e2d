"""Finding the answer in a reply, by the forms that a table's answers take.

A reader of a form returns the answer, `HEDGE` if the text wavers between two, or None if it names
none. It never sees a label.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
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
    r"[\\*{}`\"“”$](?:(?<=\\)(?:(?:boxed|text|textbf|mathbf|mathrm)\b|[()\[\]$])"
    r"|(?<=\*)(?:\*|(?<![\w*]\*)(?=\w)|(?<=\w\*)(?!\w))|(?<![\\*]))"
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

    def alone(self, text: str) -> str | None:
        """Reads a short text that is nothing but an answer."""

    def implied(self, text: str) -> str | None:
        """Reads a whole reply that marks no answer."""


class _Options:
    """Reads one of a few options. A subclass says how they are written."""

    option: re.Pattern[str]
    mention: re.Pattern[str]
    _SET_OFF = re.compile(
        r"\s*$|[.):,;!\]]| *\n| [-\u2013\u2014(]|\u2014| (?:because|since|it|he|she|they|there|is (?:the )?correct)\b"
    )

    _PRAISE = re.compile(r"(?<!not )(?<!not the )\bcorrect\b", re.IGNORECASE)

    def shown(self, found: re.Match[str]) -> str:
        return found["option"]

    def _opening(self, text: str) -> re.Match[str] | None:
        return self.option.match(text)

    def _is_meant(self, found: re.Match[str]) -> bool:
        """Returns whether a mention is of an option, and not the same word in another use."""
        return True

    def _differ(self, one: re.Match[str], other: re.Match[str]) -> bool:
        return self.shown(one).lower() != self.shown(other).lower()

    def stated(self, statement: str) -> str | None:
        statement = _plain(statement)
        found = self._opening(statement)
        is_stated = found and not _REJECTED.match(statement, found.end("option"))
        return self._unless_hedged(found) if found and is_stated else None

    def alone(self, text: str) -> str | None:
        text = _plain(text).rstrip(".!")
        answer = self.stated(text)
        return answer if answer == HEDGE or self.option.fullmatch(text.rstrip(")]'")) else None

    def implied(self, text: str) -> str | None:
        head = _plain(text if len(text) < WINDOW // 2 else text[: WINDOW // 2].rpartition(" ")[0])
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
                closing = [line for line in sentences[:1] if not self.option.match(_plain(line))]
                return self._only_mention(closing) or self._only_mention(praised)
        if declines(text):
            return None
        closing = self._only_mention(islice(last_sentences(text), 1))
        return closing or self._only_mention([head, *islice(last_sentences(text), 3)])

    def _only_mention(self, sentences: Iterable[str]) -> str | None:
        """Returns the one option that the sentences name without rejecting it."""
        named = set()
        for sentence in map(_plain, sentences):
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
        return self.shown(found)


class _Letters(_Options):
    """Reads an option's letter. `A` before a noun is an article, and `I` before a verb a person."""

    _ALONE = r"(?!\w|['\u2019-]\w|\.\w\b|\+)"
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


class _Names(_Options):
    """Reads the name of a class. `no` before a noun is not one."""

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
        r"(?<![\w.^/:\\])(?P<sign>(?<![)%])-)?"
        r"(?:(?:(?P<whole>\d{1,9}) )?(?P<above>\d{1,18}) ?/ ?(?P<below>[1-9]\d{0,17})(?!\.\d)"
        r"|(?P<digits>(?>[1-9]\d{0,2}(?:,\d{3})+(?!\d)|[1-9]\d{0,2}(?: \d{3})+(?!\d)|\d+)"
        r"(?:\.\d+)?+|\.\d++)(?:(?:[eE]| ?(?:[x*\u00d7]|\\times) ?10\^)(?P<power>[+-]?\d\d?)"
        rf"| (?P<scale>{'|'.join(_SCALES)})\b)?+)(?![\d^]|[nxyz]\b|[:/.,]\d| ?\\(?:sqrt|pi|frac)|[\u03c0√])",
        re.ASCII,
    )
    _LATEX_FRACTION = re.compile(r"(\d?)\\[dt]?frac(?:\{(-?\d+)\}\{(\d+)\}|(\d)(\d))")
    _SEPARATOR = re.compile(r"\{,\}|,\\!|\\,(?=\d)|[\u2009\u202f](?=\d{3})")
    _NOISE = re.compile(r"[€£¥₹]|\^\{?\\circ|(?<=[a-z]{2})\}?\^\{?[23]|\\[ ,;!]|\\(?=%)")
    _OPENING = re.compile(r"\s*(?:[A-Za-z] ?= ?|[~≈(]|\[\[(?=\d+\]\])|\\approx|USD|Rs\.?)?\s*")
    _RIVAL = re.compile(rf"(?: ?(?P<unit>%|[a-z]+))??(?:{_OR}| to |[-\u2013])", re.IGNORECASE)
    _OPERATOR = re.compile(
        r" ?(?:[-+*/=\u00d7÷]|x |\\times|\\cdot|\\div) ?\(?[\d.a-z]\b| ?[-+*/=] ?\d"
    )
    _UNIT = re.compile(
        r"(?: ?%|\]\]|°[CF]?|[ckm]m|[km]g|ml|st|nd|rd|th|(?: (?![a-fijnx-z]\b|[ap]m\b|or\b)[a-z/]+){1,3})?\.?\s*"
    )
    _EXPLANATION = re.compile(r"(?:(?<=[^1])|(?<=\d1))\. |,? (?:because|since) | \([^()]*\)\.?$")
    _SECOND = re.compile(r"(?:,| and) -?\d+(?:\.\d+)?(?:[.,]?$|[.,] )")
    _START = re.compile(r"[-.\d][.\d]*")
    _CUE = (": ", " is ", " are ", " was ", " be ", " equals ")
    _ASIDE = (" in ", " over ", " after ", " for ", " on ", " at ", " than ", " the ", " reach ")

    def __init__(self, among_texts: bool) -> None:
        self._among_texts = among_texts

    def stated(self, statement: str) -> str | None:
        if statement.isascii() and (digits := statement.strip()).isdigit():
            return digits
        text = self._plain(statement)
        found = self._NUMBER.match(text, _skip(self._OPENING, text))
        if self._among_texts or not found:  # `10 Downing Street` and `2x` are no numbers.
            return self.alone(statement)
        if self._OPERATOR.match(text, found.end()) and self._unless_hedged(found):
            _, equals, result = text.partition(". ")[0].rpartition("=")
            return self.stated(result) if equals else None
        if self._SECOND.match(text, found.end()):
            return HEDGE
        return self._unless_hedged(found)

    def implied(self, text: str) -> str | None:
        first, _, rest = text[:WINDOW].partition("\n")
        opening = self._EXPLANATION.split(first, maxsplit=1)[0]
        if (opening != first or (rest and not first.endswith("1."))) and (
            number := self.alone(opening)
        ):
            return number
        if (self._among_texts and len(text) < 80 and not rest) or declines(text):
            return None
        for sentence in islice(last_sentences(text), 1 if self._among_texts else 3):
            if (answer := self._conclusion(sentence, text[-WINDOW:])) is not None:
                return answer
        return None

    def _conclusion(self, sentence: str, working: str) -> str | None:
        """Picks a sentence's bold number, or the result of the working, or else its main one."""
        plain = self._plain(sentence)
        ranked: list[tuple[re.Match[str], str]] = []
        for start in self._START.finditer(plain):
            number = self._NUMBER.match(plain, start.start())
            before = plain[max(0, start.start() - 14) : start.start()]
            is_new = number and (not ranked or number.start() >= ranked[-1][0].end())
            if number and is_new and not before.endswith(("not ", "n't ", "Step ", "out of ")):
                ranked.append((number, before))
        values = [self._unless_hedged(number) for number, _ in ranked]
        if len(values) < 2:
            return values[0] if values else None
        if HEDGE in values or ranked[-2][1].endswith("between "):
            return HEDGE
        bold = [self.stated(part) for part in sentence.split("**")[1::2]]
        result = "=" in working and self._NUMBER.match(
            self._plain(working.rpartition("=")[2][:40]).lstrip()
        )
        computed = result and self._value(result)
        ranks = [
            (
                value in bold,
                value == computed,
                not before.endswith(self._ASIDE),
                before.endswith(self._CUE),
                position,
            )
            for position, (value, (_, before)) in enumerate(zip(values, ranked, strict=True))
        ]
        return values[max(ranks)[-1]]

    def alone(self, text: str) -> str | None:
        text = self._plain(text)
        found = self._NUMBER.match(text, _skip(self._OPENING, text))
        if found and self._UNIT.fullmatch(text, found.end()):
            return self._unless_hedged(found)
        word = not self._among_texts and self._WORD.match(text)
        return str(self._WORDS.split("|").index(word[1].lower())) if word else None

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
    _FIRST_LINE = re.compile(r"(?!Sure|Okay|Let|#|`)((?:\S{1,30} ){0,4}\S{0,30}[^\s:!?]) ?\n\n")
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
            NAME: _Names(names),
            LETTER: _Letters(among_texts=TEXT in forms),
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
        for reader in self._readers:
            if (answer := reader.stated(statement)) is not None:
                return answer
        return self._other(statement)

    def _bare(self, text: str) -> str | None:
        """Reads a reply that is nothing but an answer."""
        for reader in self._readers:
            if (answer := reader.alone(text)) is not None:
                return answer
        return self._other(text)

    def _other(self, text: str) -> str | None:
        """Keeps an answer of another form, if it is one word or, among names, could be one."""
        text = unwrapped(text)
        if TEXT in self._forms:
            return None
        if _PLACEHOLDER.fullmatch(text):
            return HEDGE
        is_word = " " not in text and not re.fullmatch(
            r"\d+[-\u2013]\d+|\d.*=.*|\w[.:)].*[a-z]{2}.*", text
        )
        return text if is_word or (NAME in self._forms and is_name(text)) else None


def is_name(text: str) -> bool:
    """Returns whether a text could be the name of a class: a few words that are no sentence."""
    return bool(_NAME.fullmatch(text)) and not _SENTENCE_WORD.search(text) and not declines(text)


_NAME = re.compile(r"\w[\w/&+-]*(?: (?:& )?\w[\w/&+-]*){0,2}")
_SENTENCE_WORD = re.compile(
    rf"\b(?:I|it|is|are|was|seems|looks|or|not|sentiment|review|class|overall|{_ADVERBS})\b",
    re.IGNORECASE,
)


def _plain(text: str) -> str:
    """Returns a statement without Markdown, LaTeX and an opening adverb."""
    text = _MARKUP.sub("", text).strip()
    return text[_skip(_FILLER, text) :]


def _skip(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0
