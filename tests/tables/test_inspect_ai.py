import json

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
            for each in samples:
                file.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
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
