"""Small files that stand for huge ones are refused before their content is built."""

import gzip
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from mutations import unzipped, zipped
from sample_files import LONG, ROWS, TABLES

from jaxdeleg import limits
from jaxdeleg.tables import load

RECORD = b'{"item": 1, "agent": "a", "answer": "B"}\n'
KEYS = [{f"key {n}": 1} for n in range(11_000)]


def wide(agents):
    return b"item," + b",".join(b"model-%d" % n for n in range(agents)) + b"\n"


def book(rows, shared=b""):
    """A workbook whose first sheet has these rows, and whose first shared text is this."""
    parts = unzipped(TABLES["workbook"]["book.xlsx"])
    parts["xl/worksheets/sheet1.xml"] = b"<worksheet><sheetData>%s</sheetData></worksheet>" % rows
    return zipped(parts | {"xl/sharedStrings.xml": b"<sst><si><t>%s</t></si></sst>" % shared})


def cells_at(*places):
    return book(b"".join(b'<row><c r="%s"><v>1</v></c></row>' % place for place in places))


def repeated_text():
    return book(b'<row><c t="s"><v>0</v></c></row>' * 20_000, b"x" * 30_000)


PAST = {
    "blank.csv": (lambda: wide(5000) + b"\n" * 10**6, "5,001,000,000 values"),
    "agents.tsv": (lambda: wide(20_001) + b"1" + b",B" * 20_001, "20,001 agents"),
    "name.csv": (lambda: b"item," + b"a(" * 50_000 + b"\n1,B", "100,000 characters"),
    "cell.csv": (lambda: b"item,a\n1," + b"x" * 1_000_001, "1,000,001 bytes in one cell"),
    "deep.jsonl": (lambda: RECORD * 5000 + b'{"answer":' + b"[" * 10**6 + b"\n", "recursion"),
    "deep.json": (lambda: b"[" * 10**6, "recursion"),
    "keys.json": (lambda: json.dumps(KEYS), "121,000,000 values"),
    "keys.jsonl": (lambda: "\n".join(map(json.dumps, KEYS)), "121,000,000 values"),
    "far.xlsx": (lambda: cells_at(b"XFD1048576"), "17,179,869,184 values"),
    "stray.xlsx": (lambda: cells_at(b"A1", b"CP1048576"), "reaches to CP1048576"),
    "low.xlsx": (lambda: cells_at(b"A1", b"E1048576"), "reaches to E1048576"),
    "repeated.xlsx": (repeated_text, "bytes of repeated text"),
    "bzip2.eval": (lambda: zipped({"header.json": b"{}"}, zipfile.ZIP_BZIP2), "another method"),
    "dear.csv": (lambda: b"item,a,a_cost\n1,B,1e39", "above 1e+30"),
}


@pytest.mark.parametrize("name", PAST)
def test_input_past_a_limit_is_refused(write, refusal, name):
    content, cause = PAST[name]
    message = refusal(write(content(), name))
    assert name in message and cause in message


def test_a_header_may_be_longer_than_the_part_that_is_searched_first(write):
    names = [f"{n:0900}" for n in range(200)]
    assert load(write(f"item,{','.join(names)}\n1{',B' * 200}")).agents == tuple(names)


def test_line_ends_within_cells_are_no_rows(write, refusal, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limits.ROWS, 2)
    rows = 'item,agent,answer\n1,a,"B\n\n""\n"\n2,a,B\n'
    assert len(load(write(rows)).items) == 2
    assert "3 rows" in refusal(write(rows + "3,a,B"))


def peak_of(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_gzip_file_is_measured_before_it_is_kept(write, refusal, monkeypatch, assert_same):
    monkeypatch.setitem(limits.LIMITS, limits.FILE_BYTES, 20 * 2**20)
    message, peak = peak_of(refusal, write(gzip.compress(bytes(2**20)) * 30, "a.csv.gz"))
    assert "unpacked" in message and peak < 2**22
    monkeypatch.setitem(limits.LIMITS, limits.FILE_BYTES, len(LONG))
    assert_same(load(write(gzip.compress(LONG), "a.csv.gz")), load(write(LONG)))


@pytest.mark.parametrize("name", ["log.eval", "book.xlsx"])
def test_a_member_is_not_read_past_its_declared_size(write, refusal, name):
    data = bytearray(zipped({"header.json": bytes(2**24)}))
    struct.pack_into("<I", data, data.rfind(b"PK\1\2") + 24, 1000)
    message, peak = peak_of(refusal, write(bytes(data), name))
    assert "header.json" in message and peak < 2**22


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_text_counts_as_often_as_it_occurs(tmp_path, refusal, nested):
    cells = pa.DictionaryArray.from_arrays(np.zeros(10_000, "i4"), ["x" * 500_000])
    cells = pa.ListArray.from_arrays([0, 10_000], cells) if nested else cells
    options = {"store_schema": False, "write_statistics": False}
    pyarrow.parquet.write_table(pa.table({"item": cells}), tmp_path / "a.parquet", **options)
    assert "5,000,000,000 bytes in one file" in refusal(tmp_path / "a.parquet")


def test_dictionaries_of_texts_read_as_the_texts_do(tmp_path, write, assert_same):
    texts = pd.concat([ROWS.astype(object), pd.DataFrame([ROWS.columns], columns=ROWS.columns)])
    texts = texts.map(str, na_action="ignore").reset_index(drop=True).reindex(range(7))
    texts.to_parquet(tmp_path / "groups.parquet", row_group_size=2)
    delta = {"use_dictionary": False, "column_encoding": {"item": "DELTA_BYTE_ARRAY"}}
    texts.to_parquet(tmp_path / "delta.parquet", **delta)
    categories = texts.astype("category")
    categories["agent"] = categories.agent.cat.add_categories("unused")
    for source in (tmp_path / "groups.parquet", tmp_path / "delta.parquet", categories):
        assert_same(load(source), load(write(LONG)))


def test_a_dictionary_may_be_empty_or_missing_from_one_file(tmp_path, assert_same):
    frames = [
        pd.DataFrame({"item": ["1", "2"], "agent": "a", "answer": ["B", " "], "group": None}),
        pd.DataFrame({"item": ["2", "3"], "agent": "b", "score": "1"}),
    ]
    for name, frame in zip("ab", frames, strict=True):
        frame.astype("string").to_parquet(tmp_path / f"{name}.parquet")
    for blank in ("empty", "unasked"):
        assert_same(load(tmp_path, blank=blank), load(frames, blank=blank))


def test_a_field_of_one_record_in_thousands_is_read(write):
    rows = [{"item": n, "agent": "a", "answer": "2020-01-01"} for n in range(5000)]
    rows[1]["label"] = "2020-01-01"
    assert load(write("\n".join(map(json.dumps, rows)), "a.jsonl")).score.sum() == 1


def test_records_may_end_in_carriage_returns(write):
    lines = (RECORD + RECORD.replace(b"1", b"2")).replace(b"\n", b"\r")
    assert len(load(write(lines, "a.jsonl")).items) == 2


def test_links_in_a_circle_are_followed_once(tmp_path, write):
    write(TABLES["inspect json"]["log.json"], "logs/a/log.json")
    (tmp_path / "logs/b").mkdir()
    for link, target in {"a/x": "b", "a/y": "b", "b/x": "a", "b/y": "a", "b/up": ".."}.items():
        (tmp_path / "logs" / link).symlink_to(tmp_path / "logs" / target)
    assert load(tmp_path / "logs").agents == ("org/a",)
