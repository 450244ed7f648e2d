import errno
import io
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from faulty_provider import Provider, bare, hang, slow, status, stream_stops

import jaxdeleg as jd
from jaxdeleg.cli import main
from jaxdeleg.providers.collection import collector, journal
from jaxdeleg.providers.collection.questions import read_questions

COMMAND = ["collect", "questions.csv", "--agents", "agents.csv", "--out", "table"]
KEY = "sk-test-0123456789"


def arithmetic(model, question):
    """The small model is wrong on odd numbers. The judge knows the answers."""
    if question.startswith("Below is"):
        case = json.loads(question.partition("\n\n")[2])
        right = str(2 * int(case["question"].split()[1])) in case["reply"].rstrip(".").split()
        return f"Verdict: {'correct' if right else 'incorrect'}", None, None, None
    number = int(question.split()[1])
    answer = str(2 * number + (model == "small" and number % 2))
    return f"Let me see. The answer is {answer}.", answer, 0.5 if model == "small" else 0.9, None


def write_questions(count, labels=True, verb="Double"):
    rows = [{"item": n, "text": f"{verb} {n} please", "label": 2 * n} for n in range(count)]
    pd.DataFrame(rows).iloc[:, : 2 + labels].to_csv("questions.csv", index=False)


def write_agents(provider, names=("small", "large"), **columns):
    """A call has 3 tokens in and 9 out, and so costs 3 * 1 + 9 * 2 = 21."""
    usual = {"agent": names, "base_url": provider.url, "input_price": 1e6, "output_price": 2e6}
    pd.DataFrame(usual | columns).to_csv("agents.csv", index=False)


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(collector, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(journal, "RESERVE_BYTES", 1000)
    with Provider(arithmetic) as provider:
        write_questions(10)
        write_agents(provider)
        yield provider


def collect(*options, status=0):
    out = io.StringIO()
    with mock.patch("sys.argv", ["jaxdeleg", *COMMAND, *map(str, options)]):  # noqa: SIM117
        with redirect_stdout(out), redirect_stderr(out), pytest.raises(SystemExit) as end:
            main()
    assert end.value.code == status, out.getvalue()
    return out.getvalue()


def rows():
    return pd.read_json("table/answers.jsonl", lines=True)


def test_the_folder_is_a_priced_table_with_confidences(provider, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    write_agents(provider, api_key_env="TEST_KEY")
    printed = collect("--samples", 2)
    assert printed.index("Expected bill") < printed.index("This run cost 840")
    for table in (jd.load("table"), jd.load("table", agents="agents.csv")):
        small, large = table.position("small"), table.position("large")
        assert table.score.shape == (10, 2, 2)
        assert (table.score[:, small].mean(), table.score[:, large].mean()) == (0.5, 1)
        np.testing.assert_allclose(table.cost, 21)
        np.testing.assert_allclose(table.confidence[:, [small, large], 0], [[0.5, 0.9]] * 10)
        assert (table.latency > 0).all()
    assert rows().answer[0] == "Let me see. The answer is 0."
    assert not any(KEY in path.read_text() for path in Path("table").rglob("*.*"))


def test_a_dry_run_shows_the_bill_and_asks_nothing(provider):
    write_agents(provider, max_tokens=10)  # 4 tokens in and 10 out.
    assert "Expected bill: 480 for 20 calls" in collect("--dry-run")
    assert not provider.seen
    assert not Path("table").exists()
    collect()
    assert "Expected bill: 420 for 20 calls." in collect("--dry-run", "--samples", 2)


def test_a_second_run_asks_only_what_is_missing(provider):
    def asked(*options):
        provider.seen.clear()
        return collect(*options), Counter(provider.models)

    collect()
    assert asked()[1] == {}
    write_questions(12)
    assert asked()[1] == {"small": 2, "large": 2}
    write_agents(provider, ["new"])
    assert asked()[1] == {"new": 12}
    assert len(rows()) == 36
    write_agents(provider, temperature=[0.5, None], max_tokens=100, input_price=0)
    printed, counts = asked()
    assert (counts, "has changed for 12 calls" in printed) == ({"small": 12}, True)
    write_agents(provider)
    assert asked()[1] == {}  # The replies under the old setting were kept.
    write_questions(3, verb="Twice")
    assert asked()[1] == {"small": 3, "large": 3}
    assert rows().groupby("agent").size().to_dict() == {"large": 12, "new": 9, "small": 12}


def test_a_reply_that_was_cut_off_is_asked_again_only_with_more_room(provider):
    write_agents(provider, max_tokens=[4, 50])
    assert "max_tokens cut off 10 answers" in collect()
    collect()
    assert len(provider.seen) == 20
    write_agents(provider, max_tokens=60)
    collect()
    assert provider.models[20:] == ["small"] * 10


@pytest.mark.parametrize("limit", [10, 500, 1000, 3000])
def test_the_limit_is_never_passed_even_by_a_model_that_rambles(provider, limit):
    rng, bills = random.Random(limit), []

    async def billing(request, body, completion):
        usage = completion["usage"]
        bills.append(usage["prompt_tokens"] + 2 * usage["completion_tokens"])

    provider.reply = lambda *_: ("word " * rng.choice([5, 20, 5000]), None, None, None)
    provider.lasting = {"small": billing, "large": billing}
    for _ in range(2):
        assert "could have passed --max-spend" in collect("--max-spend", limit)
    assert sum(bills) <= limit
    assert bool(bills) == (limit > 10)


def test_the_limit_buys_whole_items_and_counts_a_call_that_timed_out(provider):
    write_agents(provider, input_price=None, output_price=None, cost=1)
    provider.faults["small"].append(hang)
    collect("--max-spend", 8, "--timeout", 1, status=1)
    assert (len(provider.seen), len(rows()), rows().item.nunique()) == (8, 7, 4)
    collect("--max-spend", 8)
    assert len(provider.seen) == 8


def test_calls_in_flight_are_limited_for_each_endpoint(provider):
    with Provider(arithmetic) as other:
        urls = [provider.url, provider.url, other.url]
        write_agents(provider, ["a", "b", "c"], base_url=urls, concurrency=[None, None, 2])
        provider.lasting = other.lasting = dict.fromkeys("abc", slow(0.1))
        collect("--concurrency", 5)
    assert (provider.most_in_flight, other.most_in_flight) == (5, 2)


def test_retry_after_pauses_the_whole_endpoint(provider):
    provider.faults["small"].append(status(429, headers={"Retry-After": "0.5"}))
    collect("--concurrency", 1)
    assert provider.seen[1].time - provider.seen[0].time >= 0.5
    assert (len(provider.seen), len(rows())) == (21, 20)


@pytest.mark.parametrize(
    "faults", [[status(500)] * 4, [status(400)], [hang], [stream_stops(1, "cut")]]
)
def test_a_failure_is_no_wrong_answer_and_is_asked_again(provider, faults):
    provider.faults["large"] += faults
    assert "1 call to 'large' failed" in collect("--concurrency", 1, "--timeout", 1, status=1)
    table = jd.load("table", agents="agents.csv")
    assert (table.available[:, 1].sum(), table.score[:, 1].sum()) == (9, 9)
    assert len(pd.read_json("table/failures.jsonl", lines=True)) == 1
    collect()
    assert (len(provider.seen), len(rows())) == (20 + len(faults), 20)
    assert not Path("table/failures.jsonl").exists()


@pytest.mark.parametrize(
    ("fault", "calls"),
    [(status(401), 1), (status(429, type="insufficient_quota"), 1), (status(500), 16 * 4)],
)
def test_an_agent_that_cannot_answer_is_given_up(provider, fault, calls):
    write_questions(30)
    provider.lasting["large"] = fault
    assert "not asked further" in collect("--concurrency", 1, status=1)
    assert Counter(provider.models) == {"small": 30, "large": calls}


def test_replies_without_usage_or_probabilities_are_kept_and_priced(provider):
    provider.lasting["large"] = bare
    printed = collect()
    assert "no confidence, from 'large'" in printed
    assert "estimated for 10 answers" in printed
    table = jd.load("table", agents="agents.csv")
    assert np.isnan(table.confidence[:, 1]).all()
    assert (table.cost[:, 1] > 0).all()


def test_a_grader_scores_answers_without_labels_once(provider):
    write_questions(10, labels=False)
    write_agents(provider, ["small", "large", "judge"])
    options = "--grader", "judge", "--only", "small,large", "--concurrency", 1
    provider.faults["judge"].append(status(400))
    assert "Grading these takes up to 20 calls more" in collect(*options, status=1)
    assert jd.load("table").scored.sum() == 9  # The missing grade does not count as wrong.
    assert "Model-labelled by 'judge': 20 scores" in collect(*options)
    assert Counter(provider.models)["judge"] == 15 + 1  # Equal replies share a grade.
    table = jd.load("table", agents="agents.csv")
    assert table.score.mean((0, 2)).tolist() == [0.5, 1]
    assert "Scores are model-labelled, by 'judge'." in table.notes


def test_a_full_disk_stops_the_run_and_loses_no_reply(provider):
    reserve = Path("table/calls/reserve")

    class Filling(io.FileIO):
        def write(self, data):
            if not reserve.exists() or self.tell() < 2000:
                return super().write(data[:300])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(journal, "FileIO", Filling):
        assert "No space left on device; every reply is saved" in collect(status=2)
    assert len(provider.seen) < 20
    collect()
    assert len(provider.seen) == len(rows()) == 20


def started(*options):
    command = [sys.executable, "-c", "from jaxdeleg.cli import main; main()", *COMMAND, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for_calls(provider, process, count):
    while len(provider.seen) < count:
        assert process.poll() is None
        time.sleep(0.001)


def test_after_ten_kills_only_calls_in_flight_were_repeated(provider):
    write_questions(300)
    provider.lasting = {"small": slow(0.01), "large": slow(0.02)}
    rng, in_flight = random.Random(0), 0
    for _ in range(10):
        process = started("--concurrency", "4")
        wait_for_calls(provider, process, len(provider.seen) + rng.randrange(5, 40))
        process.kill()
        process.wait()
        saved = sum(entry["event"] == "reply" for entry in journal.read_journal(Path("table")))
        assert len(provider.seen) - saved <= (in_flight := in_flight + 4)
        if Path("table/answers.jsonl").exists():
            assert jd.load("table").available.sum() <= saved
    provider.lasting = {}
    collect()
    replies = [entry["call"] for entry in journal.read_journal(Path("table"))]
    assert len(replies) == len({(call["item"], call["agent"]) for call in replies}) == 600
    assert len(provider.seen) <= 600 + in_flight
    assert jd.load("table").score.sum() == 450


def test_ctrl_c_keeps_the_calls_in_flight_and_a_second_collect_is_refused(provider):
    write_questions(100)
    provider.lasting = dict.fromkeys(("small", "large"), slow(1))
    process = started()
    wait_for_calls(provider, process, 8)
    assert "another collect" in collect(status=2)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert len(rows()) == len(provider.seen) < 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--samples", "0"], "--samples must be above 0"),
        (["--max-spend", "nan"], "--max-spend must be above 0"),
        (["--grader", "nobody"], "no agent 'nobody'"),
        (["--out", "."], "nor one that collect wrote"),
        (["--columns", "text=body"], "no single column"),
    ],
)
def test_bad_input_gets_one_line_before_any_call(provider, options, cause):
    printed = collect(*options, status=2)
    assert (cause in printed, printed.count("\n"), provider.seen) == (True, 1, [])


def test_questions_need_no_ids_and_their_answer_is_the_label(tmp_path):
    path = tmp_path / "test.jsonl"
    path.write_text('{"question": "One?", "answer": "#### 1"}\n{"question": "Two?"}\n')
    questions, _ = read_questions(path, {})
    assert [question[1:3] for question in questions] == [("One?", "#### 1"), ("Two?", None)]
    assert len({question.item for question in questions}) == 2
