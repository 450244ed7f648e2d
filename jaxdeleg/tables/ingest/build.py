"""Rows of answers, checked and packed into an `AnswerTable`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxdeleg.errors import InputError
from jaxdeleg.limits import AGENTS, CELLS, VOTERS, check_limit
from jaxdeleg.messages import counted, listed, quoted
from jaxdeleg.tables.answers.forms import choose_rule, spelling_notes
from jaxdeleg.tables.answers.spelling import folded
from jaxdeleg.tables.codes import BLANK, Coded, look_up
from jaxdeleg.tables.features import GROUP, TEXT
from jaxdeleg.tables.ingest.item_facts import Items, families
from jaxdeleg.tables.ingest.prices import Prices, price_notes, row_costs, select
from jaxdeleg.tables.ingest.sheet import Sheet
from jaxdeleg.tables.ingest.usage import with_usual_usage
from jaxdeleg.tables.matching import match
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable
from jaxdeleg.tables.votes import Votes

_ROUNDING = 1e-6  # How far outside 0 to 1 a score or a confidence may be through rounding.


def build(
    rows: Sheet,
    *,
    item_tables: Sequence[Sheet] = (),
    own_prices: Sequence[Prices] = (),
    given_prices: Prices | None = None,
    extract: str = "auto",
    verbatim: bool = False,
    score_range: tuple[float, float] | None = None,
    ignore_costs: bool = False,
    features: Sequence[str] = (),
    encoder: str | None = None,
) -> AnswerTable:
    """Returns the table of the rows, whatever their order.

    Args:
        rows: A row for each answer, with columns named by role. A `content` column, if any, holds
            something that differs between different questions.
        item_tables: Further labels, groups and texts.
        own_prices: The tables of agents that came with the rows.
        given_prices: The user's table of agents, which selects them and may price them.
        extract: How to find the answer in a reply; see `load`.
        verbatim: Whether answers match only if they are equal to the letter.
        score_range: The worst and the best score, if not 0 and 1.
        ignore_costs: Whether each call costs 1 whatever the prices.
        features: "text", "group", and names that have a column `feature NAME`.
        encoder: The sentence encoder for the text.
    """
    rows, agent, agents, notes = _selected(rows, given_prices)
    item = _ids(rows, "item")
    items = Items(rows, item, item_tables)
    items.fact("content")
    group, text, labels = items.fact("group"), items.fact("text"), items.fact("label")
    cell, available = _cells(rows, item, agent, agents)

    def spread(values: np.ndarray, fill: float, dtype: type = np.float32) -> np.ndarray:
        array: np.ndarray = np.full(available.size, fill, dtype)
        array[cell] = values
        return array

    def packed(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else spread(values, np.nan).reshape(available.shape)

    replies, grades = rows.coded("answer", trim=False), _share(rows, "score", score_range)
    rule = choose_rule(replies, item.codes, labels, text, grades, extract, verbatim)
    replies = Coded(spread(replies.codes, BLANK, np.int32), replies.texts)
    own_score, matched = packed(grades), match(replies, labels, rule)
    answer = matched.answer.reshape(available.shape)
    score, scored, score_notes = _scores(answer, matched.label, own_score, available)
    rows = rows if ignore_costs else with_usual_usage(rows, agent)
    paid = None if ignore_costs else row_costs(rows, agent, agents, own_prices, given_prices)
    cost = available.astype(np.float64) if paid is None else spread(paid, 0, np.float64)
    latency = _unless_blank(rows.amounts("latency")) if "latency" in rows else None

    notes = [*rows.notes, *notes, *items.notes, *matched.notes, *score_notes]
    notes += spelling_notes(rule, verbatim)
    if not ignore_costs:
        for prices in [given_prices] if given_prices and given_prices.rates else own_prices:
            notes += price_notes(prices, agents)
    return AnswerTable(
        items=item.texts.to_numpy(zero_copy_only=False),
        agents=agents,
        vocabulary=matched.vocabulary,
        num_classes=matched.num_classes,
        answer=answer,
        available=available,
        score=score,
        cost=cost.reshape(available.shape),
        scored=scored,
        label=matched.label,
        family=families(text),
        confidence=packed(_share(rows, "confidence")),
        latency=packed(latency),
        group=group.strings() if len(group.texts) else None,
        text=text.strings() if len(text.texts) else None,
        priced=paid is not None,
        rule=rule,
        name=rows.name,
        notes=tuple(dict.fromkeys(notes)),
    ).with_features(
        *(name if name in (GROUP, TEXT) else {name: items.feature(name)} for name in features),
        encoder=encoder,
    )


def build_votes(
    rows: Sheet,
    item_tables: Sequence[Sheet],
    chosen: Prices | None,
    extract: str,
    verbatim: bool,
    labels: bool,
) -> Votes:
    """Checks the rows as `build` does, but leaves them rows. Scores play no part.

    Args:
        labels: Whether to read the labels. If not, they cannot affect how answers are matched.
    """
    rows, agent, agents, notes = _selected(rows, chosen, VOTERS)
    item = _ids(rows, "item")
    items = Items(rows, item, item_tables)
    _, _, text = map(items.fact, ("content", "group", "text"))
    pair = item.codes * np.intp(len(agents)) + agent
    if not np.diff(np.sort(pair)).all():
        _sample_order(rows, pair, rows.numbers("sample"), item, agents)
    label = (
        items.fact("label") if labels else Coded(np.full(len(item.texts), BLANK), item.texts[:0])
    )
    replies = rows.coded("answer", trim=False)
    rule = choose_rule(replies, item.codes, label, text, None, extract, verbatim)
    matched = match(replies, label, rule, item.codes)
    return Votes(
        item=item.codes,
        agent=agent,
        answer=matched.answer,
        label=matched.label,
        items=item.texts.to_numpy(zero_copy_only=False),
        agents=agents,
        vocabulary=matched.vocabulary,
        num_classes=matched.num_classes,
        name=rows.name,
        notes=tuple(
            dict.fromkeys(
                [*rows.notes, *notes, *items.notes, *matched.notes, *spelling_notes(rule, verbatim)]
            )
        ),
    )


def _ids(rows: Sheet, column: str) -> Coded:
    coded = rows.coded(column)
    if coded.codes.min() == BLANK:
        rows.refuse(coded.codes == BLANK, f"the {column} is blank")
    return coded


def _agents(rows: Sheet, limit: str) -> tuple[Coded, list[str]]:
    """Returns each row's agent. `GPT` and `gpt` are one, unless both answered the same item."""
    coded = _ids(rows, "agent")
    check_limit(limit, len(coded.texts), rows.name)
    spellings = defaultdict(list)
    for code, name in enumerate(coded.texts.to_pylist()):
        spellings[folded(name)].append(code)
    groups = [codes for codes in spellings.values() if len(codes) > 1]
    if not groups:
        return coded, []
    item, target, notes = _ids(rows, "item").codes, np.arange(len(coded.texts)), []
    for codes in groups:
        answered = [np.unique(item[coded.codes == code]) for code in codes]
        is_one = len(np.unique(np.concatenate(answered))) == sum(map(len, answered))
        if is_one:
            target[codes] = codes[int(np.argmax([len(items) for items in answered]))]
        names = listed(coded.texts.take(codes))
        notes.append(f"{names} are {'one agent' if is_one else 'different agents'}.")
    kept, position = np.unique(target, return_inverse=True)
    return Coded(coded.recode(position), coded.texts.take(kept)), notes


def _selected(
    rows: Sheet, prices: Prices | None, limit: str = AGENTS
) -> tuple[Sheet, np.ndarray, tuple[str, ...], list[str]]:
    """Returns the rows of the chosen agents, each row's agent, their names, and notes."""
    if not len(rows):
        raise InputError(f"{rows.name}: no rows of answers")
    coded, notes = _agents(rows, limit)
    names = coded.texts.to_pylist()
    if prices is None:
        return rows, coded.codes, tuple(names), notes
    chosen = select(prices, names)
    position = np.full(len(names), BLANK)
    position[chosen] = np.arange(len(chosen))
    agent = coded.recode(position)
    if others := [name for name, place in zip(names, position, strict=True) if place == BLANK]:
        notes.append(f"Left out {counted(len(others), 'agent')} not listed: {listed(others, 3)}.")
    if not prices.rates:
        notes.append("The list of agents has no price column, so it only selects.")
    keep = agent != BLANK
    return rows.where(keep), agent[keep], tuple(names[position] for position in chosen), notes


def _cells(
    rows: Sheet, item: Coded, agent: np.ndarray, agents: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's position in the flattened table, and which cells of it have a row."""
    shape = (len(item.texts), len(agents), -1)
    num_pairs = shape[0] * shape[1]
    check_limit(CELLS, num_pairs, rows.name)
    pair = item.codes * np.intp(len(agents))
    pair += agent

    def placed(cell: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        check_limit(CELLS, num_pairs * depth, rows.name)
        available = np.zeros(num_pairs * depth, bool)
        available[cell] = True
        return cell, available.reshape(shape)

    cell, available = placed(pair, 1)
    if np.count_nonzero(available) == len(rows):
        return cell, available

    # Samples are mostly numbered without gaps, and then they need no sorting.
    sample, counts = rows.numbers("sample"), np.bincount(pair)
    depth = int(counts.max())
    with np.errstate(invalid="ignore", over="ignore"):
        rank = (sample - sample.min()).astype(np.intp)
    is_rank = (rank + sample.min() == sample).all() and rank.min() >= 0
    if is_rank and (rank < look_up(counts, pair)).all():
        cell, available = placed(pair * depth + rank, depth)
        if np.count_nonzero(available) == len(rows):
            return cell, available

    order, same_pair = _sample_order(rows, pair, sample, item, agents)
    position = np.arange(len(pair))
    rank[order] = position - np.maximum.accumulate(position * ~np.append(False, same_pair))
    return placed(pair * depth + rank, depth)


def _sample_order(
    rows: Sheet, pair: np.ndarray, sample: np.ndarray, item: Coded, agents: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts rows by item, agent and sample, and marks those followed by a further sample."""
    order = np.lexsort((sample, pair))
    same_pair = np.diff(pair[order]) == 0
    unclear = same_pair & ~(sample[order[1:]] > sample[order[:-1]])
    if unclear.any():
        first, second = sorted(order[unclear.argmax() :][:2].tolist())
        raise InputError(
            f"{rows.place(second)}: duplicate of {rows.place(first)}, as both give the answer of "
            f"{quoted(agents[pair[first] % len(agents)])} to item "
            f"{quoted(item.texts[item.codes[first]])}; repeated answers need different numbers in "
            "a sample column"
        )
    return order, same_pair


def _unless_blank(values: np.ndarray) -> np.ndarray | None:
    return None if np.isnan(values).all() else values


def _share(rows: Sheet, column: str, scale: tuple[float, float] | None = None) -> np.ndarray | None:
    """Returns a column on the scale from 0 to 1, given its worst and best value if they differ."""
    values = _unless_blank(rows.numbers(column)) if column in rows else None
    if values is None:
        return None
    worst, best = scale or (0, 1)
    values = (values - worst) / (best - worst) if scale else values
    if (wrong := (values < -_ROUNDING) | (values > 1 + _ROUNDING)).any():
        remedy = "give its scale with --score-range" if column == "score" else "rescale the column"
        cause = (
            f"is outside {worst:g} to {best:g}; {remedy}, or leave it out with --columns {column}="
        )
        rows.refuse(wrong, cause, column)
    return values.clip(0, 1)


def _scores(
    answer: np.ndarray, label: np.ndarray, own: np.ndarray | None, available: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Returns the score of each cell, whether each item is scored, and notes."""
    scored, voted = label != NO_ANSWER, answer != NO_ANSWER
    score = ((answer == label[:, None, None]) & voted).astype(np.float32)
    notes = []
    if own is not None:
        given, labelled = ~np.isnan(own), scored[:, None, None]
        scored = scored | given.any((1, 2))
        if differing := np.count_nonzero(given & labelled & voted & (own != score)):
            notes.append(
                f"On {counted(differing, 'row')} the score is not what comparing the answer with "
                "the label gives; the score holds."
            )
        if unknown := np.count_nonzero(available & ~given & ~labelled & scored[:, None, None]):
            notes.append(f"Counted as wrong: {counted(unknown, 'row')} without score or label.")
        score = np.where(given, own, score)
    if unscored := np.count_nonzero(~scored):
        notes.append(f"No accuracy counts the {counted(unscored, 'item')} without label or score.")
    return score, scored, notes
