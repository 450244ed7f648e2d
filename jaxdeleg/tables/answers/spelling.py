"""Normal forms: texts that are equal for two spellings of one answer."""

import math
import re
import unicodedata
from decimal import Context

_DECIMAL = re.compile(r"([+-]?)([1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.(\d+))?", re.ASCII)
_PADDED = re.compile(r"[+-]?0\d", re.ASCII)
_FRACTION = re.compile(
    r"(-?)(?:([1-9]\d{0,17}) ?/ ?([1-9]\d{0,17})|\\frac\{([1-9]\d{0,17})\}\{([1-9]\d{0,17})\})",
    re.ASCII,
)
_MONEY = re.compile(r"(-?)\\?[$€£¥₹] ?(?=-?\.?\d[\d,.]*$)")
_WRAPPED = re.compile(
    r"```\w*\n([^`]+)```|\*\*([^*]+)\*\*|\*([^*]+)\*|`+([^`]+)`+|\$\$?((?:[^$\\]|\\.)++)\$?\$"
    r"|\"([^\"]+)\"|'([^']+)'|“([^“”]+)”|\\\(((?:(?!\\\)).)+)\\\)|\\\[((?:(?!\\\]).)+)\\\]"
    r"|\*\*\*(.+)\*\*\*|\(?([A-Za-z])\)|\[\[?([A-Za-z])\]?\]",
    re.DOTALL,
)
_COMMAND = re.compile(r"\\(?:boxed|fbox|text|textbf|mathbf|mathrm) ?(?=\{)")
_BRACE = re.compile(r"[{}]")
_LATEX_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)\b|(?<!\\)\\[!,;: ]|\s")
# Lists and dictionaries, and words in a letter case that no name has: `mgItr`, but not `iPhone`.
_LITERAL = re.compile(r"\[[^\\]*\]|\{[^\\]*\}|\((?=[^\\]*['\"\[])[^\\]*\)")
_ODD_CASE = re.compile(r"\b[a-z]{2,}+[A-Z]|[a-z][A-Z]++[a-z]++[A-Z]++[a-z]?\b")
_SIGNS = str.maketrans("\u2212\u2013\u2018\u2019", "--''") | dict.fromkeys(
    (0xA0, 0x2009, 0x202F), ord(" ")
)
_SIGNS |= {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # Full-width letters and digits.
_DEEPEST = 6  # How many wrappers around one answer are removed.


def folded(text: str) -> str:
    """Returns a text case-folded and in Unicode's normal form NFC."""
    return unicodedata.normalize("NFC", text.casefold())


def normal_form(text: str) -> str:
    """Returns a text that is equal for two spellings of one answer.

    It ignores letter case, outer and repeated white space, a closing full stop, a leading "the",
    Markdown and LaTeX around the answer, and how a number is written: `**b**` is `(B).`, and
    `$0.750` is `3/4`. Digits are never rounded, leading zeros count, and a text that looks like a
    program's output keeps its case.

    Args:
        text: An answer or a label.

    Returns:
        The same text for all its spellings.
    """
    text = unwrapped(with_usual_signs(text))
    if is_program_output(text):
        return text
    if "\\" in text:
        text = _LATEX_LAYOUT.sub("", text).replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac")
    if money := _MONEY.match(text):
        text = money[1] + text[money.end() :]
    if fraction := _FRACTION.fullmatch(text):
        numerator, denominator = int(fraction[2] or fraction[4]), int(fraction[3] or fraction[5])
        if math.gcd(numerator, denominator) == 1:  # In music, 6/8 is not 3/4.
            return fraction[1] + ratio(numerator, denominator)
    if _PADDED.match(text):
        return " ".join(folded(text).split())
    return plain_form(text).removeprefix("the ")


def plain_form(text: str) -> str:
    """Returns a text without case, spare white space and closing full stop; a decimal by value."""
    text = _without_full_stop(" ".join(folded(text).split()))
    number = _DECIMAL.fullmatch(text)
    if not number or not (number[2] or number[3]):
        return text
    whole = number[2].replace(",", "").lstrip("0") or "0"
    digits = f"{whole}.{number[3] or ''}".rstrip("0").rstrip(".")
    return "-" + digits if number[1] == "-" and digits != "0" else digits


def ratio(numerator: int, denominator: int) -> str:
    """Returns a positive fraction as a decimal if that is exact, or else in its lowest terms."""
    divisor = math.gcd(numerator, denominator)
    numerator, denominator = numerator // divisor, denominator // divisor
    if pow(10, 64, denominator):
        return f"{numerator}/{denominator}"
    return format(Context(prec=128).divide(numerator, denominator), "f")


def with_usual_signs(text: str) -> str:
    """Returns a text with ASCII for typeset dashes, apostrophes, spaces and full-width signs."""
    return text if text.isascii() else text.translate(_SIGNS)


def unwrapped(text: str) -> str:
    """Returns an answer without the quotes, Markdown, LaTeX and full stop around it."""
    for _ in range(_DEEPEST):
        text = _without_full_stop(text.strip())
        if wrapped := _WRAPPED.fullmatch(text):
            inner = wrapped[wrapped.lastindex or 0]
        elif command := _COMMAND.match(text):
            inner = braced(text, command.end()) or ""
            if command.end() + len(inner) + 2 < len(text):
                break
        else:
            break
        if not inner.strip():
            break
        text = inner
    return text


def braced(text: str, start: int) -> str | None:
    """Returns what the brace at `start` encloses, or None if it never closes."""
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start + 1 : brace.start()]
    return None


def is_program_output(text: str) -> bool:
    """Returns whether a text is a list or a dictionary, or has a letter case that no name has."""
    return bool(_LITERAL.fullmatch(text) or (" " not in text and _ODD_CASE.search(text)))


def _without_full_stop(text: str) -> str:
    return text[:-1] if text.endswith(".") and text[-2:-1] not in ("", ".", " ") else text
