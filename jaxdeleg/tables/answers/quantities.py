"""Extracts a number from a reply."""

import re
from decimal import Decimal
from itertools import islice

from jaxdeleg.tables.answers.replies import SHORT, WINDOW, declines, last_sentences
from jaxdeleg.tables.answers.spelling import plain_form, ratio
from jaxdeleg.tables.answers.statements import HEDGE, OR, end_of, without_markup

_WORDS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen"
    "|fifteen|sixteen|seventeen|eighteen|nineteen|twenty"
)
_WORD = re.compile(rf"({_WORDS})(?: (?!hundred|thousand|million|of\b)[a-z]+)?\.?\s*$", re.I)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_START = re.compile(r"[-.\d][.\d]*")
_NUMBER = re.compile(
    r"(?<![\w.^/:\\])(?P<sign>(?<![)%])-)?"
    # A fraction, as in `1 1/2`,
    r"(?:(?:(?P<whole>\d{1,9}) )?(?P<above>\d{1,18}) ?/ ?(?P<below>[1-9]\d{0,17})(?!\.\d)"
    # or a decimal, perhaps in groups of three digits,
    r"|(?P<digits>(?>[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?!\d)|\d+)(?:\.\d+)?+|\.\d++)"
    # and perhaps with a power of ten,
    r"(?:(?:[eE]| ?(?:[x*\u00d7]|\\times) ?10\^)(?P<power>[+-]?\d\d?)"
    rf"| (?P<scale>{'|'.join(_SCALES)})\b)?+)"
    # unless it is part of a time, a date or a formula.
    r"(?![\d^]|[nxyz]\b|[:/.,]\d| ?\\(?:sqrt|pi|frac)|[\u03c0√])",
    re.ASCII,
)
_LATEX_FRACTION = re.compile(r"(\d?)\\[dt]?frac(?:\{(-?\d+)\}\{(\d+)\}|(\d)(\d))")
_SEPARATOR = re.compile(r"\{,\}|,\\!|\\,(?=\d)")
_NOISE = re.compile(r"[€£¥₹]|\^\{?\\circ|(?<=[a-z]{2})\}?\^\{?[23]|\\[ ,;!]|\\(?=%)")

# What may come before a number.
_OPENING = re.compile(r"\s*(?:[A-Za-z] ?= ?|[~≈(]|\[\[(?=\d+\]\])|\\approx|USD|Rs\.?)?\s*")
_CUE = (": ", " is ", " are ", " was ", " be ", " equals ")
_ASIDE = (" in ", " over ", " after ", " for ", " on ", " at ", " than ", " the ", " reach ")
_NO_ANSWER = ("not ", "n't ", "Step ", "out of ")

# What may come after it.
_UNIT = re.compile(
    r"(?: ?%|\]\]|°[CF]?|[ckm]m|[km]g|ml|st|nd|rd|th"
    r"|(?: (?![a-fijnx-z]\b|[ap]m\b|or\b)[a-z/]+){1,3})?\.?\s*"
)
_RIVAL = re.compile(rf"(?: ?(?P<unit>%|[a-z]+))??(?:{OR}| to |-)", re.IGNORECASE)
_SECOND = re.compile(r"(?:,| and) -?\d+(?:\.\d+)?(?:[.,]?$|[.,] )")
_OPERATOR = re.compile(r" ?(?:[-+*/=\u00d7÷]|x |\\times|\\cdot|\\div) ?\(?[\d.a-z]\b| ?[-+*/=] ?\d")
# `1. ` opens a list of steps instead.
_EXPLANATION = re.compile(r"(?:(?<=[^1])|(?<=\d1))\. |,? (?:because|since) | \([^()]*\)\.?$")


class Numbers:
    """Extracts a number without its unit. With `among_texts`, `Apollo 11` is not a number."""

    def __init__(self, among_texts: bool) -> None:
        self._among_texts = among_texts

    def stated(self, statement: str) -> str | None:
        if statement.isascii() and (digits := statement.strip()).isdigit():
            return digits
        text = self._plain(statement)
        found = _NUMBER.match(text, end_of(_OPENING, text))
        if self._among_texts or not found:  # `10 Downing Street` and `2x` are no numbers.
            return self.alone(statement)
        if _OPERATOR.match(text, found.end()) and self._unless_hedged(found):
            _, equals, result = text.partition(". ")[0].rpartition("=")
            return self.stated(result) if equals else None
        if _SECOND.match(text, found.end()):
            return HEDGE
        return self._unless_hedged(found)

    def implied(self, text: str) -> str | None:
        first, _, rest = text[:WINDOW].partition("\n")
        opening = _EXPLANATION.split(first, maxsplit=1)[0]
        is_explained = opening != first or (rest and not first.endswith("1."))
        if is_explained and (number := self.alone(opening)):
            return number
        if (self._among_texts and len(text) < SHORT and not rest) or declines(text):
            return None
        for sentence in islice(last_sentences(text), 1 if self._among_texts else 3):
            if (answer := self._conclusion(sentence, text[-WINDOW:])) is not None:
                return answer
        return None

    def _conclusion(self, sentence: str, working: str) -> str | None:
        """Picks among a sentence's numbers: bold, else computed, else not an aside."""
        plain = self._plain(sentence)
        ranked: list[tuple[re.Match[str], str]] = []
        for start in _START.finditer(plain):
            number = _NUMBER.match(plain, start.start())
            before = plain[max(0, start.start() - 14) : start.start()]
            is_new = number and (not ranked or number.start() >= ranked[-1][0].end())
            if number and is_new and not before.endswith(_NO_ANSWER):
                ranked.append((number, before))
        values = [self._unless_hedged(number) for number, _ in ranked]
        if len(values) < 2:
            return values[0] if values else None
        if HEDGE in values or ranked[-2][1].endswith("between "):
            return HEDGE
        bold = [self.stated(part) for part in sentence.split("**")[1::2]]
        result = "=" in working and _NUMBER.match(
            self._plain(working.rpartition("=")[2][:40]).lstrip()
        )
        computed = result and self._value(result)
        ranks = [
            (
                value in bold,
                value == computed,
                not before.endswith(_ASIDE),
                before.endswith(_CUE),
                position,
            )
            for position, (value, (_, before)) in enumerate(zip(values, ranked, strict=True))
        ]
        return values[max(ranks)[-1]]

    def alone(self, text: str) -> str | None:
        text = self._plain(text)
        found = _NUMBER.match(text, end_of(_OPENING, text))
        if found and _UNIT.fullmatch(text, found.end()):
            return self._unless_hedged(found)
        word = not self._among_texts and _WORD.match(text)
        return str(_WORDS.split("|").index(word[1].lower())) if word else None

    def _plain(self, text: str) -> str:
        if "\\" in text or "{" in text or not text.isascii():
            text = _NOISE.sub("", _SEPARATOR.sub(",", text))
            text = _LATEX_FRACTION.sub(
                lambda found: (
                    f"{found[1]}{' ' * len(found[1])}{found[2] or found[4]}/{found[3] or found[5]}"
                ),
                text,
            )
        return without_markup(text)

    def _unless_hedged(self, found: re.Match[str]) -> str:
        text, value = found.string, self._value(found)
        link = _RIVAL.match(text, found.end())
        other = link and _NUMBER.match(text[link.end() :])
        if not link or not other or plain_form(self._value(other)) == plain_form(value):
            return value
        after = other.string[other.end() :].lstrip()
        is_conversion = after[:1] == "%" or (link["unit"] and after[:1].isalpha())
        if "=" in after or (is_conversion and not after.startswith(link["unit"] or "or")):
            return value
        return HEDGE

    def _value(self, found: re.Match[str]) -> str:
        if found["below"]:
            denominator = int(found["below"])
            digits = ratio(
                int(found["whole"] or 0) * denominator + int(found["above"]), denominator
            )
        else:
            digits = found["digits"].replace(",", "").replace(" ", "")
            if power := found["power"] or _SCALES.get(found["scale"]):
                digits = format(Decimal(f"{digits}e{power}"), "f")
        return (found["sign"] or "") + digits
