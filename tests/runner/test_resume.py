import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from own_policies import TABLE, Noisy

import jaxdeleg as jd
from jaxdeleg.runner import chunks

SEEDS = 600


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.usefixtures("optimised")  # As in the other processes, for equal last bits.
def test_a_sweep_killed_ten_times_ends_as_an_uninterrupted_one(tmp_path):
    whole = jd.sweep(TABLE, [Noisy()], seeds=SEEDS)
    script = Path(__file__).with_name("kill_and_resume.py")
    printed = subprocess.check_output(
        [sys.executable, script, tmp_path, str(SEEDS)],
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        },
        timeout=300,
    )
    codes, saved = zip(*json.loads(printed), strict=True)
    assert codes == (-signal.SIGKILL,) * 10
    assert np.all(np.diff([0, *saved, SEEDS]) > 0)
    files = {each: each.stat().st_ino for each in tmp_path.glob("*.safetensors")}
    done = []
    resumed = jd.sweep(
        TABLE, [Noisy()], seeds=SEEDS, checkpoint=tmp_path, progress=lambda *at: done.append(at[1])
    )
    assert (done[0], done[-1]) == (saved[-1], SEEDS)
    assert files == {each: each.stat().st_ino for each in files}
    chex.assert_trees_all_equal(resumed.trials, whole.trials, strict=True)


USUAL = {"table": TABLE, "policies": {"a": Noisy()}, "seeds": 20}


@pytest.fixture
def finished(tmp_path):
    return jd.sweep(**USUAL, checkpoint=tmp_path)


@pytest.mark.parametrize(
    "change, message",
    [
        (
            {"table": replace(TABLE, cost=TABLE.cost * 2)},
            r"table.hash was \w{64} and is now \w{64}",
        ),
        ({"seeds": 2}, r"seeds was \[0, 1, ..., 19\] \(20 values\) and is now \[0, 1\]"),
        ({"seeds": [*range(19), 50]}, "seeds.19 was 19 and is now 50"),
        ({"cost_weights": [0.5]}, r"cost_weights was \[0.02, 0.1, 0.3\] and is now \[0.5\]"),
        ({"policies": ["best-single"]}, r"policies was \['a'\] and is now \['best-single'\]"),
        ({"policies": {"a": Noisy(0.2)}}, "learners.a.noise was 0.1 and is now 0.2"),
        ({"grid": {"a.noise": [1]}}, "grid.a was not set and is now"),
    ],
)
def test_resuming_another_sweep_is_refused_by_name(finished, tmp_path, change, message):
    before = sorted(tmp_path.iterdir())
    with pytest.raises(jd.InputError, match=f"cannot resume .*: {message}"):
        jd.sweep(**USUAL | change, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == before


def test_resuming_in_another_precision_is_refused(finished, tmp_path):
    with jax.enable_x64(), pytest.raises(jd.InputError, match="precision was float32"):
        jd.sweep(**USUAL, checkpoint=tmp_path)


def test_a_damaged_chunk_is_named_and_can_run_again_in_smaller_chunks(
    finished, tmp_path, monkeypatch
):
    chunk = tmp_path / "0-0.safetensors"
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(jd.InputError, match=r"0-0\.safetensors: damaged; delete it"):
        jd.sweep(**USUAL, checkpoint=tmp_path)
    chunk.unlink()
    monkeypatch.setattr(chunks, "BYTES_IN_MEMORY", 1)
    resumed = jd.sweep(**USUAL, checkpoint=tmp_path)
    np.testing.assert_allclose(resumed.results().utility, finished.results().utility, 1e-6)


def test_a_write_that_is_cut_short_leaves_no_chunk(finished, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "no space left")

    (tmp_path / "0-0.safetensors").unlink()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"no space left.*0-0\.safetensors"):
        jd.sweep(**USUAL, checkpoint=tmp_path)
    assert not (tmp_path / "0-0.safetensors").exists()


def test_a_folder_of_other_files_is_no_checkpoint(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(jd.InputError, match="not the checkpoint of a sweep"):
        jd.sweep(**USUAL, checkpoint=tmp_path)
