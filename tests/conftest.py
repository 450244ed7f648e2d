"""Tests spend their time compiling, so they share a cache and ask XLA for little optimisation."""

import gc
import os
import tempfile
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Uses the environment, which workers and the commands that tests start inherit."""
    gc.set_threshold(200_000)  # Tracing makes very many objects.
    if hasattr(config, "workerinput"):
        return
    cache = tempfile.TemporaryDirectory(prefix="jaxdeleg-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


@pytest.fixture(scope="module")
def unoptimised():
    """Compiles sweeps in half the time, for modules whose many programs each run only briefly."""
    from jaxdeleg.sweeps import programs

    def forget():
        programs.compiler_options.cache_clear()
        programs._kept_program.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(programs.QUICK_COMPILE, "xla_backend_optimization_level", 0)
        forget()
        yield
    forget()


@pytest.fixture(scope="module")
def unoptimised_jit():
    """The same for every plain `jit`."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_code():
    """JAX keeps what it compiles, and Linux ends a process that has 65,530 memory maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        import jax

        jax.clear_caches()
        gc.collect()
