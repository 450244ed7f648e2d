"""Which answers are the same, and which of them are classes."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.messages import listed
from jaxdeleg.tables.codes import BLANK, Coded, encode, look_up

MAX_CLASSES = 32
_CLASS_ITEM_SHARE = 0.01  # A class is given on at least this share of the items, and on two.
_CLASS_VOTE_SHARE = 0.9  # Together the classes take at least this share of the votes.
_SLIP_SHARE = 0.1  # A slip is on at most this share of the items with that label, or on one.

_NUMBER = re.compile(r"([+-]?)([1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.(\d+))?", re.ASCII)
# Texts that `normal_form` leaves as they are, so that most columns need no call of it.
_ALREADY_NORMAL = (
    r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]|[a-z][a-z0-9_-]*( [a-z0-9_-]+)*)$"
)


def folded(text: str) -> str:
    """Returns a text without letter case, and with each accent encoded in one way."""
    return unicodedata.normalize("NFC", text.casefold())


def normal_form(text: str) -> str:
    """Returns a text that is equal for two spellings of one answer.

    It ignores letter case, outer and repeated white space, a closing full stop, and how a decimal
    number is written: `b ` is `B.`, and `1,000.0` is `1000`. Digits are never rounded.
    """
    text = " ".join(folded(text).split())
    if text.endswith(".") and text[-2:-1] not in ("", ".", " "):
        text = text[:-1]
    number = _NUMBER.fullmatch(text)
    if not number or not (number[2] or number[3]):
        return text
    whole = number[2].replace(",", "").lstrip("0") or "0"
    digits = f"{whole}.{number[3] or ''}".rstrip("0").rstrip(".")
    return "-" + digits if number[1] == "-" and digits != "0" else digits


def normal_forms(texts: pa.Array) -> pa.Array:
    """Returns the `normal_form` of each text."""
    others = pc.invert(pc.match_substring_regex(texts, _ALREADY_NORMAL))
    forms = [normal_form(text) for text in texts.filter(others).to_pylist()]
    return pc.replace_with_mask(texts, others, pa.array(forms, texts.type))


class Matched(NamedTuple):
    """Answers and labels as codes into one vocabulary. See `AnswerTable` for the fields."""

    answer: np.ndarray
    label: np.ndarray
    vocabulary: tuple[str, ...]
    num_classes: int
    loose: bool
    notes: tuple[str, ...]


def match(
    answers: Coded,
    labels: Coded,
    score: np.ndarray | None,
    verbatim: bool,
    item: np.ndarray | None = None,
) -> Matched:
    """Gives equal answers and labels one code, in their normal form where that is safe.

    Args:
        answers: The answer in each cell of the table, item by item.
        labels: The label of each item.
        score: The log's own score in each cell, NaN where it has none.
        verbatim: Whether to leave every spelling a different answer.
        item: Each answer's item, if the answers are rows instead of cells. They have no `score`.
    """
    spelling, texts = encode(pa.concat_arrays([answers.texts, labels.texts]))
    of_answer, label = spelling[: len(answers.texts)], labels.recode(spelling[len(answers.texts) :])
    votes = np.zeros(len(texts), int)
    votes[of_answer] = _count(answers.codes, len(of_answer))
    # Spaces around a label are a slip, not a distinction, if no agent ever gives them.
    is_tidy = np.asarray(pc.equal(texts, pc.utf8_trim_whitespace(texts)))
    is_label = _count(label, len(texts)) > 0
    is_distinct_label = is_label & (is_tidy | (votes > 0))

    form = np.arange(len(texts)) if verbatim else encode(normal_forms(texts)).codes
    notes = []
    if _merged_labels(form, is_distinct_label, texts):
        is_slip = is_distinct_label & _slips(form, answers.recode(of_answer), label, item)
        is_distinct_label &= ~is_slip
        slips = listed(texts.filter(is_slip).to_pylist(), 3)
        notes.append(f"The spelling of the labels {slips} is ignored; --verbatim would keep it.")
    objection = _merged_labels(form, is_distinct_label, texts)
    if not objection and score is not None and len(np.unique(form)) < len(form):
        objection = _contradicted_scores(form, answers.recode(of_answer), label, score, texts)
    loose = not (verbatim or objection)
    if not loose:
        form = np.arange(len(texts))

    # A form is shown as its label is spelled, or else as most agents spell it.
    preferred = np.lexsort((-votes, ~is_label, form))
    shown = texts.take(preferred[np.diff(form[preferred], prepend=-1) > 0])
    if loose:
        shown = pc.utf8_trim_whitespace(shown)

    form_votes = np.bincount(form, weights=votes, minlength=len(shown))
    classes = _classes(answers, form[of_answer], form_votes, len(label), item)
    section = np.where(form_votes > 0, 1, 2).astype(np.int8)
    section[classes] = 0
    order = np.argsort(section, kind="stable")
    code = np.argsort(order)[form]
    return Matched(
        answer=answers.recode(code[of_answer]),
        label=Coded(label, texts).recode(code),
        vocabulary=tuple(shown.take(order).to_numpy(zero_copy_only=False)),
        num_classes=len(classes),
        loose=loose,
        notes=(f"Answers are matched verbatim, because {objection}.",) if objection else (*notes,),
    )


def _count(codes: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size + 1, int)
    np.add.at(counts, codes, 1)
    return counts[:-1]


def _merged_labels(form: np.ndarray, is_label: np.ndarray, texts: pa.Array) -> str | None:
    merged = np.flatnonzero(np.bincount(form[is_label]) > 1)
    if not len(merged):
        return None
    twins = texts.filter(is_label & (form == merged[0])).to_pylist()
    return f"the labels {listed(twins)} differ only in spelling"


def _slips(
    form: np.ndarray, answer: np.ndarray, label: np.ndarray, item: np.ndarray | None
) -> np.ndarray:
    """Returns whether each text is a rare spelling of a label that agents do not bear out."""
    items = _count(label, len(form))
    alike = np.bincount(form, items)[form]
    truth = label.repeat(len(answer) // len(label)) if item is None else label[item]
    form_of = np.append(form, [BLANK]).astype(np.int32)
    right = (truth != BLANK) & (look_up(form_of, answer) == look_up(form_of, truth))
    same = _count(truth[right & (answer == truth)], len(form))
    other = _count(truth[right], len(form)) - same
    is_rare = (items <= _SLIP_SHARE * alike) & (same <= other)
    is_lone = (items == 1) & (same < np.maximum(other, 1))
    return (items < alike) & (is_rare | is_lone)


def _contradicted_scores(
    form: np.ndarray,
    answer: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    texts: pa.Array,
) -> str | None:
    """Looks for an item on which one spelling of an answer is right and another wrong."""
    has_twin = np.append(np.bincount(form)[form] > 1, False)
    cells, labelled = (
        np.flatnonzero(has_twin[answer] & ~np.isnan(score)),
        np.flatnonzero(has_twin[label]),
    )
    item = cells // (len(answer) // len(label))
    given = pd.Series(score[cells]).groupby([item, answer[cells]]).mean()
    if given.empty:
        return None
    right = pd.Series(1.0, index=pd.MultiIndex.from_arrays([labelled, label[labelled]]))
    means = pd.concat([given, right[~right.index.isin(given.index)]])
    spelling = means.index.get_level_values(1)
    twins = means.groupby([means.index.get_level_values(0), form[spelling]])
    spread = twins.max() - twins.min()
    if spread.max() <= 0.5:
        return None
    spelled = twins.get_group(spread.idxmax()).index.get_level_values(1)
    return f"the scores tell {listed(texts.take(np.sort(spelled)).to_pylist())} apart"


def _classes(
    answers: Coded, form: np.ndarray, votes: np.ndarray, num_items: int, item: np.ndarray | None
) -> np.ndarray:
    """Returns the forms that are classes, or none for free-form answers. Labels play no part."""
    common = np.argsort(-votes, kind="stable")[:MAX_CLASSES]
    needed_votes, needed_items = (
        _CLASS_VOTE_SHARE * votes.sum(),
        max(2, _CLASS_ITEM_SHARE * num_items),
    )
    if votes[common].sum() < needed_votes:
        return common[:0]
    # An item has only so many votes, which settles it for the commonest answers.
    most_votes = len(answers.codes) / num_items if item is None else np.bincount(item).max()
    recurs = votes[common] >= needed_items * most_votes
    if not recurs.all():
        bit = np.zeros(len(votes), np.uint32)
        bit[common] = 1 << np.arange(len(common))
        bits = look_up(np.append(bit[form], np.uint32(0)), answers.codes)
        if item is None:
            given = np.bitwise_or.reduce(bits.reshape(num_items, -1), axis=1)
        else:
            given = np.zeros(num_items, np.uint32)
            np.bitwise_or.at(given, item, bits)
        recurs = np.array([np.count_nonzero(given & each) for each in bit[common]]) >= needed_items
    classes = common[recurs]
    return classes if len(classes) > 1 and votes[classes].sum() >= needed_votes else common[:0]
