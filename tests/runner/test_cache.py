"""The programs that are kept on disk. A cheap function of the package stands in for a stage."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from own_policies import TABLE, Noisy

import jaxdeleg as jd
from jaxdeleg.numerics import draws, xla
from jaxdeleg.runner import cache, cache_keys, executables, own_types, programs
from jaxdeleg.sweeps.pipeline import is_padded
from jaxdeleg.sweeps.registry import DEFAULTS, LEARNERS

WITHOUT_JAX_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
CHANCES = np.array([1, 2, 3], np.float32)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    programs.forget_programs()
    yield tmp_path / "cache"
    programs.forget_programs()


@pytest.fixture
def traces(home, monkeypatch):
    """Grows by one for each program that is traced."""
    traces, trace = [], programs.trace
    monkeypatch.setattr(programs, "trace", lambda *a, **k: traces.append(1) or trace(*a, **k))
    return traces


@pytest.fixture
def compiles(traces):
    """Returns a function that runs a program as a new process would, and says if it was traced."""

    def compiles(thresholds=1.5, function=draws.drawn):
        programs.forget_programs()
        traces.clear()
        drawn = programs.run_cached(function, thresholds, CHANCES)
        np.testing.assert_array_equal(drawn, (CHANCES[:, None] >= thresholds).sum(-1))
        return bool(traces)

    return compiles


def test_a_program_is_compiled_once_and_kept_privately(compiles, home):
    assert [compiles(), compiles()] == [True, False]
    (entry,) = home.iterdir()
    assert (home.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)


def test_a_sweep_from_the_disk_is_identical_and_changes_no_setting(traces):
    settings = jax.config.values
    compiled = jd.sweep(TABLE, ["best-single"], seeds=3)
    programs.forget_programs()
    traces.clear()
    loaded = jd.sweep(TABLE, ["best-single"], seeds=3)
    chex.assert_trees_all_equal(loaded.trials, compiled.trials, strict=True)
    assert not traces and jax.config.values == settings


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(cache_keys, "_source_hash", lambda: "edited"),
        lambda patch: patch.setattr(cache_keys, "_software", lambda: ["jax 9"]),
        lambda patch: patch.setattr(cache_keys, "_processor", lambda: ["no avx"]),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
        lambda patch: patch.setitem(xla.QUICK_COMPILE, "xla_cpu_prefer_vector_width", 128),
        lambda patch: patch.setattr(xla, "TUNED", False),
        lambda patch: patch.setattr(xla, "MAX_UNROLLED", 2),
        lambda patch: patch.setattr(draws, "running_sum", lambda chances: chances),
    ],
)
def test_a_stale_entry_is_not_used(compiles, monkeypatch, change):
    compiles()
    change(monkeypatch)
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize(
    "setting", [jax.enable_x64, partial(jax.default_matmul_precision, "bfloat16")]
)
def test_jax_settings_and_a_stages_own_tell_programs_apart(compiles, setting):
    assert [compiles(1.5), compiles(2.5), compiles(1.5)] == [True, True, False]
    with setting():
        assert compiles()


def test_the_source_hash_sees_an_edit_and_a_running_process_then_keeps_nothing(
    compiles, home, tmp_path, monkeypatch
):
    source = tmp_path / "module.py"
    monkeypatch.setattr(cache_keys, "PACKAGE", tmp_path)
    monkeypatch.setattr(cache_keys, "_sources", lambda: [source])
    hashes = set()
    for text in ("LIMIT = 1", "LIMIT = 2"):
        source.write_text(text)
        hashes.add(cache_keys._source_hash.__wrapped__())
    assert len(hashes) == 2
    assert compiles() and not any(home.iterdir())


@pytest.mark.parametrize("share", [0, 0.001, 0.01, 0.5, 0.999])
def test_a_damaged_entry_is_replaced(compiles, home, share):
    compiles()
    (entry,) = home.iterdir()
    content = bytearray(entry.read_bytes())
    place = int(share * len(content))
    content[place] ^= 1
    for damaged in (content, content[:place]):
        entry.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_anothers_name_is_not_used(compiles, home):
    compiles(1.5)
    (first,) = home.iterdir()
    compiles(2.5)
    (second,) = set(home.iterdir()) - {first}
    second.replace(first)
    assert compiles(1.5)


def test_nothing_that_others_can_write_to_is_used(compiles, home, monkeypatch):
    compiles()
    next(home.iterdir()).chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    home.chmod(0o777)
    assert compiles()
    home.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    assert compiles()


def test_a_full_disk_leaves_nothing_behind(compiles, home, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "_checksum", full)  # It is called while the draft is open.
    assert [compiles(), compiles()] == [True, True]
    assert not any(home.iterdir())


def test_the_cache_can_be_off_moved_or_out_of_reach(compiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert compiles() and not any(tmp_path.iterdir())
    monkeypatch.delenv(cache.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "jaxdeleg" / "programs"
    (tmp_path / "file").touch()  # Not even root can make a folder in it.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("internal", ["serialise", "deserialise"])
def test_other_internals_of_jax_only_cost_a_compile(compiles, monkeypatch, internal):
    monkeypatch.setattr(executables, internal, lambda *_: None.moved)
    assert [compiles(), compiles()] == [True, True]


def test_the_entries_used_longest_ago_go_first_and_no_other_file(tmp_path, monkeypatch):
    keys = [letter * 64 for letter in "abcd"]
    (tmp_path / "mine.program").write_bytes(bytes(9000))
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate(keys[:3]):
        cache.write(tmp_path, key, age, bytes(1000))
        os.utime(tmp_path / f"{key}.program", (age, age))
    assert cache.read(tmp_path, keys[0]) == (0, bytes(1000))
    cache.write(tmp_path, keys[3], 3, bytes(1000))
    assert {path.stem for path in tmp_path.iterdir()} == {"mine", keys[0], *keys[2:]}


def test_writers_and_readers_at_once_see_whole_entries(tmp_path):
    key = "a" * 64

    def write_and_read(number):
        cache.write(tmp_path, key, number, bytes([number]) * 200_000)
        header, code = cache.read(tmp_path, key)
        return code == bytes([header]) * 200_000

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(100)))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_users_code_is_never_kept(compiles, home):
    assert compiles(function=lambda *arguments: draws.drawn(*arguments))
    jd.sweep(TABLE, [Noisy()], seeds=1)
    assert not list(home.glob("*"))


@dataclass(frozen=True)
class Tweaked(jd.policies.BestSingle):
    pass


@pytest.mark.parametrize(
    "value", [Tweaked(), partial(os.system, "true"), (np.ones(2),), {1}, TABLE.take, draws.jnp.sum]
)
def test_foreign_values_are_not_encoded(value):
    with pytest.raises(own_types.ForeignError):
        own_types.encode(value)


@pytest.mark.parametrize(
    "place", ["os:getcwd", "jaxdeleg.runner.cache:os.getcwd", "jaxdeleg.runner.cache:folder"]
)
def test_decoding_calls_nothing_but_our_records(place):
    with pytest.raises(own_types.ForeignError):
        own_types.decode(["record", place, ["dict"]])


def test_every_built_in_learner_has_a_key_of_its_own():
    texts = {name: json.dumps(own_types.encode(learner)) for name, learner in LEARNERS.items()}
    for name, text in texts.items():
        assert json.dumps(own_types.encode(own_types.decode(json.loads(text)))) == text, name
    assert len(set(texts.values())) == len(texts)
    values = [1, 1.0, True, "1", (1,), [1], np.float32(1), {1: 1}, {"1": 1}]
    assert len({json.dumps(own_types.encode(value)) for value in values}) == len(values)


def test_the_default_learners_take_padding_so_that_a_table_can_grow():
    assert [name for name, learner in DEFAULTS.items() if not is_padded(learner)] == []


def compiled_in_new_process(*arguments, **variables):
    """Returns what `count_compiles.py` saw traced or compiled. Nothing else may be logged."""
    script = Path(__file__).with_name("count_compiles.py")
    variables = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1", **WITHOUT_JAX_CACHE} | variables
    ended = subprocess.run(
        [sys.executable, script, *arguments], env=variables, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return json.loads(ended.stdout.splitlines()[-1])


@pytest.mark.parametrize("devices", ["1", "2"])
def test_a_program_that_calls_lapack_runs_from_the_disk(home, devices):
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": devices}
    assert compiled_in_new_process("lapack", **variables)
    assert not compiled_in_new_process("lapack", **variables)


def test_a_program_that_jax_has_cached_too_is_kept_whole(home, tmp_path):
    variables = {
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    compiled_in_new_process("lapack", **variables, JAXDELEG_CACHE="off")
    compiled_in_new_process("lapack", **variables)
    assert not compiled_in_new_process("lapack", **variables)


def test_a_second_run_on_a_larger_table_neither_traces_nor_compiles(home, tmp_path):
    """Covers the whole command, with its verdict and its report."""
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=210)
    agents = {"small": (0.7, 1), "medium": (0.9, 2), "large": (0.9, 10)}
    rows = pd.concat(
        pd.DataFrame({"item": range(210), "agent": name, "label": label, "cost": cost}).assign(
            answer=(label + (rng.random(210) > skill)) % 3, confidence=rng.random(210)
        )
        for name, (skill, cost) in agents.items()
    )

    def run(items, out):
        rows[rows.item < items].to_csv(tmp_path / "answers.csv", index=False)
        options = ["--policies", "cascade,best-single", "--seeds", "2", "--out", tmp_path / out]
        return compiled_in_new_process("run", tmp_path / "answers.csv", *options)

    assert run(200, "first")
    assert run(200, "second") == []
    assert run(210, "grown") == []
    first, second = (tmp_path / out / "results.csv" for out in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()
