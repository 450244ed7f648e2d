"""Tests spend their time compiling, so they share a cache and ask XLA for no optimisation.

A test uses `optimised` if it runs for long, guards against wrong code from XLA, or compares bits
with another process, whose sweeps are optimised.
"""

import gc
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import shape_checks

shape_checks.install()

LEVEL = "xla_backend_optimization_level"
SLOWEST = ("test_conformance.py", "test_docs.py", "test_sweep.py", "test_training_examples.py")
QUICKER_STILL = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Uses the environment, which workers and the commands that tests start inherit."""
    from jaxdeleg.runner.garbage import rare_collections

    collecting = ExitStack()
    collecting.enter_context(rare_collections())
    config.add_cleanup(collecting.close)
    if hasattr(config, "workerinput"):
        return
    config.option.loadscopereorder = False  # It would sort files by their number of tests.
    cache = tempfile.TemporaryDirectory(prefix="jaxdeleg-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["JAXDELEG_CACHE"] = cache.name
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_FLAGS", f"--{LEVEL}=0 {known(QUICKER_STILL)}")


def pytest_collection_modifyitems(items):
    """Starts the slowest files first, so that no worker is left alone with one at the end."""
    rank = {name: place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def known(flags):
    """Returns the flags if this release of XLA has them. If not, they would end the process."""
    command = [sys.executable, "-c", "import jax; jax.devices()"]
    ended = subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True)
    return "" if ended.returncode else flags


@contextmanager
def sweeps_at(level):
    """Sets the level for sweeps and `compiling.compiled`, and yields the level before."""
    from jaxdeleg.numerics import xla as compiling
    from jaxdeleg.runner.programs import forget_programs

    def switch(level):
        compiling.QUICK_COMPILE[LEVEL] = level
        compiling.compiler_options.cache_clear()
        forget_programs()

    before = compiling.QUICK_COMPILE[LEVEL]
    switch(level)
    yield before
    switch(before)


@pytest.fixture(scope="session", autouse=True)
def real_level():
    with sweeps_at(0) as level:
        yield level


@pytest.fixture
def optimised(real_level):
    """Gives sweeps and `compiling.compiled` the options that they have for users."""
    with sweeps_at(real_level):
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_code():
    """JAX keeps what it compiles, and Linux ends a process that has 65,530 memory maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        import jax

        jax.clear_caches()
        gc.collect()
