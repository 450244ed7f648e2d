import json

import pytest

from jaxdeleg.tables import NO_ANSWER, load
from jaxdeleg.tables.ingest.readers import helm_answers

OPTIONS = {"A": "red", "B": "blue"}


def instance(id, split="test", **more):
    references = [
        {"output": {"text": "red"}, "tags": []},
        {"output": {"text": "blue"}, "tags": ["correct"]},
    ]
    return {
        "id": id,
        "input": {"text": f"Sky {id}?"},
        "references": references,
        "split": split,
    } | more


@pytest.fixture
def run(write):
    def run(model, method="multiple_choice_joint", adapter=(), **files):
        files["run_spec"] = {
            "name": f"colours:subject=sky,method={method},model={model}",
            "scenario_spec": {"args": {"subject": "sky"}},
            "adapter_spec": {"model": f"org/{model}", "method": method, **dict(adapter)},
        }
        for name, content in files.items():
            path = write(json.dumps(content), f"runs/{model}/{name}.json")
        return path.parent

    return run


def shown(id, reply, **more):
    stats = {"num_prompt_tokens": 50, "num_output_tokens": 1, "prompt_truncated": 0}
    prediction = {"instance_id": id, "predicted_text": reply, "stats": stats}
    return prediction | ({"mapped_output": OPTIONS[reply]} if reply in OPTIONS else {}) | more


def state(question, reply, **more):
    result = {"completions": [{"text": reply}], "request_time": 0.5}
    return {"instance": question, "train_trial_index": 0, "result": result} | more


def stats(id, **values):
    entries = [{"name": {"name": name}, "mean": value} for name, value in values.items()]
    return {"instance_id": id, "train_trial_index": 0, "stats": entries}


def test_both_kinds_of_run_join_on_the_scenario(run, accuracies):
    typos = {"perturbation": {"name": "typos"}}
    questions = [instance("1"), instance("2", "valid"), instance("1", **typos)]
    predictions = [shown("1", "B"), shown("2", "The"), shown("1", "A", **typos)]
    run("a", instances=questions, display_predictions=predictions)
    states = [state(asked, " B", output_mapping=OPTIONS) for asked in questions]
    scores = [stats(id, num_references=2, max_prob=0.5, exact_match=1) for id in "12"]
    folder = run("b", scenario_state={"request_states": states}, per_instance_stats=scores)
    table = load(folder.parent)
    assert accuracies(table) == {"org/a": 0.5, "org/b": 1}
    assert table.answer[..., 0].tolist() == [[0, 0], [NO_ANSWER, 0]]
    assert list(table.group) == ["colours:subject=sky", "colours:subject=sky/valid"]
    assert load(folder / "scenario_state.json").agents == ("org/b",)


def test_generated_text_is_the_answer_and_tokens_are_priced(run, write):
    folder = run(
        "a", "generation", instances=[instance("1")], display_predictions=[shown("1", " Blue")]
    )
    table = load(folder, agents=write("agent,input_price,output_price\norg/a,2,100\n"))
    assert (table.vocabulary, table.score.item()) == (("blue",), 1)
    assert table.cost.item() == pytest.approx(200e-6)


def test_options_scored_one_by_one_give_one_answer(run, refusal):
    states = [state(instance("1"), "", reference_index=index) for index in (0, 1)]
    files = {"scenario_state": {"request_states": states}}
    assert "need their scores" in refusal(run("a", "multiple_choice_separate_original", **files))
    files["per_instance_stats"] = [stats("1", predicted_index=0, exact_match=0)]
    table = load(run("a", "multiple_choice_separate_original", **files))
    assert (table.vocabulary, table.answer.item(), table.label.item()) == (("A", "B"), 0, 1)


def test_predictions_without_their_instances_are_refused(run, refusal):
    assert "instances.json" in refusal(run("a", display_predictions=[shown("1", "A")]))
    assert "instance '1' is not in" in refusal(run("a", instances=[instance("2")]))


def answers_of(table):
    return [None if code == NO_ANSWER else table.vocabulary[code] for code in table.answer.ravel()]


def replying(replies, display=False):
    questions = [instance(str(number)) for number in range(len(replies))]
    pairs = list(zip(questions, replies, strict=True))
    if display:
        predictions = [shown(question["id"], reply) for question, reply in pairs]
        return {"instances": questions, "display_predictions": predictions}
    states = [state(question, reply, output_mapping=OPTIONS) for question, reply in pairs]
    return {"scenario_state": {"request_states": states}}


@pytest.mark.parametrize("display", [False, True])
def test_a_chain_of_thought_votes_by_the_letter_that_it_states(run, display):
    replies = [
        "A is red, so the answer is (B).",
        "The correct answer is **A**",
        "Answer: B",
        "I cannot say.",
    ]
    folder = run("a", "multiple_choice_joint_chain_of_thought", **replying(replies, display))
    assert answers_of(load(folder)) == ["B", "A", "B", None]


@pytest.mark.parametrize("display", [False, True])
def test_the_runs_pattern_finds_the_option(run, display):
    files = replying(["Not A. Pick: B", "Pick: A!", "Pick: Z", "Both"], display)
    folder = run("a", adapter={"output_mapping_pattern": "(?<=Pick: )[A-Z]"}, **files)
    assert answers_of(load(folder)) == ["B", "A", None, None]


@pytest.mark.parametrize("pattern, cause", [("(a+)+$", "takes over"), ("(A", "cannot be used")])
def test_a_pattern_that_is_endless_or_broken_is_refused(run, refusal, monkeypatch, pattern, cause):
    if cause == "takes over":
        monkeypatch.setattr(helm_answers, "PATTERN_SECONDS", 0.2)
    folder = run("a", adapter={"output_mapping_pattern": pattern}, **replying(["a" * 80 + "!"]))
    assert f"output_mapping_pattern {pattern!r} {cause}" in refusal(folder)


def generating(run, reply, label, **scores):
    question = instance("1", references=[{"output": {"text": label}, "tags": ["correct"]}])
    files = {"scenario_state": {"request_states": [state(question, reply)]}}
    return run("a", "generation", per_instance_stats=[stats("1", **scores)], **files)


@pytest.mark.parametrize(
    "scores",
    [
        {"exact_match": 0, "quasi_exact_match": 0.75},
        {"exact_match": 0, "quasi_exact_match": 0, "rouge_l": 0.5, "f1_score": 0.75},
        {"exact_match": 0, "math_equiv": 0.75},
        {"wer_score": 0.25, "wip_score": 0.75},
    ],
)
def test_the_main_metric_is_the_score_wherever_it_is_listed(run, scores):
    assert load(generating(run, "x", "y", **scores)).score.item() == 0.75


def test_the_final_number_is_the_answer_where_the_metric_takes_it(run):
    scores = {"exact_match_indicator": 0, "final_number_exact_match": 1}
    table = load(generating(run, "3 boxes cost $1,200.", "3 * 400 is 1200.", **scores))
    assert (table.vocabulary, table.score.item()) == (("1200",), 1)


def test_error_rates_and_perplexities_are_refused(run, refusal):
    assert "lower is better for 'cer_score'" in refusal(generating(run, "x", "y", cer_score=1))
    assert "only perplexities" in refusal(run("b", "language_modeling", **replying(["x"])))
