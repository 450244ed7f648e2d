import json
import math
from itertools import product

import pytest

from jaxdeleg.tables import NO_ANSWER, load

STAMP = "2025-01-02T03-04-05.678"


def generated(doc_id, answer, target, score, filter="strict", question=None):
    return {
        "doc_id": doc_id,
        "doc": {"question": question or f"Question {doc_id}"},
        "target": target,
        "filtered_resps": [answer],
        "filter": filter,
        "metrics": ["exact_match"],
        "exact_match": score,
    }


def chosen(doc_id, options, target, **metrics):
    requests = [{"arg_0": "Answer:", "arg_1": f" {option}"} for option in options]
    return {
        "doc_id": doc_id,
        "doc": {"question": f"Question {doc_id}"},
        "target": target,
        "arguments": {f"gen_args_{number}": request for number, request in enumerate(requests)},
        "filtered_resps": [[str(log), "False"] for log in options.values()],
        "metrics": list(metrics),
        **metrics,
    }


@pytest.fixture
def log(write):
    def log(lines, model="org/a", task="sums", stamp=STAMP, **results):
        write(json.dumps({"model_name": model} | results), f"logs/results_{stamp}.json")
        return write("\n".join(map(json.dumps, lines)), f"logs/samples_{task}_{stamp}.jsonl")

    return log


def test_models_in_one_folder_are_told_apart_by_timestamp_and_ids_by_task(log, accuracies):
    log(
        [generated(0, "$1,200.", "So 1200.\n#### 1,200", 1), generated(7, "[invalid]", "#### 3", 0)]
    )
    log([generated(0, "x", "x", 1, question="Another")], task="words")
    path = log([generated(0, "12", "#### 1,200", 0)], model="b", stamp="2025-01-03T00-00-00")
    table = load(path.parent)
    assert list(table.items) == ["sums/0", "sums/7", "words/0"]
    assert list(table.group) == ["sums", "sums", "words"]
    assert accuracies(table) == pytest.approx({"b": 0, "org/a": 2 / 3})
    assert table.answer[:2, 1, 0].tolist() == [table.label[0], NO_ANSWER]
    assert load(sorted(path.parent.iterdir())).agents == table.agents


def test_the_answer_of_a_multiple_choice_is_the_option_that_the_metric_takes(log, refusal):
    path = log([chosen(0, {"no": -1, "certainly": -2}, "1", acc=0, acc_norm=1)])
    plain, normed = load(path), load(path, metric="acc_norm")
    assert (plain.vocabulary[plain.answer.item()], plain.score.item()) == ("A", 0)
    assert (normed.vocabulary[normed.answer.item()], normed.score.item()) == ("B", 1)
    assert plain.vocabulary[plain.label.item()] == "B"
    assert plain.confidence.item() == pytest.approx(1 / (1 + math.exp(-1)))
    assert "Scored by 'acc', not 'acc_norm'" in plain.notes[0]
    assert "'f1' is not one of 'acc', 'acc_norm'" in refusal(path, metric="f1")


def test_a_target_that_is_the_wording_of_an_option_is_not_read_as_its_position(log):
    table = load(log([chosen(0, {"1": -1, "2": -2, "3": -3}, "1", acc=1)]))
    assert table.vocabulary[table.label.item()] == "A"


def test_filters_that_disagree_need_a_choice(log, refusal):
    strict = [generated(doc, "[invalid]", "4", 0) for doc in range(3)]
    path = log(strict + [generated(doc, "4", "4", 1, "flexible") for doc in range(3)])
    assert "the filters 'strict', 'flexible' disagree; choose one with --filter" in refusal(path)
    assert load(path, filter="flexible").score.ravel().tolist() == [1, 1, 1]
    assert "'lax' is not one of" in refusal(path, filter="lax")
    assert len(load(log(strict + [row | {"filter": "same"} for row in strict])).items) == 3
    assert "line 4: duplicate of" in refusal(log(strict + strict))


def test_one_id_for_different_questions_names_both_files(log, refusal):
    one = log([generated(0, "4", "4", 1, question="2 + 2?")])
    other = log([generated(0, "4", "4", 1, question="1 + 3?")], "b", stamp="2025-01-03T00-00-00")
    message = refusal(one.parent)
    assert all(part in message for part in (str(one), str(other), "'sums/0'", "different question"))


def test_a_second_run_of_a_model_is_an_agent_of_its_own(log, accuracies):
    log([generated(0, "4", "4", 1)])
    path = log([generated(0, "5", "4", 0)], stamp="2025-01-03T00-00-00")
    assert accuracies(load(path.parent)) == {"org/a": 1, "org/a#2": 0}


def test_without_results_the_folder_names_the_model(write):
    line = "\ufeff" + json.dumps(generated(0, "4", "4", 1)) + "\r\n\r\n"
    assert load(write(line, f"org__b/samples_sums_{STAMP}.jsonl")).agents == ("org/b",)


def test_a_record_without_a_field_and_results_without_samples_are_refused(log, write, refusal):
    path = log([generated(0, "4", "4", 1), {"doc_id": 1, "filter": "strict"}])
    assert "line 2: not as lm-evaluation-harness writes it: no field" in refusal(path)
    assert "--log_samples" in refusal(write("{}", f"results_{STAMP}.json"))


def measured(doc_id, answer, target, **metrics):
    return generated(doc_id, answer, target, None) | {"metrics": list(metrics), **metrics}


@pytest.mark.parametrize(
    "metric, results", [("slips", {"higher_is_better": {"sums": {"slips": False}}}), ("cer", {})]
)
def test_an_error_rate_is_no_score_unless_it_is_named(log, refusal, metric, results):
    rates = [("cat", 0), ("cut", 0.25), ("a long way off", 3)]
    lines = [measured(n, reply, "cat", **{metric: rate}) for n, (reply, rate) in enumerate(rates)]
    path = log(lines, **results)
    assert f"lower is better for {metric!r}" in refusal(path)
    assert load(path, metric=metric).score.ravel().tolist() == [1, 0.75, 0]
    other = log([generated(0, "4", "4", 1)], task="other", **results)
    assert list(load(other.parent).items) == ["other/0"]


@pytest.mark.parametrize(
    "metric", [{"byte_perplexity": [-8.0, 4]}, {"bleu": ["a", "b"]}, {"perplexity": -8.0}]
)
def test_a_task_without_right_answers_is_left_out(log, accuracies, metric):
    log([measured(0, "-8.0", "text", **metric)], task="wiki")
    table = load(log([generated(0, "4", "4", 1)]).parent)
    assert accuracies(table) == {"org/a": 1}
    assert "Left out" in table.notes[0] and "wiki" in table.notes[0]


@pytest.mark.parametrize("odd", [math.nan, math.inf, None, -1, 7])
@pytest.mark.parametrize("position", [0, 3])
def test_one_odd_score_leaves_out_only_its_record(log, odd, position):
    lines = [measured(n, "4", "4", exact_match=1, f1=0.5) for n in range(4)]
    log(lines, "b", stamp="2025-01-03T00-00-00")
    lines[position]["exact_match"] = odd
    table = load(log(lines).parent)
    assert table.score[table.available].tolist() == [1] * 7
    assert not table.available[position, 1, 0]


def test_a_metric_that_one_record_alone_has_is_not_the_score(log):
    lines = [measured(0, "4", "4", extra=0, acc=1), *(measured(n, "4", "4", acc=1) for n in (1, 2))]
    assert load(log(lines)).score.ravel().tolist() == [1, 1, 1]


def test_any_alias_in_a_target_is_right(log):
    doc = {"question": "Capital?", "answer": {"aliases": ["Roma", "Rome"]}}
    table = load(log([measured(0, "Rome", "['Roma', 'Rome']") | {"doc": doc}]))
    assert table.score.item() == 1


@pytest.mark.parametrize(
    "models, agents",
    [
        (["pretrained__x__one", "pretrained__x__two"], ("x/one", "x/two")),
        (["pretrained__big_7b", "model__small"], ("big_7b", "small")),
        (
            ["pretrained__x,dtype__half", "pretrained__x,use_fast__True"],
            ("x,dtype=half", "x,use_fast=True"),
        ),
    ],
)
def test_old_file_names_hold_the_model_and_the_task(write, models, agents):
    for model, task in product(models, ("word_sums", "quiz")):
        lines = [generated(0, "4", "4", 1, question=task)]
        path = write(json.dumps(lines, indent=2), f"{model}_{task}.jsonl")
    table = load(path.parent)
    assert (table.agents, list(table.items)) == (agents, ["quiz/0", "word_sums/0"])


def test_an_old_results_file_says_where_the_task_begins(write):
    write('{"configs": {"sums": {}}}', "results.json")
    table = load(write(json.dumps([generated(0, "4", "4", 1)]), "pretrained__my_model_sums.jsonl"))
    assert (table.agents, list(table.items)) == (("my_model",), ["sums/0"])


def test_runs_of_a_model_are_joined_by_its_arguments(log, accuracies):
    for day, (task, bits) in enumerate([("x", 4), ("x", 16), ("y", 16), ("y", 4)], 1):
        line = generated(0, str(bits), "16", int(bits == 16))
        config = {"model_args": f"pretrained=org/a,bits={bits}"}
        path = log([line], task=task, stamp=f"2025-01-0{day}T00-00-00", config=config)
    assert accuracies(load(path.parent)) == {"org/a": 0, "org/a#2": 1}


def test_a_rolling_likelihood_is_no_answer_whatever_its_metric_is_called(log, refusal):
    configs = {"sums": {"output_type": "loglikelihood_rolling"}}
    assert "only perplexities" in refusal(
        log([measured(0, "-8", "x", own=[-8, 4])], configs=configs)
    )
