import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxdeleg as jd
from jaxdeleg.serve import replay
from jaxdeleg.sweeps.verdict import crossfit
from jaxdeleg.tables import synthetic

AGENTS, CLASSES = np.array(["small", "medium", "large"]), np.array(["ant", "bee", "cat", "dog"])


def rows(seed, skill=(0.8, 0.7, 0.92), items=4000):
    table = synthetic(skill, [1, 5, 20], items=items, confidence=True, seed=seed)
    item, agent = np.divmod(np.arange(3 * items), 3)
    cells = {name: getattr(table, name).ravel() for name in ("confidence", "cost")}
    return pd.DataFrame(
        {"item": item, "agent": AGENTS[agent], "answer": CLASSES[table.answer.ravel()]}
        | {"label": CLASSES[table.label[item]], "group": np.array(["a", "b"])[item % 2]}
        | {"latency": 1234.5 * (agent + 1), **cells}
    )


@pytest.fixture(scope="module")
def home(command, tmp_path_factory):
    """A folder with a finished run in `out`, whose table is gone."""
    folder = tmp_path_factory.mktemp("private")
    rows(0).to_csv(folder / "table.csv", index=False)
    options = "--policies", "cascade,best-single", "--seeds", 4, "--out", "out"
    ending = command(folder, "run", folder / "table.csv", *options, columns=80)
    assert (ending.status, ending.err) == (0, "")
    (folder / "table.csv").unlink()
    (folder / "printed.txt").write_text(ending.out, "utf-8")
    return folder


def figures(folder):
    return jd.load_results(folder).attrs["savings"]


def test_each_policy_takes_one_line_of_80_columns_with_its_latency(home):
    lines = (home / "printed.txt").read_text("utf-8").splitlines()
    policies = [line.split() for line in lines if line.startswith("cascade ")]
    assert [len(cells) for cells in policies] == [11] * 3
    assert max(len(line) for line in lines if str(home) not in line) <= 80


def test_the_page_names_the_table_but_not_its_folder_and_has_the_cascades_rule(home):
    page = (home / "out/report.html").read_text("utf-8")
    assert "<title>jaxdeleg: table.csv</title>" in page and home.name not in page
    assert "confidence is at least" in page and "calls on every one of these items" in page


def test_recommend_repeats_the_verdict_without_a_table_or_a_fit(command, home, monkeypatch):
    monkeypatch.setattr(crossfit, "run_jobs", None)
    assert command(home, "recommend", "out", "--out", "same").status == 0
    assert figures(home / "same") == figures(home / "out")
    for name in ("policy/policy.json", "summary.csv", "groups.csv", "ladder/ladder.safetensors"):
        assert (home / "same" / name).read_bytes() == (home / "out" / name).read_bytes()


def test_recommend_changes_what_is_given_and_keeps_the_rest(command, home):
    def again(source, out, *options):
        assert command(home, "recommend", source, "--out", out, *options).status == 0
        return figures(home / out)

    assert again("out", "wide", "--margin", 0.05)["saving"] > figures(home / "out")["saving"] + 0.05
    tight = again("wide", "tight", "--budget", 2, "--baseline", "small")
    assert (tight["margin"], tight["baseline"]) == (0.05, "small") and 1.5 < tight["cost"] <= 2
    assert jd.load_policy(home / "tight/policy").goal == ("small", 0.05, None)
    assert again("tight", "free", "--budget", "none")["budget"] is None
    assert again("out", "row", "--policy", "best-single", "--cost-weight", 0.3)["cost"] == 1
    assert jd.load_policy(home / "row/policy").decide(lambda agent: "ant").asked == ("small",)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["missing"], "there is no run.json"),
        (["out", "--policy", "dqn", "--cost-weight", 0.1], "no offline policy 'dqn'"),
        (["out", "--policy", "cascade", "--cost-weight", 7], "no cost weight '7.0'"),
        (["out", "--policy", "cascade"], "give both"),
        (["out", "--baseline", "gpt"], "'gpt' is not one of the agents"),
        (["out", "--max-latency", 1], "the quickest, 'small', has a 95th percentile of 1,234"),
    ],
)
def test_a_bad_request_ends_in_one_line_and_leaves_nothing(command, home, arguments, cause):
    assert cause in command(home, "recommend", *arguments, "--out", "never").refusal
    assert not (home / "never").exists()


def test_recommend_says_what_old_or_damaged_results_lack(command, home, tmp_path):
    (old,) = {
        path.parent for path in (Path(__file__).parents[1] / "stored").glob("version_1/**/run.json")
    }
    assert "make them again" in command(tmp_path, "recommend", old, "--out", "new").refusal
    shutil.copytree(home / "out", tmp_path / "out")
    (tmp_path / "out/ladder/ladder.safetensors").write_bytes(b"")
    assert "changed after saving" in command(tmp_path, "recommend", "out", "--out", "new").refusal


@pytest.fixture
def evaluate(command, home, tmp_path):
    def evaluate(frame, *options):
        frame.to_csv(tmp_path / "new.csv", index=False)
        ending = command(tmp_path, "evaluate", home / "out/policy", "new.csv", *options)
        return ending.status, json.loads(ending.out) if "--json" in options else ending

    return evaluate


def test_a_policy_does_on_new_items_what_its_verdict_said(evaluate, home):
    (status, found), said = evaluate(rows(1), "--json"), figures(home / "out")
    assert (status, found["baseline"], found["items"]) == (0, "large", 4000)
    assert found["saving"] == pytest.approx(said["saving"], abs=0.02)
    assert found["difference"] == pytest.approx(said["difference"], abs=0.015)
    assert sorted(group["group"] for group in found["groups"]) == ["a", "b"]
    assert "Saving" in evaluate(rows(1))[1].out


def test_figures_are_those_of_live_calls_whatever_the_tables_order_and_classes(home):
    frame = rows(2, items=300)
    frame.loc[::7, "answer"], frame.loc[::11, "confidence"] = "aardvark", np.nan
    table = jd.load(frame, agents=["large", "small", "medium"])
    saved = jd.load_policy(home / "out/policy")
    policy = jd.serve.LivePolicy([saved.parts[0]._replace(share=1.0)], saved.roster, saved.goal)
    decisions = [replay(policy, table, item) for item in range(300)]
    right = [
        made.answer == table.vocabulary[label]
        for made, label in zip(decisions, table.label, strict=True)
    ]
    found = jd.report.evaluate(policy, table)
    assert found.accuracy == pytest.approx(np.mean(right))
    assert found.cost == pytest.approx(np.mean([made.spend for made in decisions]))


def test_an_agent_that_got_worse_breaks_the_margin_and_the_exit_status_says_so(evaluate):
    frame = rows(1)
    frame.loc[(frame.agent == "small") & (frame.group == "b"), "answer"] = "ant"
    status, found = evaluate(frame, "--json")
    assert (status, found["status"]) == (1, "broken")
    assert [loss[:9] for loss in found["losses"] if "group" in loss] == ["group 'b'"]
    assert [group["group"] for group in found["groups"]] == ["b", "a"]


def test_todays_prices_count_and_the_saved_ones_stand_in(evaluate, tmp_path):
    usual = evaluate(rows(1), "--json")[1]
    assert evaluate(rows(1).drop(columns="cost"), "--json")[1]["cost"] == usual["cost"]
    pd.DataFrame({"agent": AGENTS, "cost": [2, 10, 40]}).to_csv(
        tmp_path / "prices.csv", index=False
    )
    today = evaluate(rows(1), "--json", "--agents", "prices.csv")[1]
    assert (today["cost"], today["baseline_cost"]) == pytest.approx((2 * usual["cost"], 40))


def test_missing_rows_neither_prove_nor_break_the_margin(evaluate):
    frame = rows(1)
    failed = (frame.agent == "small") & (frame.answer != frame.label)
    status, found = evaluate(frame[~failed], "--json")
    assert (status, found["status"], found["unknown"]) == (0, "unclear", failed.sum())
    assert "there are none of 'small'" in evaluate(frame[frame.agent != "small"])[1].refusal


def test_a_table_without_labels_needs_a_reference_which_the_policy_remembers(command, tmp_path):
    rows(0).drop(columns="label").to_csv(tmp_path / "old.csv", index=False)
    rows(1).drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    run = "run", "old.csv", "--policies", "cascade,best-single", "--seeds", 4, "--out", "out"
    assert "--reference" in command(tmp_path, *run).refusal
    assert command(tmp_path, *run, "--reference", "large", "--margin", 0.1).status == 0
    said = figures(tmp_path / "out")
    assert (said["status"], said["reference"]) == ("shown", "large")
    found = json.loads(command(tmp_path, "evaluate", "out/policy", "new.csv", "--json").out)
    assert (found["margin"], found["baseline_accuracy"]) == (0.1, 1)
    assert found["accuracy"] == pytest.approx(said["accuracy"], abs=0.015)
