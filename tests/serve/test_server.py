"""The server, on loopback, between OpenAI's client and a stand-in provider."""

import errno
import http.client
import io
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from unittest import mock

import numpy as np
import openai
import pytest
from faulty_provider import Provider, bare, hang, slow, status, stream_stops
from prometheus_client.parser import text_string_to_metric_families
from stand_in import question, replaying

import jaxdeleg as jd
from jaxdeleg.cli import main
from jaxdeleg.providers.completions import CallFailed
from jaxdeleg.providers.hosted import Endpoint, HostedAgent, Tariff
from jaxdeleg.serve import LivePolicy, replay, save_policy
from jaxdeleg.serve.server.app import Settings, make_app
from jaxdeleg.serve.server.breaker import Breaker
from jaxdeleg.serve.server.chat import Refusal, parse_request
from jaxdeleg.serve.server.decision_log import DecisionLog
from jaxdeleg.serve.server.gateway import Gateway
from jaxdeleg.serve.server.listening import bound_socket, make_server
from jaxdeleg.tables.answers.rule import AnswerRule
from jaxdeleg.tables.generator import synthetic

AGENTS = ("small", "medium", "large")
PROVIDER_KEY = "sk-provider-0123456789"


def scripted(model, text):
    """Only the model that a question names is sure, so the cascade ends there. Large says C."""
    answer = "C" if model == "large" else "B"
    return (
        f"As {model} sees it, the answer is {answer}.",
        answer,
        0.3 + 0.65 * (model in text),
        None,
    )


@pytest.fixture(scope="module")
def policy(table, choose, cascade):
    letters = replace(table, vocabulary=("A", "B", "C"))
    return LivePolicy.of(choose(letters, (cascade(letters), 1.0)))


class Served:
    """A running server, with its provider and a client."""

    def __init__(self, stack, policy, reply, log, timeout, tariff, **settings):
        self.provider = stack.enter_context(Provider(reply))
        endpoint = Endpoint(self.provider.url, PROVIDER_KEY)
        agents = {name: HostedAgent(name, name, endpoint, tariff=tariff) for name in policy.agents}
        self.gateway = Gateway(policy, agents, policy.agents[-1], timeout)
        listener = stack.enter_context(bound_socket("127.0.0.1", 0, has_key=False))
        listener.listen()
        self.port = listener.getsockname()[1]
        server = make_server(make_app(self.gateway, Settings(**settings), log), 0)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        address = f"http://127.0.0.1:{self.port}/v1"
        client = openai.OpenAI(
            base_url=address,
            api_key=settings.get("key", "unused"),
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        self.client = stack.enter_context(client)

    def ask(self, text, **options):
        messages = [{"role": "user", "content": text}]
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def decided(self, text, stream=False, **options):
        """Returns the reply's text and the decision."""
        reply = self.ask(text, stream=stream, **options)
        if not stream:
            return reply.choices[0].message.content, reply.jaxdeleg
        chunks = list(reply)
        return "".join(part.choices[0].delta.content or "" for part in chunks), chunks[-1].jaxdeleg

    def http(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, content.decode() if content[:1] == b"#" else json.loads(content)

    def figure(self, name, **labels):
        families = text_string_to_metric_families(self.http("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        own = [sample for sample in samples if sample.name == f"jaxdeleg_{name}"]
        return sum(sample.value for sample in own if labels.items() <= sample.labels.items())


@pytest.fixture
def serve(policy):
    with ExitStack() as stack:

        def serve(policy=policy, reply=scripted, log=None, timeout=30, tariff=None, **settings):
            if log:
                stack.callback(log.close)
            return Served(stack, policy, reply, log, timeout, tariff, **settings)

        yield serve


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_winners_reply_comes_with_the_summed_usage_and_the_decision(serve):
    served = serve(tariff=Tariff(0, 1, 1, 10))
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Ask medium"},
    ]
    raw = served.client.chat.completions.with_raw_response.create(
        model="large", messages=messages, temperature=0.2, extra_body={"top_k": 5}
    )
    reply = raw.parse()
    assert reply.choices[0].message.content == "As medium sees it, the answer is B."
    assert (reply.model, reply.choices[0].logprobs) == ("medium", None)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2 + 2, 10 + 10)
    assert reply.jaxdeleg == {
        "route": "policy",
        "policy": "part 0",
        "path": ["small", "medium"],
        "failed": [],
        "agent": "medium",
        "answer": "B",
        "probability": 0.75,
        "cost": 4 + 200,
    }
    assert (raw.headers["x-jaxdeleg-path"], raw.headers["x-jaxdeleg-cost"]) == (
        "small,medium",
        "204",
    )
    sent = {"messages": messages, "temperature": 0.2, "top_k": 5, "logprobs": True}
    assert [seen.body for seen in served.provider.seen] == [
        sent | {"model": name} for name in AGENTS[:2]
    ]
    assert served.ask("small", logprobs=False).jaxdeleg["path"] == ["small"]
    assert served.ask("small", logprobs=True).choices[0].logprobs.content
    assert [model.id for model in served.client.models.list()] == ["jaxdeleg"]


@pytest.mark.parametrize("last", AGENTS)
def test_a_stream_is_direct_only_if_its_call_is_sure_to_be_the_last(serve, last):
    served = serve()
    whole = served.ask(last)
    served.provider.seen.clear()
    *parts, end = served.ask(last, stream=True, stream_options={"include_usage": True})
    streamed = [seen.body["model"] for seen in served.provider.seen if seen.body.get("stream")]
    assert streamed == ["large"] * (last == "large")
    text = "".join(part.choices[0].delta.content or "" for part in parts)
    assert text == whole.choices[0].message.content
    assert (parts[0].choices[0].delta.role, parts[-1].choices[0].finish_reason) == (
        "assistant",
        "stop",
    )
    assert (parts[-1].jaxdeleg, end.usage, end.choices) == (whole.jaxdeleg, whole.usage, [])
    assert len({part.id for part in (*parts, end)}) == 1


@pytest.mark.parametrize("name", ["cascade", "best-single", "plurality"])
def test_served_decisions_and_bills_are_the_simulators(serve, name):
    table = synthetic([0.6, 0.75, 0.9], [1, 3, 10], items=120, classes=3, confidence=True)
    costs = table.cost * np.random.default_rng(0).uniform(0.5, 1.5, table.cost.shape)
    table = replace(table, cost=costs, vocabulary=tuple("ABC"), rule=AnswerRule("letter"))
    choice = jd.sweep(table, [name], cost_weights=[0.1], seeds=1).choice(name, 0.1)
    served = serve(live := LivePolicy.of(choice), replaying(table))
    for position, item in enumerate(table.items):
        expected = replay(live, table, position)
        text, decision = served.decided(question(item), stream=bool(position % 2))
        assert (table.rule.answer(text), decision["answer"]) == (expected.answer,) * 2
        assert decision["path"] == list(expected.asked)
        assert decision["cost"] == pytest.approx(expected.spend)


def test_a_question_keeps_the_coin_that_a_replay_gives_it(serve, table, choose, cascade):
    texts = np.array([*map(question, table.items)], object)
    table = replace(table, vocabulary=tuple("ABC"), text=texts)
    mixed = LivePolicy.of(choose(table, (cascade(table), 0.5), (cascade(table, (2, 1, 0)), 0.5)))
    served = serve(mixed, replaying(table))
    parts = [served.decided(text)[1]["policy"] for text in texts]
    assert parts == [replay(mixed, table, item).policy for item in range(len(texts))]
    assert len(set(parts)) == 2


def test_a_router_sees_the_question_and_the_clients_features(serve):
    table = synthetic([0.7, 0.7], [1, 1], items=200, classes=3)
    group = np.array(["law", "art"], object)[np.arange(200) % 2]
    expert = np.stack([group == "law", group == "art"], 1)[..., None]
    answer = np.where(expert, table.label[:, None, None], (table.label[:, None, None] + 1) % 3)
    table = replace(table, answer=answer, score=expert.astype(np.float32), text=group + " today")
    table = replace(table, vocabulary=tuple("ABC"), rule=AnswerRule("letter", "normal"))
    table = table.with_features("text", {"size": np.ones(200)})
    choice = jd.sweep(table, ["router"], cost_weights=[0.1], seeds=1).choice("router", 0.1)
    served, own = serve(LivePolicy.of(choice)), {"jaxdeleg": {"features": {"size": 1}}}
    for text, agent in zip(("law today", "art today"), table.agents, strict=True):
        assert served.decided(text, extra_body=own)[1]["path"] == [agent]
    assert served.decided("law today")[1]["route"] == "baseline"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"n": 2},
        {"response_format": {"type": "json_object"}},
        {"text": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
    ],
)
def test_what_the_policy_was_not_fitted_for_goes_to_the_baseline(serve, options, stream):
    served = serve()
    text, decision = served.decided(**{"text": "small"} | options, stream=stream)
    assert (text[:8], decision["route"], decision["path"]) == ("As large", "baseline", ["large"])
    (seen,) = served.provider.seen
    assert seen.body.keys() - {"model", "messages", "stream", "stream_options"} == {*options} - {
        "text"
    }


def test_a_tool_call_is_passed_back(serve):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}

    async def calls_a_tool(request, body, completion):
        completion["choices"][0]["message"] |= {"content": None, "tool_calls": [call]}

    served = serve()
    served.provider.lasting["large"] = calls_a_tool
    reply = served.ask("small", tools=[{"type": "function", "function": {"name": "f"}}])
    assert reply.choices[0].message.tool_calls[0].model_dump() == call


@pytest.mark.parametrize("stream", [False, True])
def test_replies_without_an_answer_still_give_a_reply(serve, stream):
    served = serve(reply=lambda model, _: (f"Hello there from {model}!", None, None, None))
    text, decision = served.decided("Hi", stream)
    assert (text, decision["answer"]) == ("Hello there from large!", None)


@pytest.mark.parametrize(
    ("fault", "cost"), [(status(429), 3), (status(500), 3), (status(400), 3), (hang, 1 + 3)]
)
def test_the_policy_goes_on_without_an_agent_that_fails(serve, fault, cost):
    served = serve(timeout=1)
    served.provider.lasting["small"] = fault
    _, decision = served.decided("small or medium")
    assert (decision["failed"], decision["path"], decision["cost"]) == (["small"], ["medium"], cost)


def test_a_reply_without_usage_or_probabilities_has_its_usual_confidence(serve):
    served = serve(tariff=Tariff(0, 1, 1, 1))
    served.provider.lasting = dict.fromkeys(AGENTS, bare)
    reply = served.ask("small")  # The usual ones are 0.5 and 0.95.
    assert reply.jaxdeleg["path"] == ["small", "medium"]
    assert reply.jaxdeleg["cost"] == reply.usage.total_tokens == (2 + 9) * 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (status(429, headers={"Retry-After": "7"}), 429),
        (status(500, f"No such account: {PROVIDER_KEY}"), 502),
        (status(401), 502),
        (status(400, f"Too long for {PROVIDER_KEY}", code="context_length_exceeded"), 400),
        (hang, 504),
    ],
)
def test_if_all_fail_the_error_is_openais(serve, fault, expected, stream, caplog):
    served = serve(deadline=0.3 if expected == 504 else 30)
    served.provider.lasting = dict.fromkeys(AGENTS, fault)
    with pytest.raises(openai.APIStatusError) as raised:
        served.ask("small", stream=stream)
    error = raised.value
    assert (error.status_code, {*error.body}) == (expected, {"message", "type", "param", "code"})
    assert error.response.headers.get("Retry-After") == ("7" if expected == 429 else None)
    assert PROVIDER_KEY not in error.response.text + caplog.text


def test_at_the_deadline_the_best_reply_so_far_is_returned(serve):
    served = serve(deadline=1)
    served.provider.lasting["medium"] = hang
    assert served.decided("large")[1]["agent"] == "small"
    assert served.provider.models == ["small", "medium"]


@pytest.mark.parametrize("ending", ["cut", "end", "error", "hang"])
def test_a_stream_that_breaks_is_an_error_only_once_it_has_begun(serve, ending):
    served = serve(timeout=1)
    served.provider.faults["large"] += [stream_stops(1, ending), stream_stops(3, ending)]
    text, decision = served.decided("large", stream=True)
    assert (text.endswith("the answer is B."), decision["failed"]) == (True, ["large"])
    words = []
    with pytest.raises(openai.APIError, match="whole reply"):
        words.extend(part.choices[0].delta.content for part in served.ask("large", stream=True))
    assert words == [None, "As", " large"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_ends_its_calls_and_what_was_paid_is_logged(serve, stream, tmp_path):
    served = serve(log=DecisionLog(tmp_path / "log.jsonl", with_prompts=False))
    served.provider.lasting["large"] = stream_stops(3, "hang") if stream else hang
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    body = {"messages": [{"role": "user", "content": "large"}], "stream": stream}
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    until(lambda: len(served.provider.seen) == 3)
    connection.close()
    until(lambda: served.provider.abandoned and not served.figure("in_flight"))
    assert (served.figure("requests_total", status="499"), served.figure("spend_total")) == (1, 14)
    assert jd.load(tmp_path / "log.jsonl").agents == ("medium", "small")


def test_an_agent_that_keeps_failing_rests(serve):
    served = serve()
    served.provider.lasting["small"] = status(500)
    for _ in range(6):
        assert served.decided("medium")[1]["agent"] == "medium"
    assert served.provider.models.count("small") == 3
    health = served.http("/health")[1]
    assert (health["status"], health["resting"]) == ("degraded", ["small"])
    assert served.figure("resting") == 1


def test_after_a_rest_one_call_is_tried():
    clock = mock.Mock(return_value=0.0)
    breaker, down = Breaker(clock), CallFailed("down", 500)
    for failure in (down, down, CallFailed("too long", 400), down, down):
        breaker.failed(failure)
    assert breaker.admit()
    breaker.failed(down)
    assert (breaker.admit(), breaker.wait()) == (False, 5)
    clock.return_value = 5.0
    assert (breaker.admit(), breaker.admit()) == (True, False)
    breaker.failed(down)
    assert breaker.wait() == 10
    breaker.succeeded()
    assert breaker.admit()
    breaker.failed(CallFailed("slow down", 429, retry_after=30))
    assert breaker.wait() == 30


@pytest.mark.parametrize("with_prompts", [False, True])
def test_the_log_is_a_table_and_the_baseline_shows_drift(serve, tmp_path, with_prompts):
    path = tmp_path / "log.jsonl"
    served = serve(log=DecisionLog(path, with_prompts=with_prompts), shadow=1)
    costs = [served.decided(f"Private, for {name}")[1]["cost"] for name in AGENTS]
    until(lambda: served.http("/health")[1]["compared"] == 3)
    assert costs == [1, 4, 14]
    assert served.http("/health")[1]["agreement"] == pytest.approx(1 / 3)
    assert served.figure("shadow_total", agreed="false") == 2
    logged = jd.load(path, agents=AGENTS)
    assert logged.available.sum((0, 2)).tolist() == [3, 2, 3]
    assert logged.cost.sum() == served.figure("spend_total") == 3 + 6 + 30
    assert {logged.vocabulary[code] for code in logged.answer[:, 2, 0]} == {"C"}
    assert ("Private" in path.read_text(), "sees it" in path.read_text()) == (with_prompts,) * 2


def test_a_full_disk_costs_rows_of_the_log_but_no_request(serve, tmp_path):
    path = tmp_path / "log.jsonl"
    served = serve(log=(log := DecisionLog(path, with_prompts=False)))
    served.ask("small")
    file = log._file

    def fill(data):
        file.write(data[:50])
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(log, "_file", mock.Mock(wraps=file, write=fill)):
        assert served.decided("medium")[1]["agent"] == "medium"
    assert served.http("/health")[1]["log_error"] == "No space left on device"
    served.ask("small")
    assert (served.http("/health")[1]["status"], served.figure("unlogged_total")) == ("ok", 1)
    assert len(jd.load(path).items) == 2


def test_a_log_is_mended_after_a_crash_and_no_other_file_is_touched(tmp_path):
    path, row = tmp_path / "log.jsonl", '{"item": "chatcmpl-1"}\n'
    path.write_text(row + row[:9])
    DecisionLog(path, with_prompts=False).close()
    assert path.read_text() == row
    path.write_text('{"item": 1}')
    with pytest.raises(jd.InputError, match="no log of decisions"):
        DecisionLog(path, with_prompts=False)
    assert path.read_text() == '{"item": 1}'


def test_with_a_key_only_its_holders_are_served(serve):
    served = serve(key="client-key")
    for path, body in (("/v1/chat/completions", "{}"), ("/v1/models", None), ("/metrics", None)):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert served.http(path, body, **headers)[0] == 401
    assert served.http("/health") == (200, {"status": "ok"})
    served.ask("small")
    assert served.provider.seen[0].headers["Authorization"] == f"Bearer {PROVIDER_KEY}"
    assert "client-key" not in str(served.provider.seen)


def test_bad_requests_are_refused_before_any_call(serve):
    served, path = serve(max_bytes=1000), "/v1/chat/completions"
    good = {"messages": [{"role": "user", "content": "small"}]}
    for body, headers, expected in [
        ("{", {}, 400),
        (json.dumps({"messages": []}), {}, 400),
        (json.dumps(good | {"stream": "yes"}), {}, 400),
        (json.dumps(good | {"base_url": served.provider.url}), {}, 400),
        (json.dumps(good | {"user": "x" * 1000}), {}, 413),
        (json.dumps(good), {"Origin": "https://site.example"}, 403),
        (json.dumps(good), {"Host": "site.example"}, 403),
        (None, {}, 405),
    ]:
        code, content = served.http(path, body, **headers)
        assert (code, {*content["error"]}) == (expected, {"message", "type", "param", "code"})
    assert served.http("/v1/embeddings", "{}")[0] == 404
    assert not served.provider.seen


def test_any_request_is_read_or_refused():
    rng, outcomes = random.Random(0), set()
    names = ["messages", "role", "content", "stream", "stream_options", "jaxdeleg", "n", "type"]

    def value(depth):
        kind = rng.randrange(4) if depth else 0
        if kind == 0:
            return rng.choice([None, True, 2, 1e400, "user", "text", "\ud83d"])
        if kind == 1:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        return {rng.choice(names): value(depth - 1) for _ in range(rng.randrange(3))}

    for _ in range(3000):
        body = {"messages": [{"role": "user", "content": value(2)}], rng.choice(names): value(3)}
        try:
            request = parse_request(json.dumps(body).encode())
            outcomes.add((request.is_like_table(False), type(request.question)))
        except Refusal as refusal:
            outcomes.add(refusal.status)
    assert outcomes == {400, (True, str), (False, str)}


def test_too_many_requests_get_429(serve):
    served = serve(max_requests=2)
    served.provider.lasting["small"] = slow(1)
    with ThreadPoolExecutor() as pool:
        first = [pool.submit(served.ask, "small") for _ in range(2)]
        until(lambda: len(served.provider.seen) == 2)
        with pytest.raises(openai.RateLimitError):
            served.ask("small")
    assert all(future.result().choices for future in first)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "set JAXDELEG_API_KEY"),
        (["--shadow", "5"], "a share from 0 to 1"),
        (["--baseline", "nobody"], "no agent 'nobody'"),
        (["--baseline", "large", "--log", "log.csv"], "must end in .jsonl"),
        (["--agents", "few.csv"], "no row for 'medium', 'large'"),
    ],
)
def test_the_command_refuses_in_one_line(
    options, cause, table, choose, cascade, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAXDELEG_API_KEY", raising=False)
    save_policy(choose(table, (cascade(table), 1.0)), "policy")
    lines = ["agent,base_url", *(f"{name},http://127.0.0.1:1/v1" for name in AGENTS)]
    (tmp_path / "agents.csv").write_text("\n".join(lines))
    (tmp_path / "few.csv").write_text("\n".join(lines[:2]))
    words = ["jaxdeleg", "serve", "policy", "--agents", "agents.csv", "--port", "0", *options]
    monkeypatch.setattr("sys.argv", words)
    with redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit, match="2"):
        main()
    assert (cause in err.getvalue(), err.getvalue().count("\n")) == (True, 1)
