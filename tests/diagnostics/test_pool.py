from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from small_tables import free_form, scores_only

import jaxdeleg as jd
from jaxdeleg import report
from jaxdeleg.diagnostics import pool
from jaxdeleg.diagnostics.subsample import first_answers
from jaxdeleg.tables import synthetic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def of_agents(table, agents):
    cells = {
        name: getattr(table, name)[:, agents] for name in ("answer", "available", "score", "cost")
    }
    return replace(table, **cells, agents=tuple(f"<b>{each}" for each in range(len(agents))))


def test_copies_are_one_voice_and_strangers_are_many():
    table = synthetic([0.7] * 4, items=3000)
    assert jd.diagnose(table).voices == approx(4, abs=0.3)
    copies = jd.diagnose(of_agents(table, [0, 0, 0]))
    assert (copies.voices, copies.kstar, copies.focal_diversity) == approx((1, 1, 0))
    assert sorted(copies.agents.verdict) == ["covers for others", "redundant", "redundant"]
    scores = jd.diagnose(scores_only(of_agents(table, [0, 0])))
    assert sorted(scores.agents.verdict) == ["covers for others", "redundant"]
    twins = jd.diagnose(of_agents(table, [0, 1, 0])).agents
    assert (twins.closest["<b>0"], twins.correlation["<b>0"]) == ("<b>2", approx(1))


def test_verdicts_weigh_the_gain_against_the_price():
    table = synthetic([0.8, 0.8, 0.8, 0.25], [0.01, 0.01, 1, 0.01], items=4000)
    found = jd.diagnose(table, cost_weight=0.3)
    verdicts = found.agents.verdict.sort_index().tolist()
    assert verdicts == ["earns its price", "earns its price", "too dear", "redundant"]
    assert found.agents.credit.sum() == approx(found.coverage)


@pytest.mark.parametrize("form", [lambda table: table, free_form])
def test_gains_match_voting_again_without_each_agent(form):
    table = form(synthetic([0.8, 0.6, 0.6, 0.2], items=120, classes=5, coverage=0.6))
    weights = pool.vote_weights(first_answers(table), 0)

    def mark(item, voters):
        totals = {}
        for agent in voters:
            answer = table.answer[item, agent, 0]
            totals[answer] = totals.get(answer, 0) + weights[item, agent]
        best = [each for each, total in totals.items() if total > max(totals.values()) - 1e-9]
        return best.count(table.label[item]) / len(best) if best else table.num_classes / 25

    voters = [set(np.flatnonzero(row)) for row in table.available[..., 0]]
    found = jd.diagnose(table)
    assert found.vote == approx(np.mean([mark(*each) for each in enumerate(voters)]))
    for agent, name in enumerate(table.agents):
        gains = [
            mark(i, all_) - mark(i, all_ - {agent})
            for i, all_ in enumerate(voters)
            if agent in all_
        ]
        assert found.agents.gain[name] == approx(np.mean(gains))


def test_no_item_weighs_its_own_votes():
    table = first_answers(synthetic([0.8, 0.6], items=40))
    score = table.score.copy()
    score[7] = 1 - score[7]
    before, after = (pool.vote_weights(each, 0) for each in (table, replace(table, score=score)))
    assert (before[7] == after[7]).all()
    assert (before != after).any()


def test_scores_alone_bound_the_gain_and_one_agent_is_one_voice():
    table = synthetic([0.8, 0.6], items=500)
    found = jd.diagnose(scores_only(table))
    assert found.agents.gain["agent-0"] == approx((table.score[:, 0] > table.score[:, 1]).mean())
    assert (set(found.agents.verdict), "vote" in found.sentence) == ({"unclear"}, False)
    for alone in (of_agents(table, [0]), scores_only(of_agents(table, [0]))):
        found = jd.diagnose(alone)
        assert (found.voices, found.agents.verdict.item()) == (1, "earns its price")
        assert "The only agent" in str(found)
    assert np.isnan(jd.diagnose(synthetic([1, 1], items=9)).voices)


def test_large_tables_are_sampled(monkeypatch):
    monkeypatch.setattr(pool, "MAX_ITEMS", 400)
    monkeypatch.setattr(pool, "MAX_AGENTS", 150)
    found = jd.diagnose(synthetic([0.7] * 200, items=600, coverage=0.03, samples=2))
    assert (found.items, len(found.agents)) == (400, 150)
    assert found.size == approx(5, abs=0.5)
    for words in ("400 of 600 items", "50 agents", "first sample"):
        assert words in str(found)


def test_the_report_shows_the_pool_with_names_as_text():
    table = of_agents(synthetic([0.9, 0.6], items=60), [0] * 9 + [1] * 9)
    result = jd.sweep(table, ["best-single"], cost_weights=[0.1], seeds=1)
    page = report.render(result, result.savings())
    section = page.split('<section id="pool">')[1].split("</section>")[0]
    assert jd.diagnose(table).sentence in section
    assert ("&lt;b&gt;1 (1.00)" in section, "<b>" in section) == (True, False)
    assert "Of all 18 agents" in section
