"""What is known of each item: its label, group and text, and which items are duplicates."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.errors import InputError
from jaxdeleg.messages import counted, quoted
from jaxdeleg.tables.codes import BLANK, Coded, encode, look_up
from jaxdeleg.tables.ingest.sheet import Sheet, stack
from jaxdeleg.tables.matching import normal_forms

_TEMPLATE_SHARE = 0.1  # A text on more than this share of the items is a template,
_TEMPLATE_ITEMS = 5  # provided that it is on more than this many.
_LAYOUT = r"""[.,;:!?。]+(?:[\s\p{Pf}"']|$)|[\s\pZ\p{Cf}\p{Pi}\p{Pf}"'`]+"""
_IDS_HINT = "if ids repeat between groups, use --columns item=GROUP+ID"


class Items:
    """The facts about items that the rows of answers and any tables of items state."""

    def __init__(self, rows: Sheet, item: Coded, tables: Sequence[Sheet]) -> None:
        self._ids = item.texts
        self._sheets = [(rows, item.codes)]
        self.notes: list[str] = []
        for table in tables:
            listed = table.coded("item")
            codes = listed.recode(pc.index_in(listed.texts, item.texts).fill_null(BLANK).to_numpy())
            if (codes == BLANK).all():
                raise InputError(f"{table.name}: none of its items has an answer in {rows.name}")
            if unasked := len(np.unique(listed.codes[codes == BLANK])):
                self.notes.append(f"Left out {counted(unasked, 'item')} that no agent was asked.")
            self.notes += table.notes
            self._sheets.append((table.where(codes != BLANK), codes[codes != BLANK]))

    def fact(self, column: str) -> Coded:
        """Returns a column's value for each item. Rows may leave it blank, but not disagree."""
        stating = [(sheet, item) for sheet, item in self._sheets if column in sheet]
        value = np.full(len(self._ids), BLANK, np.int32)
        if not stating:
            return Coded(value, self._ids[:0])
        parts = [Sheet(part.cells.select([column]), part.name, part.place) for part, _ in stating]
        sheet = stack(parts, parts[0].name)
        item = np.concatenate([item for _, item in stating]) if len(parts) > 1 else stating[0][1]
        coded = sheet.coded(column, trim=column != "label")
        np.maximum.at(value, item, coded.codes)
        differs = (coded.codes != look_up(value, item)) & (coded.codes != BLANK)
        if differs.any() and column == "label":
            form = np.append(encode(normal_forms(coded.texts)).codes, [BLANK])
            differs &= form[coded.codes] != form[value[item]]
            value = _commonest_spelling(coded, item, len(value))
        if differs.any():
            row = int(differs.argmax())
            rivals = (item == item[row]) & (coded.codes != BLANK) & ~differs
            raise self._conflict(sheet, column, item[row], sorted([row, int(rivals.argmax())]))
        return Coded(value, coded.texts)

    def feature(self, name: str) -> np.ndarray:
        """Returns one of the user's columns for each item: as numbers if most of it is."""
        column = f"feature {name}"
        if not any(column in sheet for sheet, _ in self._sheets):
            raise InputError(f"{self._sheets[0][0].name}: no column {quoted(name)} for a feature")
        texts = pa.array(self.fact(column).strings(), pa.large_string())
        if not pc.mean(pc.match_substring_regex(texts, r"^[^\pL]*(e[+-]?\d+)?$")).as_py() > 0.5:
            return texts.to_numpy(zero_copy_only=False)
        sheet = Sheet(pa.table({name: texts}), name, lambda row: f"item {quoted(self._ids[row])}")
        if np.isnan(numbers := sheet.numbers(name)).any():
            sheet.refuse(np.isnan(numbers), "is blank, and a feature must be a number", name)
        return numbers

    def _conflict(self, sheet: Sheet, column: str, item: int, rows: list[int]) -> InputError:
        here, there = (sheet.place(row) for row in reversed(rows))
        name = quoted(self._ids[item].as_py())
        if column == "content":
            return InputError(f"{here}: the id {name} is of a different question in {there}")
        old, new = (quoted(sheet.cells[column][row].as_py()) for row in rows)
        what = "is the question" if column == "text" else f"has the {column}"
        hint = {"group": f"; {_IDS_HINT}"}.get(column, "")
        return InputError(f"{here}: item {name} {what} {new}, but {old} in {there}{hint}")


def families(text: Coded) -> np.ndarray:
    """Numbers the items so that those whose texts match, unless that is a template, are equal.

    Texts match whatever their letter case, spacing, quotation marks and sentence punctuation.
    """
    num_items = len(text.codes)
    plain = pc.utf8_lower(pc.utf8_normalize(text.texts, "NFKC"))
    alike = text.recode(encode(pc.replace_substring_regex(plain, _LAYOUT, "")).codes)
    eldest = position = np.arange(num_items)
    for codes in (text.codes, alike):
        sharers = np.bincount(codes + 1)[codes + 1]
        alone = (codes == BLANK) | (sharers > max(_TEMPLATE_ITEMS, _TEMPLATE_SHARE * num_items))
        first = np.full(len(text.texts) + 1, num_items)
        np.minimum.at(first, codes, position)
        eldest = np.where(alone, eldest, first[codes])
    return (np.cumsum(eldest == position, dtype=np.int32) - 1)[eldest]


def _commonest_spelling(labels: Coded, item: np.ndarray, num_items: int) -> np.ndarray:
    """Returns, of the spellings of each item's label, the one that most rows of the table use."""
    order = np.argsort(np.bincount(labels.codes[labels.codes != BLANK]), kind="stable")
    best = np.full(num_items, BLANK, np.int32)
    np.maximum.at(best, item, labels.recode(np.argsort(order)))
    return Coded(best, pa.array([])).recode(order)
