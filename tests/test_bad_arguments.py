"""Whatever an argument holds, a call works or ends in one line."""

import io
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from sample_files import LONG, STORED

import jaxdeleg as jd
from jaxdeleg.cli import main
from jaxdeleg.games.game_files import read_batch, read_nfg
from jaxdeleg.storage.paths import claim_folder
from jaxdeleg.sweeps import driver

PATHS = ["", ".", "file", "file/inside", "n" * 300, "~no-such-user/a"]
VALUES = [*PATHS, "a\0b", None, -1, 1.5, float("nan"), 10**30, b"a", [], [[1]], {"small": "a"}]
WORDS = [*PATHS, "-1", "nan", "9" * 5000, "a=" + "[" * 500]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has a file in it, and stops a sweep once its arguments have passed."""

    def stop(*arguments):
        raise jd.InputError("the arguments have passed")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "run_jobs", stop)
    (tmp_path / "file").write_text("mine")
    (tmp_path / "table.csv").write_bytes(LONG)


def test_arguments_of_any_type():
    table, policy = jd.load(STORED / "answers.csv"), jd.load_policy(STORED / "cascade")
    sweep = {"table": table, "policies": "best-single", "seeds": 1}
    calls = [
        (jd.load, {"source": "table.csv"}, "source agents columns cells metric features encoder"),
        (jd.aggregate, {"source": "table.csv"}, "method use_labels seed smoothing unknown"),
        (jd.sweep, sweep, "table policies cost_weights seeds grid checkpoint"),
        (jd.load_policy, {"folder": STORED / "cascade"}, "folder agents classes"),
        (jd.load_results, {"folder": STORED / "results"}, "folder part"),
        (jd.paper_table, {}, "summary"),
        (jd.tables.describe, {}, "table"),
        (jd.tables.synthetic, {"skill": [0.5]}, "skill cost items classes samples coverage seed"),
        (policy.decide, {"ask": lambda agent: "A"}, "ask timeout available seed"),
        (claim_folder, {}, "folder"),
        (read_nfg, {}, "path"),
        (read_batch, {}, "path"),
    ]
    for function, usual, names in calls:
        for name in names.split():
            refused = 0
            for value in VALUES:
                try:
                    function(**usual | {name: value})
                except jd.InputError as error:
                    assert "\n" not in str(error)
                    refused += "have passed" not in str(error)
            assert refused or name in ("use_labels", "seed"), (function, name)


@pytest.mark.parametrize(
    "command, options",
    [
        ("inspect table.csv", "--agents --columns --cells --blank"),
        ("aggregate table.csv --out a.csv", "--out --method --ties --seed --iterations"),
        ("run table.csv", "--out --cost-weights --seeds --grid --margin --budget --features"),
    ],
)
def test_options_of_any_text(monkeypatch, capsys, command, options):
    for option in options.split():
        for word in WORDS:
            monkeypatch.setattr(sys, "argv", ["jaxdeleg", *command.split(), option, word])
            with pytest.raises(SystemExit) as ended:
                main()
            assert (ended.value.code, capsys.readouterr().err.count("\n")) in [(0, 0), (2, 1)]


def test_a_terminal_without_the_letters_of_a_name_gets_their_codes(tmp_path, monkeypatch):
    (tmp_path / "wide.csv").write_text("item,模型\n1,A\n", encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["jaxdeleg", "inspect", "wide.csv"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    with suppress(SystemExit):
        main()
    assert rb"\u6a21\u578b" in shown.getvalue()


def test_a_closed_pipe_ends_the_command_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", "from jaxdeleg.cli import main; main()", "inspect", "--json"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (1, b"")
