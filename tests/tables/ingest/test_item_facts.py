import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.tables.codes import encode
from jaxdeleg.tables.ingest.item_facts import _LAYOUT, _LAYOUT_BYTES, families


def test_the_checksum_ignores_every_character_that_duplicates_may_differ_in():
    every = pa.array([chr(code) for code in range(sys.maxunicode) if not 0xD800 <= code < 0xE000])
    layout = "".join(every.filter(pc.match_substring_regex(every, _LAYOUT)).to_pylist())
    assert "\u200b" in layout and "。" in layout
    assert layout.encode().translate(None, _LAYOUT_BYTES) == b""


def test_texts_with_the_same_letters_are_duplicates_only_if_they_differ_in_layout():
    texts = ["Is 1+2 odd?", "is 1+2  “odd”", "Is 1-2 odd?", "Да, нет.", "да нет", "da", None, None]
    np.testing.assert_array_equal(families(encode(pa.array(texts))), [0, 0, 1, 2, 2, 3, 4, 5])
