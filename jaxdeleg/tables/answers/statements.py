"""What the readers of all forms share: markup to ignore, and the words of a hedge."""

import re

from jaxdeleg.tables.answers.spelling import with_usual_signs

HEDGE = ""
"""What a reader returns for a text that hedges between two answers. It casts no vote."""

ADVERBS = (
    "probably|definitely|clearly|certainly|most likely|likely|therefore|indeed|actually|either"
    "|approximately|about|around|roughly|exactly|simply"
)
_FILLER = re.compile(rf"(?:(?:{ADVERBS}),? )*", re.IGNORECASE)
# The pattern starts with a character class, because `re` searches for one quickly.
_MARKUP = re.compile(
    r"[\\*{}`\"“”$](?:(?<=\\)(?:(?:boxed|text|textbf|mathbf|mathrm)\b|[()\[\]$])"
    r"|(?<=\*)(?:\*|(?<![\w*]\*)(?=\w)|(?<=\w\*)(?!\w))|(?<![\\*]))"
)
_MAYBE = r"(?:(?:maybe|perhaps|possibly|else|it|is|could|might|may|also|be|option),? )*"
OR = rf"[\s,.;?()]*(?:(?:or|and/or|but it (?:could|might|may)|maybe|perhaps|possibly),? {_MAYBE})"


def without_markup(text: str) -> str:
    """Returns a statement without Markdown, LaTeX and an opening adverb."""
    text = _MARKUP.sub("", with_usual_signs(text)).strip()
    return text[end_of(_FILLER, text) :]


def end_of(pattern: re.Pattern[str], text: str) -> int:
    """Returns where a pattern's match at the start of a text ends, or 0."""
    found = pattern.match(text)
    return found.end() if found else 0
