import gzip
import json

import numpy as np
import pandas as pd
import pytest

from jaxdeleg import limits
from jaxdeleg.tables import load

CLEAN = """item,agent,answer,label,cost
1,gpt,4,4,0.5
1,llama,NA,4,1200
2,gpt,None,None,0.25
2,llama,,None,1200
"""
ROWS = pd.DataFrame(
    {
        "item": [1, 1, 2, 2],
        "agent": ["gpt", "llama"] * 2,
        "answer": [4.0, "NA", "None", None],
        "label": [4, 4, "None", "None"],
        "cost": [0.5, 1200, 0.25, 1200],
    }
)
WIDE = "id,question,gold,gpt,llama\n1,Why?,A,A,B\n2,Who?,B,B,\n"


@pytest.fixture
def clean(write):
    return load(write(CLEAN, "clean.csv"))


def test_na_and_none_are_answers(clean):
    assert clean.vocabulary == ("4", "NA", "None")
    assert clean.score.ravel().tolist() == [1, 0, 1, 0]


SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "currency": CLEAN.replace("1200", '"$1,200"'),
    "capitals": CLEAN.replace("item,agent,answer,label,cost", "Item ID,MODEL,Pred,Target,Cost ($)"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Results, May\nModel,all\n\n" + CLEAN,
    "padded title": "Answer;;;;\n" + CLEAN.replace(",", ";"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "joined files": CLEAN.replace("2,gpt", CLEAN.splitlines()[0] + "\n2,gpt"),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(write, clean, assert_same, content):
    assert_same(load(write(content)), clean)


def test_a_comma_that_could_be_either_mark_is_refused(write, refusal):
    assert "row 2: cost '1,200' may have" in refusal(write("item;agent;answer;cost\n1;a;x;1,200\n"))


def test_every_format_gives_the_same_table(write, tmp_path, clean, assert_same):
    texts = ROWS.astype({"answer": "string", "label": "string"})
    records = json.loads(ROWS.to_json(orient="records"))
    texts.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Answers of May"]}).to_excel(
            book, sheet_name="About", index=False
        )
        ROWS.to_excel(book, sheet_name="May", startrow=3, startcol=1, index=False)
        book.sheets["May"]["A1"] = "Results"
    ROWS.set_index(["item", "agent"]).to_excel(tmp_path / "merged.xlsx")
    sources = [
        tmp_path / "merged.xlsx",
        ROWS,
        ROWS.set_index(["item", "agent"]),
        texts.astype("category"),
        [ROWS[2:], ROWS[:2]],
        tmp_path / "a.parquet",
        tmp_path / "a.xlsx",
        write(gzip.compress(CLEAN.encode()), "a.CSV.GZ"),
        write(json.dumps(records), "a.json"),
        write("\ufeff" + "\r\n\r\n".join(map(json.dumps, records)), "mixed.jsonl"),
        write(texts.to_json(orient="records", lines=True), "uniform.jsonl"),
    ]
    for source in sources:
        assert_same(load(source), clean)


def test_ids_and_answers_keep_their_text(write):
    assert list(load(write("item,agent,answer\n007,a,x\n7,a,x\n")).items) == ["007", "7"]
    dated = write('{"item": 1, "agent": "a", "answer": "2020-01-01"}', "a.jsonl")
    assert load(dated).vocabulary == ("2020-01-01",)
    quoted = write('item,agent,answer\n1,a,"x, ""y""\nz"\n')
    assert load(quoted).vocabulary == ('x, "y"\nz',)


def test_places_are_the_rows_and_lines_that_an_editor_shows(write, tmp_path, refusal):
    lines = '{"item": 1, "agent": "a", "answer": "x"}\n\n{"item": 2, "answer": "x"}\n'
    assert "line 3: the agent is blank" in refusal(write(lines, "a.jsonl"))
    assert "line 4: not valid JSON" in refusal(write(lines + '{"item": ', "a.jsonl"))
    ROWS.assign(cost=[1, 1, -1, 1]).to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    assert "sheet Sheet1, row 6: cost" in refusal(tmp_path / "a.xlsx")


def test_a_workbook_may_hold_the_folder_layout(tmp_path, clean, assert_same):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        ROWS[["item", "label"]][::2].to_excel(book, sheet_name="Items", index=False)
        ROWS.drop(columns="label").to_excel(book, sheet_name="Answers", index=False)
    assert_same(load(tmp_path / "a.xlsx"), clean)


def test_packed_files_are_limited_by_their_unpacked_size(write, tmp_path, refusal, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limits.FILE_BYTES, 100_000)
    monkeypatch.setitem(limits.LIMITS, limits.ARCHIVE_BYTES, 1000)
    assert "unpacked" in refusal(write(gzip.compress(CLEAN.encode() + b"\n" * 10**5), "a.csv.gz"))
    ROWS.to_excel(tmp_path / "a.xlsx")
    assert "in one archive" in refusal(tmp_path / "a.xlsx")


def test_a_blank_in_a_wide_table_is_an_empty_answer_unless_the_user_says_so(write, accuracies):
    assert accuracies(load(write(WIDE))) == {"gpt": 1, "llama": 0}
    assert load(write(WIDE)).available.all()
    assert load(write(WIDE), blank="unasked").available.ravel().tolist() == [True] * 3 + [False]
    assert list(load(write(WIDE)).text) == ["Why?", "Who?"]


def test_a_wide_table_may_hold_scores_and_measures(write):
    path = write("id,a,b,a_cost,b|total_cost,notes\n1,1,0.5,2,3,ok\n")
    table = load(path, cells="scores")
    assert (table.agents, table.has_answers) == (("a", "b"), False)
    assert (table.score.ravel().tolist(), table.cost.ravel().tolist()) == ([1, 0.5], [2, 3])


def test_the_label_of_a_crowd_worker_is_an_answer(write, accuracies):
    assert not load(write("task,worker,label\n1,w,cat\n")).scored.any()
    assert accuracies(load(write("task,worker,label,gt\n1,w,cat,cat\n2,w,cat,dog\n"))) == {"w": 0.5}


@pytest.mark.parametrize("name", ["prediction", "response"])
def test_an_answer_column_that_may_be_the_label_needs_a_choice(write, refusal, accuracies, name):
    path = write(f"id,model,{name},answer\n1,a,x,x\n2,a,x,y\n")
    assert "--columns answer=NAME" in refusal(path)
    assert accuracies(load(path, columns={"label": "Answer"})) == {"a": 0.5}


def test_columns_can_be_named_joined_and_left_out(write, refusal):
    path = write("subject,no,who,said,score\nart,1,a,x,40\nlaw,1,a,y,70\n")
    columns = {"item": "subject+no", "agent": "who", "answer": "said", "score": ""}
    table = load(path, columns=columns)
    np.testing.assert_equal([table.items, table.group], [["art/1", "law/1"], ["art", "law"]])
    assert "no single column 'gold'" in refusal(path, columns=columns | {"label": "gold"})
    assert "'lable' is not one of" in refusal(path, columns={"lable": "said"})


def test_quoted_cells_may_follow_a_space(write, assert_same):
    spaced = write('item, agent, answer\n1, "a", "x, ""y"""\n2,"a","say, "" and, "\n', "a.csv")
    assert_same(load(spaced), load(write('item,agent,answer\n1,a,"x, ""y"""\n2,a,"say, "" and, "')))


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("closing", ['a 12" pizza', 'it is 12"'])
def test_a_stray_quotation_mark_swallows_no_rows(write, refusal, separator, position, closing):
    texts = ["text", "Plain", '"Good film', "Plain too", closing, "Last"]
    rows = [["id", "model", "answer"], *([str(n), "m", "yes"] for n in range(5))]
    for row, text in zip(rows, texts, strict=True):
        row.insert(position, text)
    assert "row 3: a quotation mark" in refusal(write("\n".join(map(separator.join, rows))))


def test_texts_with_lines_and_separators_in_them_are_read_whole(write):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*'1 ,,\n"', "so"], 20)) + "?" for _ in range(500)]
    rows = pd.DataFrame({"id": range(1000, 1500), "model": "m", "text": texts, "answer": "x"})
    assert list(load(write(rows.to_csv(index=False))).text) == [text.strip() for text in texts]


def test_a_row_may_end_early_only_before_idle_columns(write, refusal):
    rows = "item,agent,answer,checked\n1,a,x\n\n2,a,y,yes\n3,a,z\n"
    table = load(write(rows))
    assert [table.vocabulary[code] for code in table.answer.ravel()] == ["x", "y", "z"]
    assert "row 6: the agent is blank" in refusal(write(rows + "4,,x"))
    message = refusal(write(rows.replace("checked", "label")))
    assert "row 2: 3 cells where the header has 4; there is none for 'label'" in message
    assert "row 4: 2 cells" in refusal(write("item,a,b\n1,x,x\n2,x,y\n3,y\n"))


@pytest.mark.parametrize("rows", ['1,7,"Hi\n2,8,so\n3,9,5" tall', '1\t7\t"Hi\n2\t8\tso\n3\t9\t5"'])
def test_a_stray_quotation_mark_shows_among_rows_that_share_no_value(write, refusal, rows):
    header = "id,gpt,text\n".replace(",", rows[1])
    assert "row 2: a quotation mark" in refusal(write(header + rows + "\n"))
