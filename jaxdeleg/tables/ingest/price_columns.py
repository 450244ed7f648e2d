"""Recognises the price columns of a price list, and their units, from their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted

CALL, INPUT, OUTPUT, CACHED = "call", "input_tokens", "output_tokens", "cached_tokens"

_INPUT = {"input", "in", "prompt"}
_OUTPUT = {"output", "out", "completion"}
_CACHE = {"cache", "cached"}
_MONEY = {"cost", "price", "pricing", "usd", "eur", "gbp", "dollars"}
_MILLION = {"million", "mil", "mio", "m", "1m", "1000000", "mtok", "mtoken", "mtokens"}
_THOUSAND = {"thousand", "k", "1k", "1000"}
_TOKEN = {"token", "tokens", "tok"}
_CALL = {"call", "calls", "request", "requests", "answer", "query"}
_UNITS = _MONEY | _MILLION | _THOUSAND | _TOKEN | {"rate", "per", "1"}


class PriceColumn(NamedTuple):
    """A column of prices, and how many calls or tokens one price is for, if its name says so."""

    name: str
    quantity: float | None


def price_columns(names: Sequence[str], source: str) -> tuple[dict[str, PriceColumn], list[str]]:
    """Returns the column for each thing that is priced, and the other columns that name a price."""
    found: dict[str, PriceColumn] = {}
    others = []
    for name in sorted(names):
        words = _words(name)
        priced = _priced(words)
        if priced is None or (priced == CACHED and CACHED in found):
            others += [name] if words & _MONEY else []
        elif priced in found:
            raise InputError(
                f"{source}: {listed([found[priced].name, name])} are two prices for the same thing"
            )
        else:
            found[priced] = PriceColumn(name, _quantity(words, priced))
    if others and not found:
        raise InputError(
            f"{source}: cannot tell what the column {quoted(others[0])} prices; call it "
            "cost (per call), or input_price and output_price (per million tokens)"
        )
    if found.keys() - {CALL} and (lacking := [s for s in (INPUT, OUTPUT) if s not in found]):
        side = lacking[0].replace("_", " ")
        raise InputError(f"{source}: no price per million {side} among {listed(names)}")
    if CACHED in found and found[CACHED].quantity is None:
        found[CACHED] = found[CACHED]._replace(quantity=found[INPUT].quantity)
    return found, others


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[pP]er)(?=\d)", " ", name).casefold()
    spaced = re.sub(r"(?<=\d)[,_](?=000)", "", spaced).replace("/", " per ")
    return set(re.findall(r"[a-z0-9]+", re.sub(r"[$€£]", " usd ", spaced)))


def _priced(words: set[str]) -> str | None:
    """Returns what a column with these words in its name prices, if anything."""
    per_call = words & _CALL or not words & (_TOKEN | _MILLION | _THOUSAND)
    if words & _MONEY and per_call and words <= _UNITS | _CALL | {"in", "total"}:
        return CALL
    if "tokens" in words and not words & (_UNITS - _TOKEN):
        return None  # A count of tokens.
    rest = words - _UNITS
    if rest & _CACHE and rest <= _CACHE | _INPUT | {"read", "reads", "hit", "hits"}:
        return CACHED
    if rest & _OUTPUT and rest <= _OUTPUT | {"in"}:
        return OUTPUT
    if rest & _INPUT and rest <= _INPUT | {"uncached", "cache", "miss"}:
        return INPUT
    return None


def _quantity(words: set[str], priced: str) -> float | None:
    if words & _THOUSAND:
        return 1e3
    if words & _MILLION:
        return 1e6
    return 1 if priced == CALL or ("per" in words and words & {"token", "tok"}) else None
