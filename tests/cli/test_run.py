import csv
import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import jaxdeleg as jd
from jaxdeleg.tables.splits import split

CHEAP, MIDDLE, DEAR = "=1+1", "[red]$x$\\nope{$", "<script>$\\nope$[red]"


@pytest.fixture(scope="module")
def finished(run, answers, tmp_path_factory):
    """A run without --out, beside the folder of an earlier one."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "jaxdeleg-out").mkdir()
    ending = run(folder, answers)
    assert (ending.status, ending.err) == (0, "")
    return folder / "jaxdeleg-out-2", ending.out


def test_a_run_writes_its_files_in_a_folder_of_its_own(finished):
    folder, printed = finished
    names = {each.name for each in folder.iterdir()}
    assert names >= {"results.csv", "summary.csv", "report.html", "policy", "run.json"}
    assert "Wrote jaxdeleg-out-2: " in printed and all(name in printed for name in names)
    assert not any((folder.parent / "jaxdeleg-out").iterdir())
    assert (folder / "frontier.png").read_bytes().startswith(b"\x89PNG")
    assert jd.load_policy(folder / "policy").decide(lambda agent: "=1+1").answer == "=1+1"


def test_results_are_the_chosen_agents_figures_on_test_items(finished, answers):
    found = pd.read_csv(finished[0] / "results.csv")
    assert list(found) == ["policy", "cost_weight", "seed", "accuracy", "cost", "asks", "utility"]
    table = jd.load(answers)
    # At weight 0.5 the three utilities are 0.55, 0.7 and 0.5.
    middle = [np.mean(table.items[split(table, seed).test].astype(int) % 10 < 8) for seed in (0, 1)]
    expected = [[0, seed, 1, 10, 1, 1] for seed in (0, 1)]
    expected += [[0.5, seed, each, 2, 1, each - 0.1] for seed, each in enumerate(middle)]
    np.testing.assert_allclose(found.drop(columns="policy"), expected, atol=1e-6)


def test_names_stay_text_in_the_terminal(finished):
    assert DEAR in finished[1] and "\x1b" not in finished[1]
    for group in ("<script>", "=1+1", "$x$", "[red]"):
        assert re.search(rf"^ ?{re.escape(group)} +\d", finished[1], re.MULTILINE)


def test_names_stay_text_in_the_page(finished):
    page = (finished[0] / "report.html").read_text()
    assert "<script" not in page
    assert all(f"<td>{html.escape(name)}</td>" in page for name in (CHEAP, MIDDLE, DEAR))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_names_as_text_and_draws_every_figure(finished, tmp_path):
    probe = """<script>onload = () => document.title = JSON.stringify(
        [document.scripts.length, [...document.images].map(each => each.naturalWidth),
         performance.getEntriesByType("resource").length, encodeURI(document.body.innerText)])
        </script>"""
    page = tmp_path / "report.html"
    # Without its policy against scripts, the page runs the probe, and would run a user's text.
    source = (finished[0] / "report.html").read_text("utf-8").replace("Content-Security-Policy", "")
    page.write_text(source + probe, "utf-8")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags = [*quiet.split(), "disable-component-update", "headless", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{each}" for each in flags), f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    scripts, widths, fetched, text = json.loads(re.search("<title>(.*)</title>", dom.stdout)[1])
    assert (scripts, fetched) == (1, 0) and len(widths) == 1 and all(widths)
    assert all(name in unquote(text) for name in (CHEAP, MIDDLE, DEAR))


def test_no_cell_of_a_csv_file_is_a_formula(finished):
    cells = {
        cell
        for path in finished[0].glob("*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert {"'=1+1", "<script>", "$x$", "[red]"} <= cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)


def test_the_baseline_and_the_budget_steer_the_recommendation(run, answers, finished, tmp_path):
    usual = json.loads((finished[0] / "run.json").read_text())["savings"]
    assert (usual["baseline"], usual["baseline_cost"], usual["budget"]) == (DEAR, 10, None)
    ending = run(tmp_path, answers, "--baseline", MIDDLE, "--budget", "1.5", "--out", "a/b")
    found = json.loads((tmp_path / "a/b/run.json").read_text())["savings"]
    assert (found["baseline"], found["baseline_cost"], found["budget"]) == (MIDDLE, 2, 1.5)
    assert 1 <= found["cost"] <= 1.5 < usual["cost"]
    assert "For a budget of 1.5 an item" in " ".join(ending.out.split())


@pytest.mark.parametrize("out", ["taken", "taken/results.csv", "taken/results.csv/inside"])
def test_nothing_is_overwritten(run, answers, tmp_path, out):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/results.csv").write_text("mine")
    assert out in run(tmp_path, answers, "--out", out).refusal
    assert [each.read_text() for each in (tmp_path / "taken").iterdir()] == ["mine"]


BAD_TABLES = {
    "no column for the agent": (lambda rows: rows.drop(columns="agent"), "agent"),
    "no labels": (lambda rows: rows.drop(columns="label"), "label"),
    "duplicate rows": (lambda rows: pd.concat([rows, rows[:1]]), "=1+1"),
    "negative price": (lambda rows: rows.replace({"cost": {2.0: -2.0}}), "-2"),
    "missing price": (lambda rows: rows.replace({"cost": {1.0: np.nan}}), "=1+1"),
    "too small": (lambda rows: rows[:27], "too small to split"),
}


@pytest.mark.parametrize("fault", BAD_TABLES)
def test_a_bad_table_ends_in_one_line_and_leaves_nothing(run, rows, tmp_path, fault):
    spoil, cause = BAD_TABLES[fault]
    spoil(rows).to_csv(tmp_path / "bad.csv", index=False)
    line = run(tmp_path, "bad.csv", "--out", "a/b").refusal
    assert "bad.csv" in line and cause in line
    assert [each.name for each in tmp_path.iterdir()] == ["bad.csv"]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["missing.csv"], "missing.csv"),
        (["--agents", "missing.csv"], "missing.csv"),
        (["--baseline", "[red]\x1b"], r"the baseline '[red]\x1b' is not one of the agents"),
        (["--budget", "-1"], "the budget must be a finite mean cost"),
        (["--budget", "cheap"], "--budget: 'cheap' is not a number"),
        (["--seeds", "0"], "seeds, not 0"),
        (["--cost-weights", "0.1,nan"], "not nan"),
        (["--policies", "best"], "there is no policy 'best'"),
    ],
)
def test_a_bad_option_ends_in_one_line_and_leaves_nothing(run, answers, tmp_path, arguments, cause):
    assert cause in run(tmp_path, answers, *arguments).refusal
    assert not any(tmp_path.iterdir())
