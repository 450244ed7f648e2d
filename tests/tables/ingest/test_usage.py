import pandas as pd
import pytest

from jaxdeleg.tables import load

PRICES = pd.DataFrame({"agent": ["a"], "input_price": [1e6], "output_price": [1e7]})


def rows(last, answer="B", **more):
    """Three answers of one agent, of which the first two cost 30 and 70."""
    tokens = {"input_tokens": [10, 30, last], "output_tokens": [2, 4, last]}
    answers = {"item": [1, 2, 3], "agent": "a", "answer": ["B", "B", answer], "label": "B"}
    return pd.DataFrame(answers | tokens | more)


@pytest.mark.parametrize("last", [0, None])
def test_an_answer_without_tokens_costs_its_agents_mean(last):
    table = load(rows(last), agents=PRICES)
    assert table.cost.ravel() == pytest.approx([30, 70, 50])
    assert any("mean usage: 1 answer" in note for note in table.notes)


@pytest.mark.parametrize("given, charged", [(0, 2), (None, 2), (9, 9)])
def test_its_own_cost_holds_unless_that_is_missing_too(given, charged):
    assert load(rows(0, cost=[1, 3, given])).cost.ravel().tolist() == [1, 3, charged]


def test_a_call_that_gave_nothing_and_used_nothing_is_free():
    assert load(rows(0, answer=""), agents=PRICES).cost.ravel() == pytest.approx([30, 70, 0])


def test_an_agent_that_never_reports_tokens_cannot_be_priced_by_them(refusal):
    silent = rows(0, input_tokens=0, output_tokens=0)
    assert "no count of input tokens" in refusal(silent, agents=PRICES)
