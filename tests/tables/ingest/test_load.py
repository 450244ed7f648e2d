import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jaxdeleg import limits
from jaxdeleg.tables import NO_ANSWER, load

LONG = """item,agent,answer,label,cost,confidence
q2,small,A,B,1,0.5
q1,small,A,A,1,0.75
q1,big,,A,10,
q2,big,B,B,12,1
q3,big,A,C,11,0.25
"""


def test_a_long_table_is_packed_by_sorted_item_and_agent(write):
    table = load(write(LONG))
    assert (list(table.items), table.agents) == (["q1", "q2", "q3"], ("big", "small"))
    assert table.vocabulary == ("A", "B", "C")
    assert table.answer[..., 0].tolist() == [[NO_ANSWER, 0], [1, 0], [0, NO_ANSWER]]
    assert table.available[..., 0].tolist() == [[True, True], [True, True], [True, False]]
    assert table.score[..., 0].tolist() == [[0, 1], [1, 0], [0, 0]]
    assert table.cost[..., 0].tolist() == [[10, 1], [12, 1], [11, 0]]
    np.testing.assert_equal(table.confidence[..., 0], [[np.nan, 0.75], [1, 0.5], [0.25, np.nan]])
    assert table.label.tolist() == [0, 1, 2]
    assert (table.answer.dtype, table.score.dtype) == (np.int32, np.float32)


def test_the_folder_layout_equals_the_long_table(write, assert_same):
    write("item,agent,answer\n1,a,x\n1,b,y\n2,a,y\n", "folder/answers.csv")
    write("item,label,group,text\n2,y,g,Why?\n1,x,h,What?\n3,x,h,Who?\n", "folder/items.csv")
    folder = write("agent,cost,size\nb,2,9\na,1e-07,3\n", "folder/agents.csv").parent
    long = "item,agent,answer,label,group,text,cost\n"
    long += "1,a,x,x,h,What?,1e-07\n1,b,y,x,h,What?,2\n2,a,y,y,g,Why?,1e-07\n"
    table = load(folder)
    assert_same(table, load(write(long)))
    assert_same(table, load(sorted(folder.iterdir())))
    assert "Left out 1 item that no agent was asked." in table.notes


@pytest.mark.parametrize("order", ["item", "agent", "answer", None])
@pytest.mark.parametrize("answers", [list("ABCD"), ["", "yes", "no", "Köln", "NA"]])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_large_table_in_any_order_equals_a_loop_over_its_rows(write, order, answers, gaps):
    rng = np.random.default_rng(0)
    keys = [[f"q{n}" for n in range(4500)], ["a", "b"], [1, 2, 3]]
    rows = pd.MultiIndex.from_product(keys, names=["item", "agent", "sample"]).to_frame(index=False)
    rows["answer"] = rng.choice(answers, len(rows))
    rows["label"] = rng.choice(answers[1:], 4500).repeat(6)
    rows = rows.sample(frac=0.9 if gaps else 1, random_state=1)
    rows = rows.sort_values(order, kind="stable") if order else rows
    table = load(write(rows.to_csv(index=False)))

    expected = {}
    for item, agent, _, answer, label in sorted(rows.itertuples(index=False)):
        expected.setdefault((item, agent), []).append((answer, answer == label))
    texts = np.array([*table.vocabulary, ""])[table.answer].tolist()
    scores, counts = table.score.tolist(), table.available.sum(2).tolist()
    found = {
        (item, agent): list(zip(texts[i][j], scores[i][j], strict=True))[: counts[i][j]]
        for i, item in enumerate(table.items)
        for j, agent in enumerate(table.agents)
        if counts[i][j]
    }
    assert found == expected
    assert list(table.items) == sorted(set(rows["item"]))
    assert (table.available[..., :-1] >= table.available[..., 1:]).all()


def test_an_id_that_returns_after_other_rows_is_still_one_item(write):
    rows = [
        f"{item},{agent},A" for team in ("abcd", "efgh") for item in range(5000) for agent in team
    ]
    table = load(write("item,agent,answer\n" + "\n".join(rows)))
    assert table.available.shape == (5000, 8, 1)
    assert table.available.all()


def test_unlabelled_items_are_not_class_zero_and_count_in_no_accuracy(accuracies):
    rows = [(item, "a", item % 2, item % 2 if item < 10 else None) for item in range(100)]
    rows += [(item, "b", 0, None) for item in range(10, 100)]
    table = load(pd.DataFrame(rows, columns=["item", "agent", "answer", "label"]))
    assert table.classes == ("0", "1")
    assert table.scored.sum() == 10
    assert (table.label[~table.scored] == NO_ANSWER).all()
    assert accuracies(table) == {"a": 1, "b": None}


def test_scores_without_answers_are_kept_as_they_are(write):
    table = load(write("item,agent,score,cost\n1,a,0.25,1\n1,b,1,2\n2,a,0,1\n"))
    assert not table.has_answers
    assert table.score[..., 0].tolist() == [[0.25, 1], [0, 0]]
    assert table.scored.all()
    assert (table.vocabulary, table.label.tolist()) == ((), [NO_ANSWER] * 2)


def test_a_score_wins_over_the_label_which_fills_in_for_a_blank_one(write):
    table = load(write("item,agent,answer,label,score\n1,a,half,0.5,1\n1,b,0.5,0.5,\n1,c,7,0.5,\n"))
    assert table.score.ravel().tolist() == [1, 1, 0]
    assert any("On 1 row the score" in note for note in table.notes)


def test_equal_texts_are_a_family_unless_they_are_a_template():
    texts = ["Twin", "", "Twin ", "", *["What is in the picture?"] * 6]
    table = load(pd.DataFrame({"item": range(10), "agent": "a", "answer": "x", "text": texts}))
    assert table.family.tolist() == [0, 1, 0, 2, 3, 4, 5, 6, 7, 8]


def test_a_name_in_another_case_is_the_same_agent_unless_both_answered_an_item(write):
    assert load(write("item,agent,answer\n1,gpt,x\n2,GPT,x\n3,gpt,x\n")).agents == ("gpt",)
    assert load(write("item,agent,answer\n1,gpt,x\n1,GPT,x\n")).agents == ("GPT", "gpt")


def test_a_file_for_each_model_is_named_after_it(write, accuracies):
    write("id,prediction,target\n1,x,x\n2,x,y\n", "runs/small.csv")
    folder = write('{"id": 1, "prediction": "x"}\n', "runs/big.jsonl").parent
    assert accuracies(load(folder)) == {"big": 1, "small": 0.5}


@pytest.mark.parametrize(
    "content, expected",
    [
        ("", "the file is empty"),
        ("item,agent,answer\n", "no rows below the header"),
        ("item,answer,label\n1,x,x\n", "no agent column among 'item', 'answer', 'label'"),
        ("item,agent,label\n1,a,x\n", "no answer column"),
        ("agent,answer\na,x\n", "no item column"),
        ("item,agent,answer,answer\n1,a,x,y\n", "two columns are called 'answer'"),
        ("item,agent,answer\n1,a,x\n\n1,a,y\n", "row 4: duplicate of"),
        ("item,agent,answer,sample\n1,a,x,0\n1,a,y,0\n", "row 3: duplicate of"),
        ("item,agent,answer,sample\n1,a,x,0\n1,a,y,\n", "row 3: duplicate of"),
        ("item,agent,answer\n1,a,x\n \n2,,y\n", "row 4: the agent is blank"),
        ("item,agent,answer\n1,a,x\n2,a,1,000\n", "row 3: 4 cells where the header has 3"),
        ('item,agent,answer\n1,a,"x\n2,a,y\n', "row 2: a quotation mark is never closed"),
        (
            "item,agent,answer,label\n1,a,x,x\n1,b,x,y\n",
            "row 3: item '1' has the label 'y', but 'x'",
        ),
        ("item,agent,answer,text\n1,a,x,Why?\n1,b,x,Who?\n", "'Who?', but 'Why?' in"),
        ("item,agent,answer,confidence\n1,a,x,85\n", "row 2: confidence '85.0' is outside 0 to 1"),
        ("item,agent,score\n1,a,7\n", "row 2: score '7.0' is outside 0 to 1"),
        ("item,agent,answer,cost\n1,a,x,free\n", "row 2: cost 'free' is not a number"),
        ("item,agent,answer,latency\n1,a,x,-1\n", "row 2: latency '-1.0' is negative"),
        ("item,agent,answer\n1,a,Köln\n".encode("latin-1"), "line 2: not UTF-8"),
        ("item,agent,answer\n1,a,x\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_place_and_cause(write, refusal, content, expected):
    path = write(content)
    message = refusal(path)
    assert message.startswith(str(path))
    assert expected in message


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet", "a.jsonl", "a.json", "a.eval"])
def test_a_damaged_file_is_refused(write, refusal, name):
    assert name in refusal(write("damaged", name))


def test_a_missing_file_and_an_empty_folder_are_refused(tmp_path, refusal):
    assert "nothing.csv: no such file" in refusal(tmp_path / "nothing.csv")
    assert "no answers.csv" in refusal(tmp_path)


@pytest.mark.parametrize(
    "limit, size",
    [
        (limits.ROWS, 5),
        (limits.AGENTS, 2),
        (limits.CELLS, 6),
        (limits.CELL_BYTES, 5),
        (limits.FILE_BYTES, len(LONG)),
    ],
)
def test_a_table_may_reach_a_limit_but_not_pass_it(write, refusal, monkeypatch, limit, size):
    monkeypatch.setitem(limits.LIMITS, limit, size)
    assert len(load(write(LONG)).items) == 3
    monkeypatch.setitem(limits.LIMITS, limit, size - 1)
    assert f"{size} {limit}; the limit is {size - 1}" in refusal(write(LONG))


def test_reading_tables_does_not_import_jax():
    code = "import sys, jaxdeleg.tables; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
