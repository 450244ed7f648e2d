import asyncio
import enum
import io
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from small_tables import free_form, scores_only

from jaxdeleg.env import Items
from jaxdeleg.errors import InputError
from jaxdeleg.judges import SoloJudge
from jaxdeleg.policies import Panel
from jaxdeleg.serve import LivePolicy, Reply
from jaxdeleg.tables.answers.rule import AnswerRule


@pytest.fixture(scope="module")
def live(choose, cascade):
    return lambda table: LivePolicy.of(choose(table, (cascade(table), 1.0)))


@pytest.fixture(scope="module")
def policy(live, table):
    return live(table)


def test_a_decision_has_the_answer_its_probability_who_was_asked_and_the_spend(policy):
    decision = policy.decide({"small": ("4", 0.3), "medium": Reply("B", 0.99, cost=2.5)}.get)
    assert (decision.answer, decision.probability) == ("B", 0.75)
    assert (decision.asked, decision.spend, decision.failed) == (("small", "medium"), 3.5, {})


@pytest.mark.parametrize(
    "reply, answer", [(" b. ", "B"), ("4.0", "4"), (4.0, "4"), (np.int64(4), "4"), ("none", "None")]
)
def test_answers_match_as_in_the_table(policy, reply, answer):
    assert policy.decide(lambda _: (reply, 1)).answer == answer


@pytest.mark.parametrize("reply", [None, " ", float("nan"), "no such class"])
def test_an_empty_or_unknown_answer_is_paid_for_and_casts_no_vote(policy, reply):
    decision = policy.decide(lambda _: (reply, 1))
    assert (decision.answer, decision.probability, decision.spend) == (None, 0, 14)
    assert [call.agent for call in decision.unreadable] == ["small", "medium", "large"]


@pytest.mark.parametrize("reply", ["(B)", "**B**", "Let me think.\nThe answer is B."])
def test_the_answer_is_found_in_prose_and_the_whole_reply_comes_with_it(policy, reply):
    decision = policy.decide({"small": ("b", 0.1), "medium": (reply, 1)}.get)
    assert (decision.answer, decision.reply, decision.unreadable) == ("B", reply, ())


@pytest.mark.parametrize("reply", [Decimal("4"), np.array(4.0), enum.Enum("Pick", {"A": 4}).A])
def test_a_wrapped_number_is_a_reply(policy, reply):
    assert policy.decide(lambda _: (reply, 1)).answer == "4"


@pytest.mark.parametrize(
    "reply", [iter("B"), io.StringIO("B"), {"text": "B"}, ["B"], b"B", object()]
)
def test_any_other_object_is_an_error(live, table, reply):
    for kind in table, free_form(table):
        with pytest.raises(InputError, match=f"'small' is of type {type(reply).__name__};"):
            live(kind).decide(lambda _: reply)


def test_a_verbatim_table_stays_verbatim(live, table):
    decision = live(replace(table, rule=AnswerRule())).decide(
        {"small": ("b", 1), "medium": ("B", 1)}.get
    )
    assert [call.vote for call in decision.calls] == [None, "B"]


def test_free_form_answers_come_back_as_first_given(live, table):
    replies = {"small": ("Paris.", 0.1), "medium": ("Rome", 0.1), "large": ("paris", 0.1)}
    whole = replace(free_form(table), rule=AnswerRule("none", "normal"))
    decision = live(whole).decide(replies.get)
    assert (decision.answer, decision.reply) == ("Paris.", "paris")


def test_a_policy_fitted_on_scores_hands_the_reply_on_unread(live, table):
    essay = {"text": "..."}
    replies = {"small": ("poor", 0.1), "medium": (essay, 1)}
    assert live(scores_only(table)).decide(replies.get).answer is essay


def test_a_policy_fitted_on_scores_never_hands_on_a_blank_reply(live, table):
    decision = live(scores_only(table)).decide({"small": (" ", 1), "medium": ("Yes", 1)}.get)
    assert (decision.answer, decision.reply, decision.spend) == ("Yes", "Yes", 4)
    assert [call.agent for call in decision.unreadable] == ["small"]


def test_a_reply_without_confidence_gets_the_agents_usual_one(policy):
    assert policy.decide(lambda _: "B").asked == ("small", "medium")  # 0.5, then 0.95.


def test_a_failing_agent_is_masked_unbilled_and_logged(policy, caplog):
    decision = policy.decide(lambda agent: {"medium": ("B", 1)}[agent])
    assert (decision.answer, decision.asked, decision.spend) == ("B", ("medium",), 3)
    assert isinstance(decision.failed["small"], KeyError)
    assert "'small'" in caplog.text


def test_with_every_agent_down_or_unavailable_there_is_no_answer(policy):
    for decision in policy.decide(lambda _: 1 / 0), policy.decide(lambda _: "B", available=[]):
        assert (decision.answer, decision.probability, decision.asked) == (None, 0, ())


def test_adecide_runs_a_steps_calls_together_and_replaces_a_late_agent(choose, table):
    judge = SoloJudge.fit(Items.of(replace(table, confidence=None)))
    policy = LivePolicy.of(choose(table, (Panel(np.arange(3), 2, judge), 1.0)))
    events = []

    async def ask(agent):
        events.append(agent)
        try:
            await asyncio.sleep(3600 if agent == "small" else 0)
        finally:
            events.append(f"{agent} ends")
        return "B"

    decision = asyncio.run(policy.adecide(ask, timeout=0.3))
    assert events == ["small", "medium", "medium ends", "small ends", "large", "large ends"]
    assert (decision.answer, decision.spend, list(decision.failed)) == ("B", 14, ["small"])


def test_a_mix_keeps_its_shares_and_a_seed_fixes_the_coin(choose, cascade, table):
    policy = LivePolicy.of(choose(table, (cascade(table), 0.7), (cascade(table, (2, 1, 0)), 0.3)))

    def first_asked():
        return [policy.decide(lambda _: ("B", 1), seed=seed).asked[0] for seed in range(1000)]

    assert first_asked().count("small") == pytest.approx(700, abs=45)
    assert first_asked() == first_asked()


@pytest.mark.parametrize(
    "ask, options, message",
    [
        (lambda _: ("B", 80), {}, "confidence of 'small' must be from 0 to 1"),
        (lambda _: ("B", "high"), {}, "confidence"),
        (lambda _: Reply("B", cost=-1), {}, "cost"),
        (lambda _: ("B",), {}, "tuple of 1"),
        (lambda _: asyncio.sleep(0), {}, "adecide"),
        ("B", {}, "must be a function"),
        (str, {"timeout": 0}, "timeout"),
        (str, {"available": ["tiny"]}, "no agent 'tiny'"),
    ],
)
def test_mistakes_in_the_calling_code_are_raised_not_masked(policy, ask, options, message):
    with pytest.raises(InputError, match=message):
        policy.decide(ask, **options)
