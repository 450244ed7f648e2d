import asyncio
import json
import math
import random
import socket
import time
from email.utils import formatdate

import pytest
from faulty_provider import Provider, bare, hang, raw, refuses, status, stream_stops

from jaxdeleg import InputError
from jaxdeleg.providers.client import Client
from jaxdeleg.providers.completions import CallFailed, Completion, Usage
from jaxdeleg.providers.hosted import Endpoint, HostedAgent, Tariff, read_hosted
from jaxdeleg.providers.prompts import grade_in, question_messages, request_for
from jaxdeleg.providers.token_confidence import confidence
from jaxdeleg.tables.answers.rule import AnswerRule

KEY = "sk-first-0123456789"


@pytest.fixture
def provider():
    with Provider(lambda model, question: ("The answer is B.", "B", 0.75, None)) as provider:
        yield provider


def calls(url, count=1, *, key="", stream=False, timeout=30, **fields):
    """Returns the completion or the failure of each of some calls through one client."""
    agent = HostedAgent("agent", "m", Endpoint(url, key), **fields)

    async def ignore(chunk):
        pass

    async def call(client):
        request = request_for(agent, question_messages("Why is it so?"))
        try:
            on_chunk = ignore if stream else None
            return await client.call(agent, request, timeout, logprobs=True, on_chunk=on_chunk)
        except CallFailed as failure:
            return failure

    async def run():
        async with Client([agent]) as client:
            return [await call(client) for _ in range(count)]

    return asyncio.run(run())


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_comes_with_its_tokens_cost_and_confidence(provider, stream):
    async def detailed(request, body, completion):
        completion["usage"] = {
            "prompt_tokens": 100,
            "completion_tokens": 30,
            "prompt_tokens_details": {"cached_tokens": 80},
            "completion_tokens_details": {"reasoning_tokens": 25},
        }

    provider.lasting["m"] = detailed
    (reply,) = calls(provider.url, stream=stream, tariff=Tariff(1, 2, 0.5, 10))
    assert (reply.text, reply.usage) == ("The answer is B.", Usage(100, 30, 80, 25))
    assert reply.cost == 1 + 20 * 2 + 80 * 0.5 + 30 * 10
    assert confidence(reply.text, reply.tokens(), AnswerRule("letter")) == pytest.approx(0.75)


def test_a_reply_without_usage_is_estimated_and_not_free(provider):
    provider.lasting["m"] = bare
    (reply,) = calls(provider.url, tariff=Tariff(0, 1, 1, 10))
    assert (reply.estimated, reply.usage, reply.cost, reply.tokens()) == (
        True,
        (4, 4, 0, 0),
        44,
        None,
    )


@pytest.mark.parametrize("key", ["", KEY])
def test_only_the_endpoints_own_key_is_sent(provider, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "foreign")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: foreign\nAuthorization: foreign")
    with Provider(provider.reply) as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        calls(provider.url, key=key)
        assert not other.seen
    (seen,) = provider.seen
    assert "foreign" not in str(seen.headers)
    assert seen.headers.get("Authorization") == (f"Bearer {key}" if key else None)


def test_a_redirect_is_not_followed(provider):
    with Provider(provider.reply) as other:
        provider.lasting["m"] = status(307, headers={"Location": f"{other.url}/chat/completions"})
        (failure,) = calls(provider.url, key=KEY)
        assert "redirect" in str(failure)
        assert not other.seen


@pytest.mark.parametrize("code", [200, 400, 401, 500])
def test_no_error_repeats_the_key(provider, code):
    provider.lasting["m"] = status(code, f"Bad key {KEY}")
    (failure,) = calls(provider.url, key=KEY)
    assert isinstance(failure, CallFailed)
    assert KEY not in f"{failure!r} {failure.code} {Endpoint('url', KEY)}"


@pytest.mark.parametrize(
    ("fault", "stream", "expected"),
    [
        (status(429, headers={"Retry-After": "7"}), False, (429, 7, False)),
        (status(429, headers={"retry-after-ms": "250"}), True, (429, 0.25, False)),
        (status(503, headers={"Retry-After": "soon"}), False, (503, None, False)),
        (status(500), False, (500, None, False)),
        (raw(b'{"error": {"code": 429, "message": "Late."}}'), False, (429, None, False)),
        (raw(b"<html>"), False, (502, None, True)),
        (raw(b'{"choices": []}'), False, (502, None, True)),
        (hang, False, (504, None, True)),
        (stream_stops(2, "cut"), True, (502, None, True)),
        (stream_stops(2, "end"), True, (502, None, True)),
        (stream_stops(2, "error"), True, (503, None, True)),
        (stream_stops(2, "hang"), True, (504, None, True)),
    ],
)
def test_a_failure_says_what_happened(provider, fault, stream, expected):
    provider.lasting["m"] = fault
    (failure,) = calls(provider.url, stream=stream, timeout=0.3 if expected[0] == 504 else 30)
    assert (failure.status, failure.retry_after, failure.billed) == expected


def test_retry_after_may_be_a_date(provider):
    date = formatdate(time.time() + 1000, usegmt=True)
    provider.lasting["m"] = status(429, headers={"Retry-After": date})
    assert 900 < calls(provider.url)[0].retry_after <= 1000


def test_a_call_that_reached_nobody_is_not_billed():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        (failure,) = calls(f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
    assert (str(failure), failure.billed) == ("its endpoint cannot be reached", False)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("logprobs", "Logprobs are not supported with this model."),
        ("stream_options", "Extra inputs are not permitted: stream_options"),
        ("max_tokens", "Use 'max_completion_tokens' instead."),
    ],
)
def test_a_field_that_a_model_refuses_is_sent_only_once(provider, field, message):
    provider.lasting["m"] = refuses(field, message)
    assert all(reply.text for reply in calls(provider.url, 2, stream=True, max_tokens=50))
    assert [field in seen.body for seen in provider.seen] == [True, False, False]
    assert 50 in provider.seen[-1].body.values()


def test_a_bad_request_that_only_mentions_a_field_does_not_switch_it_off(provider):
    provider.faults["m"] += [status(400, "Too long: 'what are logprobs?'")] * 2
    failure, reply = calls(provider.url, 2)
    assert (failure.status, reply.tokens() is not None) == (400, True)


def test_any_mangled_response_is_a_reply_or_a_failure(provider):
    whole = provider.completion({"model": "m", "messages": [{"content": "?"}], "logprobs": True})
    rng, odd = random.Random(0), [None, -1, 1e400, "x", [], {}, [None], [{}], True, "\ud83d"]

    def mangled(value):
        if rng.random() < 0.08:
            return rng.choice(odd)
        if isinstance(value, dict):
            return {name: mangled(inner) for name, inner in value.items()}
        return [*map(mangled, value)] if isinstance(value, list) else value

    provider.faults["m"] += [raw(json.dumps(mangled(whole)).encode()) for _ in range(300)]
    outcomes = calls(provider.url, 300, tariff=Tariff(0, 1, 1, 1))
    replies = [reply for reply in outcomes if isinstance(reply, Completion)]
    assert 100 < len(replies) < 300
    for reply in replies:
        assert 0 < reply.cost < math.inf
        assert 0 <= (confidence(reply.text, reply.tokens(), AnswerRule("letter")) or 0) <= 1


def written(*tokens):
    """Returns tokens of probability 0.1, except those given with their own."""
    pairs = [token if isinstance(token, tuple) else (token, 0.1) for token in tokens]
    entries = [
        {"token": "?", "bytes": [*(text if isinstance(text, bytes) else text.encode())]}
        | {"logprob": math.log(chance)}
        for text, chance in pairs
    ]
    return Completion({"choices": [{"logprobs": {"content": entries}}]}, "", Usage(), False, 0, 0)


@pytest.mark.parametrize(
    ("rule", "tokens", "expected"),
    [
        ("letter", ["The answer is", (" B", 0.8), ".", " Note that", " B", " fits."], 0.8),
        ("letter", ["Is it", " B", "? Yes.\nFinal answer: **", ("B", 0.6), "**"], 0.6),
        ("letter", [("A", 0.7), ")", " A", " cat"], 0.7),
        ("letter", ["<think>", "B", "</think>", ("b", 0.9)], 0.9),
        ("number", ["6*3=", "18", ", not 180. ", "#### ", ("1", 0.5), ("8", 0.9)], 0.45),
        ("number", ["The answer is $", ("1", 0.5), (",", 1), ("200", 0.5), "."], 0.25),
        ("json:x", ['{"x": "', ("yes", 0.7), '", "why": "', "yes", '"}'], 0.7),
        ("text", ["The answer is ", (b"\xc3", 0.5), (b"\x89", 0.5), ("ire", 0.8), "."], 0.2),
        ("none", [("New", 0.5), (" York", 0.8)], 0.4),
        ("letter", ["I cannot help with that."], None),
    ],
)
def test_confidence_is_the_probability_of_the_stated_answer(rule, tokens, expected):
    tokens = written(*tokens).tokens()
    assert confidence(tokens.text, tokens, AnswerRule(rule, "normal")) == pytest.approx(expected)


def test_hidden_reasoning_and_an_end_token_have_no_part_in_the_confidence():
    tokens = written("Is it", " 7", "?", ("7", 0.9), "<|im_end|>").tokens()
    assert confidence("7", tokens, AnswerRule()) == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("It is correct that...\nVerdict: incorrect", 0),
        ("**Verdict:** Correct", 1),
        ("Incorrect.", 0),
        ("The correct answer is 4.", None),
    ],
)
def test_a_grade_is_the_last_verdict(reply, grade):
    assert grade_in(reply) == grade


def test_an_agents_prompt_and_settings_join_the_callers():
    agent = HostedAgent("a", "m", Endpoint("url"), "Be brief.", {"top_p": 1, "seed": 1}, 9)
    messages = [{"role": "system", "content": "In French."}, {"role": "user", "content": "{x}"}]
    assert request_for(agent, messages, {"seed": 2, "max_completion_tokens": 5}) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief.\n\nIn French."}, messages[1]],
        "top_p": 1,
        "seed": 2,
        "max_completion_tokens": 5,
    }


def test_the_agents_file_gives_addresses_keys_settings_and_prices(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    (tmp_path / "agents.csv").write_text(
        "Agent;Model;Base URL;api_key_env;input_price;output_price;"
        "temperature;max_tokens;settings\n"
        'a;;http://127.0.0.1:1/v1/;MY_KEY;2,5;10;0;64;"{""seed"": 3}"\n'
        "b;big;http://127.0.0.1:1/v1/chat/completions;;;;;;\n"
    )
    price = {"input_cost_per_token": 4e-6, "output_cost_per_token": 8e-6}
    listing = {"big": price | {"cache_read_input_token_cost": 1e-6}, "other": price}
    (tmp_path / "prices.json").write_text(json.dumps(listing))
    first, second = read_hosted(tmp_path / "agents.csv", tmp_path / "prices.json").values()
    assert first.endpoint == Endpoint("http://127.0.0.1:1/v1", KEY)
    assert (first.model, first.max_tokens, first.settings) == (
        "a",
        64,
        {"seed": 3, "temperature": 0},
    )
    assert first.tariff == pytest.approx((0, 2.5e-6, 2.5e-6, 1e-5))
    assert (second.model, second.endpoint) == ("big", Endpoint("http://127.0.0.1:1/v1"))
    assert second.tariff == pytest.approx((0, 4e-6, 1e-6, 8e-6))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("agent\na", "has no base_url"),
        ("agent,base_url\na,localhost:1", "is no address"),
        (f"agent,base_url\na,http://me:{KEY}@127.0.0.1/v1", "no password"),
        (f"agent,base_url,api_key\na,http://127.0.0.1,{KEY}", "keys do not belong"),
        (f"agent,base_url,api_key_env\na,http://127.0.0.1,{KEY}", "must be the name"),
        ("agent,base_url,api_key_env\na,http://127.0.0.1,NO_SUCH_KEY", "NO_SUCH_KEY is not set"),
        ("agent,base_url,max_tokens\na,http://127.0.0.1,0", "whole number"),
        ("agent,base_url,settings\na,http://127.0.0.1,[1]", "no JSON object"),
        ("agent,base_url,input_price,output_price\na,http://127.0.0.1,1,", "both an input"),
        ("agent,base_url\na,http://127.0.0.1\na,http://127.0.0.1", "listed twice"),
    ],
)
def test_a_bad_agents_file_is_refused_without_showing_a_key(tmp_path, text, cause):
    (tmp_path / "agents.csv").write_text(text + "\n")
    with pytest.raises(InputError, match=cause) as refusal:
        read_hosted(tmp_path / "agents.csv")
    assert KEY not in str(refusal.value)
