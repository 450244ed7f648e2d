"""Which agents to use, and what each of their calls costs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.limits import MAX_AMOUNT
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.codes import BLANK
from jaxdeleg.tables.ingest.columns import find_roles, key
from jaxdeleg.tables.ingest.sheet import NO_AMOUNT, Sheet
from jaxdeleg.tables.matching import folded

_SIDES = {
    "input_tokens": {"input", "in", "prompt"},
    "output_tokens": {"output", "out", "completion"},
}
_MONEY = {"cost", "price", "usd", "eur", "dollars", "rate", "per"}
_MILLION = {"million", "m", "1m", "mtok", "mtoken", "mtokens"}
_THOUSAND = {"thousand", "k", "1k", "1000"}
_TOKEN = {"token", "tokens", "tok"}
_CALL = {"call", "calls", "request", "requests", "answer", "query"}


class Prices(NamedTuple):
    """A table of agents.

    Attributes:
        agents: The agents that it lists, in its order.
        rates: Each agent's price of a `call` and of one of its `input_tokens` or `output_tokens`,
            for those of the three that have a column. NaN where blank.
        sheet: The table, which has a row for each agent.
    """

    agents: list[str]
    rates: dict[str, np.ndarray]
    sheet: Sheet


def read_prices(sheet: Sheet, agent_column: str | None = None) -> Prices:
    """Reads a table of agents, with or without prices."""
    names = sheet.cells.column_names
    found = find_roles(names, {}, sheet.name, ["agent"]).get("agent", ())
    found += tuple(name for name in names if key(name) in ("name", key(agent_column or "name")))
    if not found:
        raise InputError(f"{sheet.name}: no agent column among {listed(names)}")
    coded = sheet.coded(found[0])
    if (coded.codes == BLANK).any():
        sheet.refuse(coded.codes == BLANK, "the agent is blank")
    repeated = np.ones(len(sheet), bool)
    repeated[np.unique(coded.codes, return_index=True)[1]] = False
    if repeated.any():
        sheet.refuse(repeated, "is listed twice", found[0])

    rates: dict[str, np.ndarray] = {}
    for name in names:
        if not (meaning := _price_column(name, sheet.name)):
            continue
        unit, count = meaning
        if unit in rates:
            raise InputError(f"{sheet.name}: {quoted(name)} is a second price for the same thing")
        rates[unit] = sheet.numbers(name) / count
        if (wrong := (rates[unit] < 0) | (rates[unit] > MAX_AMOUNT)).any():
            agent = quoted(coded.strings()[wrong.argmax()])
            sheet.refuse(wrong, f"of {agent} {NO_AMOUNT}", name)
    if len(sides := rates.keys() & _SIDES) == 1:
        lacking = (_SIDES.keys() - sides).pop().replace("_", " ")
        raise InputError(f"{sheet.name}: no price per million {lacking} among {listed(names)}")
    return Prices(list(coded.strings()), rates, sheet)


def select(prices: Prices, agents: Sequence[str]) -> np.ndarray:
    """Returns the position in `agents` of each agent that the table lists."""
    positions = _positions(prices.agents, agents)
    if (positions == BLANK).any():
        row = int(positions.argmin())
        raise InputError(
            f"{prices.sheet.place(row)}: the agent {quoted(prices.agents[row])} has no answers; "
            f"those that do are {listed(agents)}"
        )
    if len(set(positions)) < len(positions):
        prices.sheet.refuse(np.bincount(positions)[positions] > 1, "this agent is listed twice")
    return positions


def row_costs(
    rows: Sheet,
    agent: np.ndarray,
    agents: Sequence[str],
    own: Sequence[Prices],
    given: Prices | None,
) -> np.ndarray | None:
    """Returns the cost of each row, or None if nothing has a price.

    Prices that the user has `given` replace all others, which may be in another unit. Otherwise
    a row's own cost holds, and then the prices that came with the table.
    """
    if given and given.rates:
        cost, source = _apply(given, rows, agent, agents), given.sheet.name
    else:
        lists = [prices for prices in own if prices.rates]
        if "cost" not in rows and not lists:
            return None
        cost, source = rows.amounts("cost"), lists[0].sheet.name if lists else rows.name
        for prices in lists:
            if np.isnan(cost).any():
                cost = np.where(np.isnan(cost), _apply(prices, rows, agent, agents), cost)
        if np.isnan(cost).all():
            return None
    missing = np.isnan(cost)
    if not missing.any():
        return cost
    has_price = np.bincount(agent[~missing], minlength=len(agents)) > 0
    if has_price.all():
        rows.refuse(missing, "the cost is missing, though the agent's other answers have one")
    raise InputError(
        f"{source}: no price for {listed(np.array(agents, object)[~has_price])}; "
        "price them or leave them out with --agents FILE, or pass --ignore-costs"
    )


def _apply(prices: Prices, rows: Sheet, agent: np.ndarray, agents: Sequence[str]) -> np.ndarray:
    """Returns what each row costs at the given prices; NaN for an agent without them."""
    listing = _positions(agents, prices.agents)
    rates = {unit: np.append(rate, np.nan)[listing] for unit, rate in prices.rates.items()}
    per_call = rates.pop("call", np.full(len(agents), np.nan))
    sides = np.isfinite(np.array([*rates.values()]).reshape(-1, len(agents))).sum(0)
    cost = np.where(sides == 0, per_call, np.where(sides == 2, np.nan_to_num(per_call), np.nan))
    cost = cost[agent]
    for unit, rate in rates.items():
        charged, tokens = (rate > 0)[agent], rows.numbers(unit)
        if (wrong := charged & ~((tokens >= 0) & (tokens <= MAX_AMOUNT))).any():
            name = quoted(agents[agent[wrong.argmax()]])
            what = unit.replace("_", " ")
            rows.refuse(wrong, f"no count of {what}, by which {prices.sheet.name} prices {name}")
        cost += np.multiply(rate[agent], tokens, out=np.zeros(len(cost)), where=charged)
    if (wrong := cost > MAX_AMOUNT).any():
        rows.refuse(wrong, f"at the prices of {prices.sheet.name}, the cost {NO_AMOUNT}")
    return cost


def _positions(wanted: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Finds each wanted name, in another letter case if that leaves no doubt, or gives `BLANK`."""
    exact = {name: position for position, name in enumerate(names)}
    by_fold: dict[str, int] = {}
    for name, position in exact.items():
        by_fold[folded(name)] = BLANK if folded(name) in by_fold else position
    return np.array([exact.get(name, by_fold.get(folded(name), BLANK)) for name in wanted], int)


def _price_column(name: str, source: str) -> tuple[str, float] | None:
    """Returns what a column prices and how many of them, or None if it holds no price."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"[$€£]", " usd ", spaced)))
    known = _MONEY | _MILLION | _THOUSAND | _TOKEN | _CALL | {"1"}
    count = 1e3 if words & _THOUSAND else 1e6 if words & _MILLION else None
    is_money = bool(words & {"cost", "price", "usd"})
    per_call = bool(words & _CALL) or (count is None and not words & _TOKEN)
    if is_money and per_call and words <= known | {"in", "total"}:
        return "call", count or 1
    for unit, side in _SIDES.items():
        counts_tokens = words <= side | {"tokens"} and "tokens" in words
        if words & side and words <= known | side and not counts_tokens:
            return unit, count or (1 if {"per", "token"} <= words else 1e6)
    if is_money and not words & {"cache", "cached"}:
        raise InputError(
            f"{source}: cannot tell what the column {quoted(name)} prices; call it "
            "cost (per call), or input_price and output_price (per million tokens)"
        )
    return None
