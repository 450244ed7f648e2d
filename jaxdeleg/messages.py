"""Pieces of the sentences in errors and notes."""

from collections.abc import Iterable
from typing import SupportsInt


def quoted(value: object, most: int = 60) -> str:
    """Returns a user's text in quotes, on one line and cut to a readable length."""
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 3] + "...")


def printable(name: str) -> str:
    """Returns a name as it is, or in quotes if it has control characters."""
    return name if name.isprintable() else quoted(name)


def storable(text: str) -> str:
    """Replaces lone surrogates, which JSON and file names can hold but UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def listed(values: Iterable[object], most: int = 12) -> str:
    """Returns the first values in quotes, and how many more there are."""
    names = list(values)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def counted(count: SupportsInt, noun: str) -> str:
    """Returns "1 item" or "2,000 items"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"
