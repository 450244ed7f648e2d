"""Encodes replies and labels so that equal answers share a code, and finds the classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.messages import counted, listed, quoted
from jaxdeleg.tables.answers.rule import AnswerRule
from jaxdeleg.tables.answers.spelling import normal_form
from jaxdeleg.tables.codes import BLANK, Coded, encode, recode

MAX_CLASSES = 32
_CLASS_ITEM_SHARE = 0.01  # A class is given on at least this share of the items, and on two.
_CLASS_VOTE_SHARE = 0.9  # Together the classes take at least this share of the votes.
_STRAY_SHARE = 0.1  # Among free-form answers, a stray label is on this share of the items.
_STRAY_ITEMS = 5  # On fewer items, a label that nobody gives may just be a hard one.
_PLACEHOLDERS = frozenset(
    {"-1", "-99", "-100", "-999", "?", "-", "n/a", "na", "nan", "none", "null", "tbd"}
    | {"unlabeled", "unlabelled"}
)
_BATCH = 2**14  # The most replies to convert to Python strings at once.

# Texts that are their own answer and their own normal form, so that most columns need no call.
_PLAIN = r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]|[a-z]+_?[0-9]+)$"
_FORM_WORDS = {
    "letter": "an option's letter",
    "name": "the name of a class",
    "number": "a number",
    "text": "a short text",
    "marked": "what it marks as its answer",
}


class Matched(NamedTuple):
    """Answers and labels as codes into one vocabulary. See `AnswerTable` for the fields."""

    answer: np.ndarray
    label: np.ndarray
    vocabulary: tuple[str, ...]
    num_classes: int
    notes: tuple[str, ...]


def normal_forms(texts: pa.Array) -> pa.Array:
    """Returns the `normal_form` of each text."""
    return _mapped(normal_form, texts)


def match(replies: Coded, labels: Coded, rule: AnswerRule, item: np.ndarray) -> Matched:
    """Finds the answer in each reply, and gives equal answers and labels one code.

    Args:
        replies: The reply in each row.
        labels: The label of each item.
        rule: How to extract and compare answers.
        item: The item of each row.
    """
    is_custom_rule = ":" in rule.extract
    extracted = replies.texts
    if rule.extract != "none":
        extracted = _mapped(rule.answer, extracted, skip_plain=not is_custom_rule)

    def read_label(label: str) -> str:
        is_reply = not is_custom_rule or "\n" in label or label.startswith("{")
        return (is_reply and rule.answer(label)) or label

    spelling, texts = encode(pa.concat_arrays([extracted, _mapped(read_label, labels.texts)]))
    of_reply, label = spelling[: len(extracted)], labels.recode(spelling[len(extracted) :])
    reply_counts = _count(replies.codes, len(extracted))
    votes = np.bincount(of_reply + 1, reply_counts, len(texts) + 1)[1:]
    is_label = _count(label, len(texts)) > 0

    form = np.arange(len(texts))
    if rule.match != "verbatim":
        form = encode(_mapped(lambda text: rule.key(text) or text, texts, rule.match != "math"))[0]
    # A form is shown as its label is spelled, or else as most agents spell it.
    preferred = np.lexsort((-votes, ~is_label, form))
    shown = texts.take(preferred[np.diff(form[preferred], prepend=-1) > 0])
    if rule.match != "verbatim":
        shown = pc.utf8_trim_whitespace(shown)

    form_votes = np.bincount(form, weights=votes, minlength=len(shown))
    classes = _classes(replies, recode(of_reply, form), form_votes, len(label), item)
    # The vocabulary lists the classes, then other answers, then labels that no agent gave.
    section = np.where(form_votes > 0, 1, 2).astype(np.int8)
    section[classes] = 0
    order = np.argsort(section, kind="stable")
    code = np.argsort(order)[form]
    vocabulary = tuple(shown.take(order).to_numpy(zero_copy_only=False))
    label, stray_notes = _without_placeholders(
        recode(label, code), vocabulary, len(classes), form_votes[order]
    )
    return Matched(
        answer=replies.recode(recode(of_reply, code)),
        label=label,
        vocabulary=vocabulary,
        num_classes=len(classes),
        notes=(*_reading_notes(rule, replies.texts, extracted, reply_counts), *stray_notes),
    )


def _mapped(
    function: Callable[[str], str | None], texts: pa.Array, skip_plain: bool = True
) -> pa.Array:
    """Applies a function to each text. With `skip_plain`, those that match `_PLAIN` are kept."""
    others = pc.invert(pc.match_substring_regex(texts, _PLAIN if skip_plain else "^$"))
    positions = np.flatnonzero(others)
    batches = [
        pa.array(
            map(function, texts.take(positions[start : start + _BATCH]).to_pylist()), texts.type
        )
        for start in range(0, len(positions), _BATCH)
    ]
    return pc.replace_with_mask(texts, others, pa.concat_arrays(batches)) if batches else texts


def _count(codes: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size + 1, int)
    np.add.at(counts, codes, 1)
    return counts[:-1]


def _reading_notes(
    rule: AnswerRule, replies: pa.Array, found: pa.Array, given: np.ndarray
) -> list[str]:
    """Returns notes on the rule that was used, unless it left every reply as it was."""
    is_unread = np.asarray(found.is_null())
    is_same = pc.equal(pc.utf8_trim_whitespace(replies), pc.utf8_trim_whitespace(found))
    if pc.all(is_same.fill_null(False), min_count=0).as_py():
        return []
    kind, _, argument = rule.extract.partition(":")
    what = " or ".join(_FORM_WORDS.get(form, "") for form in kind.split("+"))
    if argument:
        what = f"{'the field' if kind == 'json' else 'the last match of'} {quoted(argument)}"
    notes = [f"The answer in each reply is read as {what}; --extract chooses another rule."]
    if unread := given[is_unread].sum():
        example = quoted(replies[int(np.argmax(given * is_unread))].as_py())
        notes.append(
            f"No vote comes from {counted(unread, 'row')} whose reply names no answer or hedges, "
            f"such as {example}."
        )
    return notes


def _without_placeholders(
    label: np.ndarray, vocabulary: tuple[str, ...], num_classes: int, votes: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Blanks placeholder labels such as -1, and reports other labels that agents never give."""
    items = _count(label, len(vocabulary))
    is_stray = (votes <= np.maximum(items > 2, 0.02 * items)) & (items > 0) & votes.any()
    is_stray[:num_classes] = False
    if not num_classes:
        is_stray &= items >= max(3, _STRAY_SHARE * len(label))
    # If agents give 0 and 1 where labels are -1 and 1, then -1 is a class under another name.
    is_recoded = num_classes == 2 and np.count_nonzero(items[:2]) == 1
    strays = np.flatnonzero(is_stray).tolist()
    unknown = [
        code for code in strays if normal_form(vocabulary[code]) in _PLACEHOLDERS and not is_recoded
    ]
    wrong = [code for code in strays if code not in unknown and items[code] >= _STRAY_ITEMS]
    outcomes = ((unknown, "count as unlabelled"), (wrong, "count as wrong; blank it if unknown"))
    notes = [
        f"Agents do not give the label {listed([vocabulary[code] for code in codes], 3)}, so the "
        f"items that have it ({items[codes].sum():,}) {outcome}."
        for codes, outcome in outcomes
        if codes
    ]
    return np.where(np.isin(label, unknown), BLANK, label), notes


def _classes(
    replies: Coded, form: np.ndarray, votes: np.ndarray, num_items: int, item: np.ndarray
) -> np.ndarray:
    """Returns the normal forms that are classes, or none for free-form answers.

    Labels play no part. `form` maps each distinct reply to its form, and `votes` counts the rows
    of each form.
    """
    common = np.argsort(-votes, kind="stable")[:MAX_CLASSES]
    needed_votes = _CLASS_VOTE_SHARE * votes.sum()
    needed_items = max(2, _CLASS_ITEM_SHARE * num_items)
    if not votes.any() or votes[common].sum() < needed_votes:
        return common[:0]

    # A form with very many votes must be on enough items. Items are counted only for the others.
    recurs = votes[common] >= needed_items * np.bincount(item).max()
    if not recurs.all():
        rank = np.full(len(votes), BLANK)
        rank[common[~recurs]] = np.flatnonzero(~recurs)
        row_rank = replies.recode(recode(form, rank))
        rows = np.flatnonzero(row_rank != BLANK)
        pairs = np.unique(item[rows] * np.int64(MAX_CLASSES) + row_rank[rows])
        recurs |= np.bincount(pairs % MAX_CLASSES, minlength=len(common)) >= needed_items
    classes = common[recurs]
    return classes if len(classes) > 1 and votes[classes].sum() >= needed_votes else common[:0]
