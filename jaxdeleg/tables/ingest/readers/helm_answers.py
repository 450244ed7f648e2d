"""The answer that HELM's own rules find in a reply."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted

PATTERN_SECONDS = 5
"""How long a log's pattern may search the replies of a run, with as long again for each 5 MB."""

_SEARCH = """
import json, re, sys
pattern, replies = json.load(sys.stdin)
json.dump([found and found[0] for found in map(re.compile(pattern).search, replies)], sys.stdout)
"""
_STATED_LETTER = re.compile(r"answer is \(?([A-J])")
_LABELLED_LETTER = re.compile(r"[Aa]nswer:\s*\(?([A-J])\b")
_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


def first_matches(pattern: str, replies: Sequence[str], place: object) -> list[str | None]:
    """Searches replies with a log's `output_mapping_pattern`.

    A pattern can take exponential time and `re` has no time limit, so another process searches.

    Args:
        pattern: A regular expression in Python's syntax.
        replies: The texts to search.
        place: The file to name in an error.

    Returns:
        The first match in each reply, or None where there is none.
    """
    request = json.dumps([pattern, replies]).encode()
    seconds = PATTERN_SECONDS * (1 + len(request) / 5e6)
    where = f"{place}: the output_mapping_pattern {quoted(pattern)}"
    command = [sys.executable, "-I", "-S", "-c", _SEARCH]
    try:
        search = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise InputError(f"{where} takes over {seconds:.0f} seconds on the replies") from None
    if search.returncode:
        cause = search.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{where} cannot be used: {quoted(cause, 100)}")
    return json.loads(search.stdout)


def stated_letter(reply: str) -> str | None:
    """Returns the letter that a chain of thought states, in a form that HELM looks for."""
    if found := _STATED_LETTER.search(reply) or _LABELLED_LETTER.search(reply):
        return found[1]
    found = re.search("[A-Z]", reply.partition("correct answer is ")[2])
    return found[0] if found else None


def final_number(text: str) -> str | None:
    """Returns the number that `final_number_exact_match` takes from a text, if any."""
    numbers = _NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None
