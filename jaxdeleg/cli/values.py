"""Parses option values by hand, because Typer's own errors take several lines."""

import ast
from typing import Any, TypeVar

from jaxdeleg.errors import InputError

Number = TypeVar("Number", int, float)
_NO_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def number(option: str, text: str, kind: type[Number]) -> Number:
    """Returns an option's value as a whole number or a float."""
    try:
        return kind(text)
    except ValueError:
        noun = "whole number" if kind is int else "number"
        raise InputError(f"{option}: {text.strip()[:60]!r} is not a {noun}") from None


def grid_values(options: list[str]) -> dict[str, list[Any]]:
    """Reads the values of `--grid` as Python literals or, failing that, as words."""
    grid: dict[str, list[Any]] = {}
    for option in options:
        key, equals, text = (part.strip() for part in option.partition("="))
        if not equals:
            raise InputError(f"--grid: {option!r} is not of the form POLICY.SETTING=VALUE,...")
        if key in grid:
            raise InputError(f"--grid: {key!r} is given twice")
        try:
            grid[key] = ast.literal_eval(f"[{text}]")
        except _NO_LITERAL:
            grid[key] = [_literal(word.strip()) for word in text.split(",")]
    return grid


def _literal(word: str) -> Any:
    try:
        return ast.literal_eval(word.capitalize())  # As in true, false and none.
    except _NO_LITERAL:
        return word
