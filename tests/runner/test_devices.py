"""What a GPU needs, as far as that can be checked without one."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs
from own_policies import TABLE, Noisy

import jaxdeleg as jd
from jaxdeleg.runner import executor, programs
from jaxdeleg.runner.chunks import Capacity
from jaxdeleg.sweeps import driver
from jaxdeleg.tables import synthetic

GB = 10**9


def capacity_of_gpus(monkeypatch, limits, table_bytes):
    stats = [limit and {"bytes_limit": limit} for limit in limits]
    devices = [SimpleNamespace(memory_stats=lambda found=found: found) for found in stats]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    return Capacity.of([SimpleNamespace(nbytes=table_bytes)], rows=1000)


@pytest.mark.parametrize(
    "limits, table_bytes, chunk",
    [
        ([100 * GB], 2 * 10**6, 1000),
        ([12 * GB], 2 * 10**6, 200),  # Half of it holds 249 rows of 24 MB.
        ([100 * GB, 12 * GB], 2 * 10**6, 2 * 167),
        ([None], 2 * 10**6, 143),
        ([100 * GB], GB, 12),
        ([2 * GB], GB, 1),
    ],
)
def test_a_chunk_has_as_many_seeds_as_the_device_has_room_for(
    monkeypatch, limits, table_bytes, chunk
):
    capacity = capacity_of_gpus(monkeypatch, limits, table_bytes)
    assert capacity.chunk_size(1000, max_on_cpu=5) == chunk


@pytest.mark.parametrize("room", [2, 0])
def test_a_chunk_that_runs_out_of_memory_is_halved(monkeypatch, room):
    expected = jd.sweep(TABLE, [Noisy()], seeds=7).results()
    executable = programs.Program.executable

    def cramped(program):
        if jax.tree.leaves(program.result_types)[0].shape[0] > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return executable(program)

    monkeypatch.setattr(Capacity, "chunk_size", lambda *_: 7)
    monkeypatch.setattr(programs.Program, "executable", cramped)
    if room:
        found = jd.sweep(TABLE, [Noisy()], seeds=7).results()
        np.testing.assert_allclose(found.utility, expected.utility, 1e-6)
    else:
        with pytest.raises(Exception, match="Out of memory"):
            jd.sweep(TABLE, [Noisy()], seeds=7)


class TracedError(Exception):
    pass


def traced_stages(table, policies):
    """Returns every stage of a sweep as it is traced for a GPU. Nothing is compiled."""
    stages = []

    def call(stage, common, rows, key=None):
        types = programs._types_of((common, rows))
        stages.append(programs.trace(stage, (jax.devices()[0],), types))
        return programs._types_of(stages[-1].out_info)

    def rehearse(jobs, common, *_):
        for job in jobs:
            job.work(call, common, np.zeros(2, int))
        raise TracedError

    assert driver.run_jobs is executor.run_jobs
    jax.clear_caches()  # Inner functions that were traced for a CPU have other batches.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TracedError):
        patch.setattr(driver, "run_jobs", rehearse)
        patch.setattr(jax, "default_backend", lambda: "gpu")
        jd.sweep(table, policies, seeds=2)
    jax.clear_caches()
    return stages


@pytest.fixture(scope="module")
def default_stages():
    return traced_stages(synthetic([0.6, 0.7, 0.8], classes=3, items=100, confidence=True), None)


def test_the_default_programs_lower_for_cuda(default_stages):
    assert len(default_stages) >= 12
    for traced in default_stages:
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "callback" not in text and "lapack" not in text


def imprecise_products(jaxpr):
    """Yields the line of each product of floats that a GPU would round to TF32, but for layers."""
    for equation in jaxpr.eqns:
        if equation.primitive.name != "dot_general" or equation.invars[0].aval.dtype.kind != "f":
            continue
        frames = equation.source_info.traceback.frames
        in_layer = any(frame.file_name.endswith("linen/linear.py") for frame in frames)
        if not in_layer and equation.params["precision"] != (jax.lax.Precision.HIGHEST,) * 2:
            own = next(frame for frame in frames if "site-packages/jax/" not in frame.file_name)
            yield f"{own.file_name}:{own.line_num}"
    for inner in subjaxprs(jaxpr):
        yield from imprecise_products(inner)


def test_every_product_outside_a_network_asks_for_full_precision(default_stages):
    careless = jax.make_jaxpr(lambda x: jax.lax.map(lambda row: row @ x, x))(np.eye(2))
    assert list(imprecise_products(careless.jaxpr))
    lines = {line for traced in default_stages for line in imprecise_products(traced.jaxpr.jaxpr)}
    assert not lines, "\n".join(sorted(lines))


HEAVY_LEARNER = """
import jax, jax.numpy as jnp, jaxdeleg as jd
from jax.extend.core import subjaxprs
from own_policies import TABLE, Ask

class Heavy:
    def fit(self, train, validation, params, key):
        matrices = jax.random.normal(key, (1000, 16, 16))
        squares = matrices @ matrices.mT + jnp.eye(16)
        total = jnp.linalg.solve(matrices, squares).sum() + jnp.linalg.cholesky(squares).sum()
        total += jnp.linalg.eigvalsh(squares).sum() + jnp.linalg.qr(matrices)[1].sum()
        return Ask(jnp.where(total > 0, 1, 2)), {}

jd.sweep(TABLE, [Heavy()], seeds=8, cost_weights=[0.1])
"""


def test_a_learner_with_large_batches_of_linear_algebra_ends_on_two_cores():
    two_cores = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    start = f"import sys; sys.path[:] = {sys.path}; {two_cores * (sys.platform == 'linux')}"
    subprocess.run([sys.executable, "-c", start + HEAVY_LEARNER], check=True, timeout=240)
