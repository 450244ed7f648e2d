"""Plug-ins, grids, Ctrl-C, and several devices and processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest

import jaxdeleg as jd

# A shell's background job, and all that it starts, would otherwise ignore Ctrl-C.
HEED_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
COMMAND = [sys.executable, "-c", f"{HEED_CTRL_C}; from jaxdeleg.cli import main; main()", "run"]
MODULE = """
import os, time
import jax
from own_policies import Ask

class Slow:
    def fit(self, train, validation, params, key):
        if "STALL" in os.environ:
            jax.debug.callback(lambda: time.sleep(600))
        return Ask(0), {}

class Broken:
    def fit(self, train, validation, params, key):
        return 1 / 0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with a user's module."""
    (tmp_path / "Mine.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    sys.modules.pop("Mine", None)


@contextmanager
def started(command, folder, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_users_policy_that_wins_is_reported_though_it_cannot_be_saved(run, answers, folder):
    cheap, best = map(jd.load(answers).agents.index, ["=1+1", "[red]$x$\\nope{$"])
    options = ["--policies", "own_policies:Ask", "--grid", f"own_policies:Ask.agent={cheap},{best}"]
    ending = run(folder, answers, *options, "--budget", "2", "--out", "out")
    reason = "It was not saved (this policy cannot be saved: the format has no type Ask)"
    assert ending.status == 0 and reason in " ".join(ending.out.split())
    assert reason in (folder / "out/report.html").read_text()
    assert not (folder / "out/policy").exists()
    grid = jd.load_results(folder / "out", "grid")
    assert len(grid) == 8 and grid.attrs["recommended"]["saved"] is False
    assert set(grid.query("chosen and cost_weight == 0").agent) == {best}
    assert set(grid.policy) == {"own_policies:Ask"}


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--policies", "best-single,Mine:Broken"], "division by zero (Mine.py, line 14)"),
        (["--policies", "Mine:broken"], "module 'Mine' has no attribute 'broken'"),
        (["--grid", "best-single.size"], "is not of the form POLICY.SETTING=VALUE,..."),
        (["--grid", "a.b=1", "--grid", "a.b=2"], "'a.b' is given twice"),
        (["--policies", "dqn", "--grid", "dqn.gains=true,maybe"], "True or False, not 'maybe'"),
        (["--policies", "dqn", "--grid", "dqn.hidden=(8,8),4"], "takes a tuple, not 4"),
        (["--resume"], "--resume needs --out"),
        (["--resume", "--out", "."], "holds no unfinished run"),
    ],
)
def test_a_wrong_plugin_or_option_ends_in_one_line(run, answers, folder, arguments, cause):
    assert cause in run(folder, answers, *arguments).refusal
    assert not (folder / "jaxdeleg-out").exists()


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_keeps_the_finished_chunks_for_a_resumed_run(run, answers, folder):
    options = [answers, "--policies", "best-single,Mine:Slow", "--out", "out"]
    command = [*COMMAND, *options, "--cost-weights", "0,0.5", "--seeds", "2"]
    with started(command, folder, STALL="1") as process:
        while not any(folder.glob("out/unfinished/*.safetensors")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        printed = process.communicate(timeout=60)
    assert process.returncode == 130
    assert printed == ("", "jaxdeleg: interrupted; go on with --resume --out out\n")

    assert "holds an unfinished run; add --resume" in run(folder, *options).refusal
    assert (
        "seeds was [0, 1] and is now [0]" in run(folder, *options, "--resume", "--seeds", 1).refusal
    )
    (folder / "out/report.html").write_text("mine")
    assert "report.html would be overwritten" in run(folder, *options, "--resume").refusal
    (folder / "out/report.html").rename(folder / "mine.html")
    assert run(folder, *options, "--resume").status == 0
    assert len(jd.load_results(folder / "out")) == 8 and not (folder / "out/unfinished").exists()


SPREAD = {
    "policies": ["own_policies:Noisy"],
    "grid": {"own_policies:Noisy.noise": [0.1, 0.3]},
    "cost_weights": [0, 0.5],
    "seeds": 11,
}


@pytest.fixture(scope="module")
def on_one_device(answers):
    return jd.sweep(jd.load(answers), **SPREAD)


def assert_same(folder, result, **environment):
    for part in ("results", "grid"):
        found = jd.load_results(folder, part)
        pd.testing.assert_frame_equal(found, getattr(result, part)(), rtol=1e-6)
    assert environment.items() <= found.attrs["environment"].items()
    assert result.results().utility.nunique() > 5


def test_three_devices_give_the_results_of_one(answers, on_one_device, tmp_path):
    script = f"import jaxdeleg as jd; jd.sweep(jd.load({str(answers)!r}), **{SPREAD}).save('out')"
    simulated = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    with started([sys.executable, "-c", script], tmp_path, **simulated) as process:
        assert process.communicate(timeout=300) == ("", "")
    assert_same(tmp_path / "out", on_one_device, devices="3")


def test_two_processes_resume_together_and_only_the_first_writes(answers, on_one_device, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    second.mkdir()
    jd.sweep(jd.load(answers), **SPREAD, checkpoint=first / "out/unfinished")
    for chunk in sorted(first.glob("out/unfinished/*.safetensors"))[1:]:
        chunk.unlink()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = "--policies own_policies:Noisy --grid own_policies:Noisy.noise=0.1,0.3 --seeds 11"
    options += " --cost-weights 0,0.5 --distributed --resume --out out"

    def task(rank, folder):
        slurm = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "LOCALID": 0}
        return started(
            [*COMMAND, answers, *options.split()],
            folder,
            **{f"SLURM_{key}": str(each) for key, each in (slurm | {"PROCID": rank}).items()},
            JAX_PLATFORMS="cpu",
            JAX_COORDINATOR_ADDRESS=address,
            JAX_COORDINATOR_BIND_ADDRESS=address,
            no_proxy="127.0.0.1",
        )

    with task(0, first) as one, task(1, second) as other:
        printed = [each.communicate(timeout=300) for each in (one, other)]
    assert (one.returncode, other.returncode) == (0, 0), printed
    assert "Wrote out" in printed[0][0] and "Wrote" not in printed[1][0]
    assert not any(second.iterdir())
    assert_same(first / "out", on_one_device, processes="2")
