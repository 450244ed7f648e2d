import json

import pandas as pd
import pytest

from jaxdeleg.tables import load
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.prices import call_prices
from jaxdeleg.tables.ingest.sources import read_agents

ANSWERS = """item,agent,answer,prompt_tokens,completion_tokens
1,a,x,1000,100
1,b,x,2000,500
1,c,y,,
"""


@pytest.fixture
def answers(write):
    return write(ANSWERS, "folder/answers.csv")


def test_without_prices_each_call_costs_one(answers):
    table = load(answers)
    assert (table.priced, table.cost.ravel().tolist()) == (False, [1, 1, 1])


def test_a_table_of_agents_selects_orders_and_prices_them(answers, write):
    for agents in write("Model;Price (USD)\nC;0,5\na;0\n"), {"c": 0.5, "a": 0}:
        table = load(answers, agents=agents)
        assert (table.agents, table.priced) == (("c", "a"), True)
        assert table.cost.ravel().tolist() == [0.5, 0]
        assert table.answer.ravel().tolist() == [1, 0]


# a: 1000 x 2 + 100 x 10 = 3000 millionths. b: 2000 x 1 + 500 x 4 = 4000 millionths.
@pytest.mark.parametrize(
    "prices",
    [
        "agent,input_price,output_price\na,2,10\nb,1,4",
        "agent,Input ($/1M tokens),Output ($/1M tokens),max_input_tokens\na,2,10,9\nb,1,4,9",
        "agent,prompt_cost_per_1k,completion_cost_per_1k\na,0.002,0.01\nb,0.001,0.004",
        "agent,input_cost_per_token,output_cost_per_token\na,2e-6,1e-5\nb,1e-6,4e-6",
        "agent,cost,input_per_mtok,output_per_mtok\na,0.003,,\nb,0.002,1,0",
    ],
)
def test_token_prices_are_charged_on_each_answers_own_counts(answers, write, prices):
    assert load(answers, agents=write(prices)).cost.ravel() == pytest.approx([0.003, 0.004])


def test_given_prices_replace_the_tables_own_and_names_alone_keep_them(write):
    path = write("item,agent,answer,cost\n1,a,x,5\n2,a,x,7\n1,b,x,\n")
    assert load(path, agents={"a": 2}).cost.ravel().tolist() == [2, 2]
    assert load(path, agents=["a"]).cost.ravel().tolist() == [5, 7]
    assert load(path, agents=write("agent\na\n", "a.csv")).cost.ravel().tolist() == [5, 7]


def test_costs_for_only_some_agents_name_the_others(answers, write, refusal):
    write("agent,cost\na,\nb,3\n", "folder/agents.csv")
    assert "agents.csv: no price for 'a', 'c'" in refusal(answers.parent)
    assert load(answers.parent, agents=["b"]).cost.item() == 3
    assert not load(answers.parent, ignore_costs=True).priced


@pytest.mark.parametrize(
    "prices, expected",
    [
        ("agent,cost\na,1\nb,-2\n", "row 3: cost '-2' of 'b' is negative"),
        ("agent,cost\na,1\nb,\n", "no price for 'b'"),
        ("agent,cost\na,1\na,2\n", "row 3: agent 'a' is listed twice"),
        ("agent,cost\nz,1\n", "row 2: the agent 'z' has no answers"),
        ("cost\n1\n", "no agent column"),
        ("agent,input_price\na,1\n", "no price per million output tokens"),
        ("agent,input_price,output_price\na,1,\n", "no price for 'a'"),
        ("agent,input_price,output_price\nc,1,1\n", "row 4: no count of input tokens"),
        ("agent,price_per_million_tokens\na,1\n", "cannot tell what the column"),
    ],
)
def test_bad_prices_are_refused(answers, write, refusal, prices, expected):
    message = refusal(answers, agents=write(prices, "prices.csv"))
    assert expected in message
    assert "prices.csv" in message


@pytest.mark.parametrize("cost, expected", [("-1", "is negative"), ("", "the cost is missing")])
def test_a_bad_cost_of_one_answer_is_refused(write, refusal, cost, expected):
    message = refusal(write(f"item,agent,answer,cost\n1,a,x,1\n2,a,x,{cost}\n"))
    assert "row 3" in message
    assert expected in message


@pytest.mark.parametrize(
    "header, a",
    [
        ("input $/token,output $/token", "2e-6,1e-5"),
        ("Input (USD/tok),Output (USD/tok)", "2e-6,1e-5"),
        ('"Input / 1,000 tokens","Output / 1,000 tokens"', "0.002,0.01"),
        ("inputPricePer1M,outputPricePer1M", "2,10"),
    ],
)
def test_the_unit_of_a_price_is_read_from_its_name(answers, write, header, a):
    table = load(answers, agents=write(f"model,{header}\na,{a}"))
    assert table.cost.item() == pytest.approx(0.003)


def test_a_price_per_token_under_a_name_without_a_unit_is_refused(answers, write, refusal):
    prices = write("agent,input_price,output_price\na,2e-6,1e-5")
    assert "very little for a million tokens" in refusal(answers, agents=prices)


# 400 fresh tokens x 2 + 600 cached x (0.5, or else 2) + 100 x 10, in millionths.
@pytest.mark.parametrize("cached_price, expected", [("0.5", 2100e-6), ("", 3000e-6)])
def test_cached_tokens_are_a_part_of_the_input(write, refusal, cached_price, expected):
    rows = "item,agent,answer,input_tokens,output_tokens,cached_tokens\n"
    rows += "1,a,x,1000,100,600\n2,a,x,1000,100,\n"
    prices = f"agent,input_price,cached_input_price,output_price\na,2,{cached_price},10"
    prices = write(prices, "prices.csv")
    assert load(write(rows), agents=prices).cost.ravel() == pytest.approx([expected, 0.003])
    assert "more than the input" in refusal(write(rows.replace("600", "6000")), agents=prices)


def test_a_price_list_may_hold_more_models_but_a_slip_drops_no_agent(answers, write, refusal):
    others = "".join(f"other-{n},on request\n" for n in range(9)) + "other-1,2\n"
    table = load(answers, agents=write(f"agent,cost\nc,3\n{others}a,1\nb,2"))
    assert (table.agents, table.cost.ravel().tolist()) == (("c", "a", "b"), [3, 1, 2])
    assert "no price for 'b'" in refusal(answers, agents=write(f"agent,cost\nc,3\n{others}a,1"))
    assert "'bb' has no answers" in refusal(answers, agents={"a": 1, "bb": 2})
    assert "'d' has no answers" in refusal(answers, agents=["a", "b", "c", "d"])


def test_litellms_price_file(write, refusal):
    def model(price, **more):
        return {"input_cost_per_token": price, "output_cost_per_token": 0, "mode": "chat"} | more

    prices = {
        "sample_spec": model(0, max_tokens="a remark", search_context_cost_per_query={"low": 0}),
        "fallbacks": {"rules": [{"name": "any-model", "pattern": ".*"}]},
        "tw/two": model(3e-3),
        "paint": {"output_cost_per_image": 1, "input_cost_per_pixel": 1},
        "one": model(1e-3, cache_read_input_token_cost=1e-4, input_cost_per_token_batches=5e-4),
        "azure/one": model(2e-3),
        "host/two": model(9),
        "host/three": model(1),
        "other/three": model(2),
    }
    path = write(json.dumps(prices, indent=4), "prices.json")
    rows = pd.DataFrame(
        {"item": 1, "agent": ["openai:chat:one", "azure/one", "two"], "answer": "x"}
    )
    rows = rows.assign(input_tokens=1000, cached_tokens=500, output_tokens=1)
    assert load(rows, agents=path).cost.ravel() == pytest.approx([3, 0.55, 2])
    assert "any of 'host/three', 'other/three'" in refusal(
        rows[:1].assign(agent="three"), agents=path
    )


def test_a_list_of_exact_names_selects_no_other_providers_agent():
    rows = pd.DataFrame({"item": 1, "agent": ["one", "azure/one"], "answer": "x"})
    assert load(rows, agents={"one": 1}).agents == ("one",)


def test_only_an_agent_that_pays_by_the_call_alone_has_a_price_of_a_call(write):
    path = write("agent,cost,input_price,output_price\nb,2,,\nA,1,1,1\nc,,,")
    prices = call_prices(read_agents(path, Options()), ["a", "b", "c", "d"])
    assert list(prices.items()) == [("b", 2), ("a", None), ("c", None)]


def test_prices_that_were_not_used_or_were_assumed_get_a_note(write):
    rows = pd.DataFrame({"item": [1], "agent": "host/a", "answer": "x"})
    prices = write("agent,cost,batch_price,image_price\na,2,1,\nb,3,1,1", "p.csv")
    notes = " ".join(load(rows, agents=prices).notes)
    assert "were not used: 'batch_price'." in notes
    assert "'host/a' has the price of 'a'" in notes and "1 agent without answers" in notes
