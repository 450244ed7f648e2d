"""The tables have the built-in table's shape, so that one compiled program serves most tests."""

import json
import re
import runpy
import sys
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import jaxdeleg as jd
from jaxdeleg.cli import main
from jaxdeleg.tables.splits import split

TABLE = jd.load()
SEEDS = 3
contract = partial(jd.contract, seeds=SEEDS)
SVM = TABLE.agents.index("kernel-svm")


def changed(accuracies, prices, blank=0.0, seed=0):
    """The built-in table's items, answered by independent agents. The first leaves some blank."""
    random, shape = np.random.default_rng(seed), TABLE.answer.shape
    right = random.random(shape) < np.array(accuracies)[:, None]
    answer = (TABLE.label[:, None, None] + ~right) % 10
    answer[:, 0][~right[:, 0] & (random.random(shape)[:, 0] < blank)] = -1
    cost = np.ones(shape) * np.array(prices)[:, None]
    cells = {"answer": answer.astype("int32"), "score": right * 1.0, "cost": cost}
    return replace(TABLE, agents=tuple("abcde"), confidence=np.ones(shape), **cells)


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(
            sys, "argv", ["jaxdeleg", "contract", f"--seeds={SEEDS}", *map(str, arguments)]
        )
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


def cascades(table, rows):
    """The accuracy and cost of every two-agent cascade, at every threshold, in plain NumPy."""
    score, cost, sure = (
        cells[rows, :, 0].astype(float) for cells in (table.score, table.cost, table.confidence)
    )
    for first, second in permutations(range(5), 2):
        order = sure[:, first].argsort()
        gained = (score[:, second] - score[:, first])[order].cumsum()
        spent = cost[order, second].cumsum()
        yield np.stack([score[:, first].sum() + gained, cost[:, first].sum() + spent]) / len(rows)


def fitted_rows(table, seed=0):
    parts = split(table, seed)
    return np.r_[parts.train, parts.validation]


def test_a_cascade_as_good_as_the_agent_means_it_is_not_induced(command):
    status, out, _ = command("--json")
    found, rows = json.loads(out), fitted_rows(TABLE)
    assert (status, found["verdict"], found["agent"]) == (0, "routed", "kernel-svm")
    assert ", then 'kernel-svm' on its least sure" in found["route"]
    accuracy, cost = np.hstack(list(cascades(TABLE, rows)))
    own, profit = TABLE.score[rows, SVM].mean(), found["payments"]["right"] * accuracy - cost
    assert profit.max() > found["premium"] + 10_000
    assert accuracy[profit.argmax()] >= own - 0.01
    assert (profit < found["premium"])[accuracy < own - 0.01].all()


def alone():
    """Agent e is the best. The others are so dear that no route saves anything."""
    return changed([0.3, 0.3, 0.3, 0.3, 0.9], [8, 8, 8, 8, 9])


def test_the_bonus_is_the_extra_cost_over_the_least_likely_lead():
    table = alone()
    result, rows = contract(table), fitted_rows(table)
    assert (result.verdict, result.agent) == ("induced", "e")
    labels = table.label[rows]
    lead = table.score[rows, 4, 0] - (labels == np.bincount(labels).argmax())
    least = lead.mean() - 3 * np.sqrt(lead.var() / len(rows) + 1 / len(rows) ** 2)
    assert result.payments == pytest.approx({"right": 9 / least, "wrong": 0, "no answer": 0})
    assert result.premium == pytest.approx(9 / least * table.score[rows, 4].mean() - 9)


def test_held_out_figures_are_those_of_the_test_items():
    table, pay = alone(), []
    for seed in range(SEEDS):
        rows = fitted_rows(table, seed)
        lead = table.score[rows, 4].mean() - np.bincount(table.label[rows]).max() / len(rows)
        pay.append(9 / lead * table.score[split(table, seed).test, 4].mean())
    assert contract(table).without_margin.pay.mean == pytest.approx(np.mean(pay))


def test_the_margin_makes_a_rule_hold_on_test_items():
    result = jd.contract(changed([0.3, 0.3, 0.3, 0.6, 0.9], [8, 8, 8, 3, 9]))
    assert result.held_out.holds.mean >= 0.8
    assert result.without_margin.holds.mean <= 0.75


def test_two_cheap_agents_that_check_each_other_are_a_route():
    result = contract(changed([0.8, 0.8, 0.3, 0.3, 0.9], [1, 1, 9, 9, 20]))
    route = result.options.loc[5]
    assert result.verdict == "routed"
    assert re.fullmatch("'[ab]' and '[ab]', then 'e' where they disagree", result.route)
    # They agree on 0.8 * 0.8 + 0.2 * 0.2 of the items, as their mistakes are all alike.
    assert route.cost == pytest.approx(2 + 0.32 * 20, abs=0.6)
    assert route.right == pytest.approx(0.64 + 0.32 * 0.9, abs=0.02)


def test_a_provider_routes_by_group():
    table, easy = changed([0.3, 0.3, 0.3, 0.2, 0.9], [8, 8, 8, 1, 9]), TABLE.label < 5
    table.score[easy, 3], table.answer[easy, 3] = 1, TABLE.label[easy, None]
    result = contract(replace(table, group=np.where(easy, "easy", "hard")))
    assert result.verdict == "routed" and "by their features" in result.route
    assert result.options.cost[5] == pytest.approx(5, abs=0.3)


def test_no_rule_pays_for_withholding_unsure_answers():
    # Only e leaves blanks, so pay for no answer would single it out. But d knows when it is wrong.
    table = changed([0.3, 0.3, 0.3, 0.7, 0.8], [8, 8, 8, 8, 9])
    table.answer[:, 4][table.score[:, 4] == 0] = -1
    table.confidence[:, 3] = table.score[:, 3]
    result, rows = contract(table), fitted_rows(table)
    right, _, silent = result.payments.values()
    withholding = np.where(table.score[rows, 3], right, silent).mean() - 8
    assert withholding <= result.premium


def test_test_labels_do_not_steer_the_rule():
    test, label, score = split(TABLE, 0).test, TABLE.label.copy(), TABLE.score.copy()
    label[test], score[test] = 3, 1 - score[test]
    before, after = contract(TABLE), contract(replace(TABLE, label=label, score=score))
    assert before.payments == after.payments
    assert before.options.equals(after.options)


def test_every_rule_is_incentive_compatible_and_voluntary():
    random, induced = np.random.default_rng(0), 0
    for seed in range(6):
        table = changed(random.uniform(0.2, 0.95, 5), random.random(5), blank=0.7, seed=seed)
        result = contract(table)
        if result.payments is not None:
            induced += 1
            parts, (right, wrong, silent) = split(table, 0), result.payments.values()
            pay = np.select([table.score == 1, table.answer < 0], [right, silent], wrong)
            profit = (pay - table.cost)[np.r_[parts.train, parts.validation], :, 0].mean(0)
            assert profit.argmax() == result.wanted
            assert profit.max() >= silent >= 0
    assert induced > 3


@pytest.mark.parametrize(("blank", "paid"), [(0.005, False), (0.9, True)])
def test_no_answer_is_paid_for_only_if_that_saves_something(blank, paid):
    table = changed([0.8, 0.7, 0.3, 0.3, 0.3], [2, 1, 1, 1, 1], blank)
    assert (contract(table).payments["no answer"] > 0) == paid


@pytest.mark.parametrize(
    ("accuracy", "price", "verdict", "words"),
    [
        (0.76, 8, "too close", "cannot tell 'e' .* from 'd'"),
        (0.9, 8, "impossible", "No payment can induce 'e' .*'d' .* costs no more"),
        (0.99, 9.1, "impossible", "makes a dearer one more profitable"),
    ],
)
def test_it_says_why_there_is_no_rule(accuracy, price, verdict, words):
    result = contract(changed([0.3, 0.4, 0.5, accuracy, 0.8], [1, 2, 3, price, 9]), "e")
    assert (result.verdict, result.payments, result.expected_pay) == (verdict, None, None)
    assert re.search(words, str(result))
    assert "The most accurate agent that a rule can induce" in str(result)
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["premium"] is None


@pytest.mark.parametrize(
    ("value", "agent"), [(1, "a blind guess"), (1e3, "decision-tree"), (1e8, "kernel-svm")]
)
def test_the_value_of_a_right_answer_picks_the_agent(value, agent):
    result = contract(TABLE, value=value)
    assert result.agent == agent
    assert ("no agent is worth its pay" in str(result)) == (value == 1)


def test_an_agent_with_few_rows_is_left_out():
    six = {
        name: np.concatenate([getattr(TABLE, name), getattr(TABLE, name)[:, :1]], 1)
        for name in ("answer", "available", "score", "cost", "confidence")
    }
    six["available"][5:, -1] = False
    table = replace(TABLE, agents=(*TABLE.agents, "rare"), **six)
    assert contract(table).notes == ["Left out, with fewer than 30 scored items: 'rare'."]
    with pytest.raises(jd.InputError, match="'rare' has 5 scored items"):
        contract(table, "rare")


def test_the_command_starts_with_the_rule(command):
    status, out, _ = command()
    assert status == 0 and out.startswith("No rule safely makes the provider use 'kernel-svm'")
    assert re.search(r"Splits with a rule +3 of 3 +3 of 3", out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--agent", "nobody"], "no agent 'nobody'"),
        (["--value", "much"], "--value: 'much' is not a number"),
        (["--value", "0"], "value must be above 0"),
        (["--margin", "nan"], "margin must be at least 0"),
        (["--seeds", "0"], "seeds, not 0"),
        (["no-such-table.csv"], "no-such-table.csv"),
    ],
)
def test_bad_input_ends_in_one_line(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_the_example_draws_its_picture(tmp_path, monkeypatch, capsys):
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "pay_a_provider.py")
    monkeypatch.chdir(tmp_path)
    example["main"](margins=(0, 3), seeds=SEEDS)
    assert "To get its accuracy" in capsys.readouterr().out
    assert (tmp_path / "pay_a_provider.png").read_bytes().startswith(b"\x89PNG")
