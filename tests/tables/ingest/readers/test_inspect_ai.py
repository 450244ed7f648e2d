import json
from itertools import product

import pandas as pd
import pytest

from jaxdeleg import limits
from jaxdeleg.tables import load
from jaxdeleg.tables.ingest.readers.inspect_ai import zipfile


def sample(id, value, answer="Yes", epoch=1, **more):
    usage = {"input_tokens": 100, "input_tokens_cache_read": 900, "output_tokens": 10}
    return {
        "id": id,
        "epoch": epoch,
        "input": f"Question {id}",
        "target": " Yes",
        "output": {"choices": [{"message": {"content": [{"type": "text", "text": answer}]}}]},
        "scores": {} if value is None else {"match": {"value": value, "answer": answer}},
        "model_usage": {"org/a": usage, "grader": {"input_tokens": 7, "output_tokens": 7}},
        "working_time": 1.5,
    } | more


def header(status="success", **more):
    return {"version": 2, "status": status, "eval": {"task": "quiz", "model": "org/a"} | more}


@pytest.fixture
def log(write):
    def log(samples, name="logs/log.json", **more):
        return write(json.dumps(header(**more) | {"samples": samples}), name)

    return log


@pytest.fixture
def archive(tmp_path):
    def archive(samples, compression=zipfile.ZIP_DEFLATED, first="header.json", **more):
        with zipfile.ZipFile(tmp_path / "log.eval", "w", compression) as file:
            file.writestr(first, json.dumps(header(**more)))
            file.writestr("summaries.json", "[]")
            for entry in samples:
                file.writestr(
                    f"samples/{entry['id']}_epoch_{entry['epoch']}.json", json.dumps(entry)
                )
        return tmp_path / "log.eval"

    return archive


SAMPLES = [sample(2, "P", "Maybe"), sample(1, "I", "No", epoch=2), sample(1, "C", "Yes.")]


def test_epochs_are_samples_and_tokens_are_the_models_own(log, write):
    table = load(log(SAMPLES), agents=write("agent,input_price,output_price\norg/a,1,100\n"))
    assert (list(table.items), table.vocabulary) == (["quiz/1", "quiz/2"], ("Maybe", "No", "Yes"))
    assert table.score[:, 0].tolist() == [[1, 0], [0.5, 0]]
    assert table.cost.ravel() == pytest.approx([0.002, 0.002, 0.002, 0])
    assert table.latency[0, 0, 0] == 1.5


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_archive_equals_the_json_log(log, archive, assert_same, compression):
    assert_same(load(archive(SAMPLES, compression)), load(log(SAMPLES)))


def test_an_unfinished_archive_gives_what_it_has_and_says_so(archive):
    samples = [sample(1, "C"), sample(2, None, error={"message": "timeout"})]
    table = load(archive(samples, first="_journal/start.json", status="started"))
    assert list(table.items) == ["quiz/1"]
    assert "1 sample that failed" in table.notes[0]
    assert "did not finish" in table.notes[1]


def test_an_archive_past_the_limit_is_refused(archive, refusal, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limits.ARCHIVE_BYTES, 500)
    assert "in one archive" in refusal(archive(SAMPLES))


def test_a_log_without_scores_is_scored_by_its_targets(log):
    either = sample(3, None, "Sure", target=["Yes", "sure"])
    table = load(log([sample(1, None), sample(2, None, "No"), either]))
    assert table.score.ravel().tolist() == [1, 0, 1]
    assert "has no scores" in table.notes[0]


def test_the_first_scorer_within_range_is_used_unless_another_is_named(log, refusal):
    scores = {"stars": {"value": 4}, "judge": {"value": {"right": "yes", "kind": 0.25}}}
    path = log([sample(1, None, scores=scores)])
    assert load(path).score.item() == 1
    assert load(path, metric="judge/kind").score.item() == 0.25
    assert "none of 'match' is in every log and within 0 to 1" in refusal(log([sample(1, 4)]))


def test_a_retry_replaces_the_run_that_failed(log, accuracies):
    log([sample(1, "I")], "logs/b.json", status="error", task_id="t", created="2025-01-01")
    path = log([sample(1, "C")], "logs/a.json", task_id="t", created="2025-01-02")
    assert accuracies(load(path.parent)) == {"org/a": 1}


def test_a_question_is_compared_by_its_text_and_choices_wherever_they_are_kept(log, refusal):
    log([sample(1, "C", choices=["x", "y"])])
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "attachment://7"},
    ]
    same = sample(1, "C", input=messages, attachments={"7": "Question 1"}, choices=["x", "y"])
    folder = log([same], "logs/b.json", model="b").parent
    assert load(folder).available.shape == (1, 2, 1)
    log([same | {"choices": ["y", "x"]}], "logs/b.json", model="b")
    assert "different question" in refusal(folder)


def test_a_log_without_samples_is_refused(log, refusal):
    assert "holds no records" in refusal(log(None))


def tokens(path, side):
    """Returns the tokens of each answer on one side, by pricing only that side."""
    prices = {"agent": ["org/a"], "input_price": 0, "output_price": 0} | {f"{side}_price": 1e6}
    return load(path, agents=pd.DataFrame(prices)).cost.ravel().round(3).tolist()


def used(given, output, **more):
    return {"input_tokens": given, "output_tokens": output, "total_tokens": given + output} | more


@pytest.mark.parametrize(
    "more, inputs, outputs",
    [
        ({"input_tokens_cache_read": 60}, 80, 20),
        ({"input_tokens_cache_read": 60, "total_tokens": 160}, 140, 20),
        (
            {"input_tokens_cache_read": 60, "input_tokens_cache_write": 5, "total_tokens": 165},
            145,
            20,
        ),
        ({"input_tokens_cache_read": 500}, 580, 20),  # Too many to be inside the 80.
        ({"reasoning_tokens": 15}, 80, 20),
        ({"reasoning_tokens": 15, "total_tokens": 115}, 80, 35),
        ({"reasoning_tokens": 300, "input_tokens_cache_read": 60, "total_tokens": 400}, 80, 320),
        ({"reasoning_tokens": 300, "input_tokens_cache_read": 60, "total_tokens": 460}, 140, 320),
        ({"total_tokens": 130}, 80, 50),
    ],
)
def test_each_token_is_charged_once(log, more, inputs, outputs):
    path = log([sample(1, "C", model_usage={"org/a": used(80, 20, **more)})])
    assert (tokens(path, "input"), tokens(path, "output")) == ([inputs], [outputs])


def call(given, **more):
    return {"event": "model", "model": "org/a", "output": {"usage": used(given, 1)}} | more


@pytest.mark.parametrize(
    "grading",
    [
        [
            {"event": "span_begin", "type": "scorer", "id": "s"},
            call(900),
            {"event": "span_end", "id": "s"},
        ],
        [
            {"event": "step", "type": "scorer", "action": "begin"},
            call(900),
            {"event": "step", "type": "scorer", "action": "end"},
        ],
        [call(900, role="grader")],
    ],
)
def test_a_model_is_not_charged_for_grading_itself(log, grading):
    events = [call(30), *grading, call(40)]
    path = log([sample(1, "C", events=events, model_usage={"org/a": used(970, 3)})])
    assert tokens(path, "input") == [70]


def test_without_events_a_model_that_graded_itself_is_charged_its_last_call(log):
    scores = {"judge": {"value": "C", "metadata": {"grading": []}}}
    more = {"output": {"usage": used(30, 1)}, "model_usage": {"org/a": used(930, 2)}}
    assert tokens(log([sample(1, None, scores=scores, **more)]), "input") == [30]


def test_the_manifests_of_an_eval_set_are_no_logs(log, write):
    log([sample(1, "C")])
    log([sample(1, "C")], "logs/b.json", model="b")
    write(json.dumps({"log.json": header(), "b.json": header(model="b")}), "logs/logs.json")
    folder = write('{"eval_set_id": "x", "tasks": []}', "logs/eval-set.json").parent
    assert load(folder).agents == load(sorted(folder.iterdir())).agents == ("b", "org/a")


def test_runs_are_one_agent_if_their_settings_agree_whenever_they_began(log, accuracies):
    runs = [
        ("x", "hot", 9),
        ("x", "cold", 9),
        ("y", "cold", 50),
        ("y", "hot", 50),
        ("z", "cold", 7),
    ]
    for day, (task, kind, limit) in enumerate(runs):
        config = {"temperature": int(kind == "hot"), "max_tokens": limit, "max_connections": day}
        more = {"created": str(day), "model_generate_config": config}
        answer = sample(1, "I", "No") if kind == "hot" else sample(1, "C")
        path = log(
            [answer], f"logs/{day}.json", task=task, model_args={"api_key": f"sk{day}"}, **more
        )
    table = load(path.parent)
    assert accuracies(table) == {"org/a": 0, "org/a#2": 1}
    assert table.available[..., 0].sum(0).tolist() == [2, 3]
    assert "first run in 'temperature', so it is 'org/a#2'" in table.notes[0]


def test_task_arguments_make_groups_only_if_they_change_the_questions(log):
    for model, topic in product("ab", ("law", "art")):
        question = sample(1, "C", input=f"On {topic}?")
        arguments = {"topic": topic, "shots": 5}
        path = log([question], f"logs/{model}{topic}.json", model=model, task_args=arguments)
    table = load(path.parent)
    assert (list(table.group), table.agents) == (["quiz:topic=art", "quiz:topic=law"], ("a", "b"))
    for model in "ab":
        path = log([sample(1, "C")], f"same/{model}.json", model=model, task_args={"judge": model})
    assert list(load(path.parent).items) == ["quiz/1"]


@pytest.mark.parametrize("reducer", ["max", "pass_at_2", "mean"])
def test_a_reducer_other_than_the_mean_gets_a_note(log, reducer):
    notes = load(log(SAMPLES, config={"epochs_reducer": [reducer]})).notes
    assert any(f"reducer {reducer!r}" in note for note in notes) == (reducer != "mean")


def test_a_scorer_that_is_lowest_on_right_answers_is_passed_over(log):
    def graded(id, answer):
        scores = {"flagged": {"value": answer == "No"}, "match": {"value": answer == "Yes"}}
        return sample(id, None, answer, scores=scores)

    table = load(log([graded(id, answer) for id, answer in enumerate(["Yes"] * 3 + ["No"])]))
    assert table.score.ravel().tolist() == [1, 1, 1, 0]


def test_the_steps_of_a_plan_are_settings(write, accuracies):
    for day, (task, thinks) in enumerate([("x", False), ("y", True), ("x", True), ("y", False)]):
        steps = [{"solver": "chain_of_thought"}] * thinks + [{"solver": f"ask_{task}"}]
        answer = sample(1, "C") if thinks else sample(1, "I", "No")
        content = {"plan": {"steps": steps}, "samples": [answer]}
        path = write(json.dumps(header(task=task, created=str(day)) | content), f"{day}.json")
    assert accuracies(load(path.parent)) == {"org/a": 0, "org/a#2": 1}
