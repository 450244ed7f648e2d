"""A column is believed only when the data agree with its role."""

import numpy as np
import pandas as pd
import pytest

from jaxdeleg.tables import load


def two_agents(classes=("cat", "dog"), items=30):
    """`good` is always right and `bad` always wrong."""
    label = np.resize(classes, items)
    good = pd.DataFrame({"id": range(items), "model": "good", "answer": label, "label": label})
    return pd.concat([good, good.assign(model="bad", answer=np.roll(label, 1))], ignore_index=True)


ROWS = two_agents()
SURE = np.where(ROWS.model == "good", 0.6, 0.95)
RIGHT = {"good": 1, "bad": 0}


@pytest.mark.parametrize("rounded", [False, True])
def test_confidences_are_not_taken_for_scores(refusal, accuracies, rounded):
    rows = ROWS.assign(score=SURE.round() if rounded else SURE)
    assert "--columns confidence=NAME" in refusal(rows)
    assert accuracies(load(rows, columns={"confidence": "score"})) == RIGHT
    assert accuracies(load(rows, columns={"score": "score"}))["bad"] > 0.9


def test_confidences_that_all_round_to_one_show_on_the_few_wrong_answers(refusal):
    rows = ROWS[:35].assign(answer=ROWS.answer.str.upper(), score=0.99999)
    assert "--columns confidence=NAME" in refusal(rows)


def test_words_are_no_answers_to_sums():
    rows = pd.DataFrame(
        {"id": range(40), "label": range(40), "a": range(40), "b": 99, "set": "dev"}
    )
    assert load(rows).agents == ("a", "b")


def test_scores_are_checked_against_a_table_of_items_and_across_files(write, refusal):
    for model, rows in ROWS.assign(score=SURE).groupby("model"):
        write(rows[["id", "answer", "score"]].to_csv(index=False), f"runs/{model}.csv")
    folder = write(ROWS[["id", "label"]][:30].to_csv(index=False), "runs/items.csv").parent
    assert "--columns confidence=NAME" in refusal(folder)


def test_confidences_show_without_labels_when_equal_answers_differ_in_them(refusal):
    rows = ROWS.assign(answer=ROWS.label, score=SURE).drop(columns="label")
    assert "equal answers to an item have different scores" in refusal(rows)


def test_a_score_that_a_column_of_verdicts_contradicts_needs_a_choice(refusal, accuracies):
    rows = ROWS[["id", "model"]].assign(score=SURE, is_correct=ROWS.model == "good")
    assert "--columns score=NAME" in refusal(rows)
    assert accuracies(load(rows, columns={"score": "is_correct"})) == RIGHT
    assert accuracies(load(rows.assign(score=rows.is_correct * 1.0))) == RIGHT


def test_partial_credit_and_one_odd_grade_are_believed(accuracies):
    rows = ROWS.assign(answer=ROWS.answer.where(ROWS.model == "good", "a big " + ROWS.label))
    rows["score"] = np.where(rows.model == "good", 1, 0.5)
    rows.loc[0, "score"] = 0.7
    assert accuracies(load(rows)) == pytest.approx({"good": 0.99, "bad": 0.5})


@pytest.mark.parametrize("classes", [("yes", "no"), (True, False), (0, 1), ("A", "B")])
def test_a_column_called_correct_may_hold_the_right_answer(refusal, accuracies, classes):
    rows = two_agents(classes).rename(columns={"label": "correct"})
    assert "--columns" in refusal(rows)
    assert accuracies(load(rows, columns={"label": "correct"})) == RIGHT
    assert accuracies(load(rows.assign(correct=rows.answer == rows.correct))) == RIGHT


def test_labels_in_another_form_than_the_answers_need_a_choice(refusal, accuracies):
    long = ROWS.assign(label_name=ROWS.label, label=(ROWS.label == "dog") * 1)
    wide = long[:30].drop(columns="model").rename(columns={"answer": "good"})
    for rows in (long, wide):
        assert "like 'label_name', not like 'label'" in refusal(rows)
        assert accuracies(load(rows, columns={"label": "label_name"}))["good"] == 1


def test_ids_that_number_the_calls_are_no_items(write, refusal):
    rows = ROWS.assign(question=ROWS.id.map("Animal {}?".format), id=range(60))
    assert "share values of 'question'" in refusal(rows)
    assert "--columns item=NAME" in refusal([rows[:30], rows[30:]])
    assert len(load(rows, columns={"item": "question"}).items) == 30
    assert len(load(rows.assign(question="Which animal?")).items) == 60
    assert len(load(rows.rename(columns={"question": "custom_id"})).items) == 30


@pytest.mark.parametrize("header", ["confidence (%)", "Confidence %", "confidence_pct"])
@pytest.mark.parametrize("cells", ["85 1 90", "85% 1% 90", "0.85 0.01 0.9"])
def test_a_percent_sign_may_be_in_the_header(write, header, cells):
    rows = "".join(f"{item},a,x,{cell}\n" for item, cell in enumerate(cells.split()))
    table = load(write(f"item,agent,answer,{header}\n{rows}"))
    assert table.confidence.ravel() == pytest.approx([0.85, 0.01, 0.9])


def test_a_whole_id_is_the_same_with_a_decimal_point(write):
    write("item,agent,answer\n1,a,x\n1.0,b,x\n2.0,a,x\n1.1,a,x\n1.10,a,x\n", "f/answers.csv")
    table = load(write("item,label\n1.0,x\n2,y\n", "f/items.csv").parent)
    assert list(table.items) == ["1", "1.1", "1.10", "2"]
    assert table.score.sum() == 2 and table.scored.sum() == 2


WIDE = pd.DataFrame({"id": range(12), "label": ["A", "B", "C"] * 4, "small": "A"})
WIDE["large"] = WIDE.label


@pytest.mark.parametrize(
    "name, cells",
    [
        ("label_text", WIDE.label),
        ("goldIndex", [0, 1, 2] * 4),
        ("created_at", "2025-01-02"),
        ("option_a", "A"),
        ("large_reasoning", "Surely it is B."),
        ("large_response", "Surely it is B."),
        ("oracle_model_to_route_to", "small"),
        ("A", "A cat"),
        ("n_hops", ["A", 1, 2] * 4),
        ("region", ["north", "south"] * 6),
        ("weight", np.linspace(0, 2, 12)),
    ],
)
def test_remarks_in_a_wide_table_are_no_agents(accuracies, name, cells):
    table = load(WIDE.assign(**{name: cells}))
    assert accuracies(table) == pytest.approx({"large": 1, "small": 1 / 3})
    assert f"Columns that were not used: {name!r}." in table.notes


@pytest.mark.parametrize(
    "name, cells",
    [
        ("o3_reasoning", "B"),
        ("meta", "b"),
        ("wordy", "It is (C)."),
        ("mute", ""),
        ("label_bot", "A"),
    ],
)
def test_an_unusual_agent_in_a_wide_table_stays_one(name, cells):
    assert name in load(WIDE.assign(**{name: cells})).agents


@pytest.mark.parametrize("cells", ["answers", "scores"])
def test_grades_beside_replies_are_scores(write, accuracies, cells):
    header = "sample_id,eval_name,x,y,x|model_response,y_response,x|total_cost,y_cost,best_model\n"
    table = load(write(header + "s1,q,1.0,False,4,5,2,1,x\ns2,q,0.5,True,7,6,2,1,y"), cells=cells)
    assert accuracies(table) == {"x": 0.75, "y": 0.5}
    assert (table.cost.ravel().tolist(), list(table.group)) == ([2, 1, 2, 1], ["q", "q"])


def test_a_wide_table_of_scores_passes_over_columns_of_text(accuracies):
    rows = pd.DataFrame({"id": [1, 2], "region": ["n", "s"], "a": [1, 0], "b_raw": [1, 1]})
    assert accuracies(load(rows, cells="scores")) == {"a": 0.5, "b_raw": 1}


def test_a_stated_range_settles_what_the_score_is(accuracies):
    rows = ROWS.assign(**{"score (%)": SURE * 100, "correct": ROWS.model == "good"})
    assert accuracies(load(rows, score_range=(0, 100))) == pytest.approx({"good": 0.6, "bad": 0.95})


@pytest.mark.parametrize("header", ["GPT 4 Cost", "gpt4Cost", "gpt-4 total cost (USD)"])
def test_an_agents_figures_may_spell_its_name_another_way(write, header):
    assert load(write(f"id,gpt-4,{header}\n1,A,3")).cost.item() == 3


def test_a_row_of_totals_is_no_item(write):
    assert list(load(write("id,a\n1,1\n2,0\nAverage,0.5"), cells="scores").items) == ["1", "2"]
    assert len(load(write("id,label,a\nkind,adj,adj\nmean,adj,verb")).items) == 2


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("True", "False"), ("1", "0")])
def test_one_agents_correct_column_that_is_spelled_like_its_answers_is_ambiguous(
    write, refusal, accuracies, yes, no
):
    path = write(f"item,agent,answer,correct\n1,a,{yes},{yes}\n2,a,{no},{no}\n3,a,{no},{no}\n")
    assert "--columns label=NAME" in refusal(path)
    assert accuracies(load(path, columns={"label": "correct"})) == {"a": 1}
    assert accuracies(load(path, columns={"score": "correct"})) == {"a": pytest.approx(1 / 3)}


def test_a_correct_column_is_the_score_if_its_spelling_or_another_agent_shows_it(write, accuracies):
    header = "item,agent,answer,correct\n"
    assert accuracies(load(write(header + "1,a,yes,1\n2,a,no,0\n"))) == {"a": 0.5}
    files = [write(header + "1,a,yes,yes\n", "a.csv"), write(header + "1,b,no,no\n", "b.csv")]
    assert accuracies(load(files)) == {"a": 1, "b": 0}
