"""Runs the command, or one stage for `lapack`, and prints what JAX traced or compiled for it."""

import json
import sys

import jax
import numpy as np

from jaxdeleg.cli import app
from jaxdeleg.numerics.lapack import call_lapack
from jaxdeleg.numerics.linear import solve_or_zero
from jaxdeleg.runner.programs import Stage, program_for


def solve_on_all_devices():
    matrix, rows = np.diag(np.float32([2, 4])), np.float32([[2, 4], [6, 8]])
    stage = Stage(call_lapack, solve_or_zero)
    program, _ = program_for(stage, tuple(jax.devices()), matrix, rows)
    assert jax.device_get(program.executable()(matrix, rows)).tolist() == [[1, 1], [3, 2]]


def record(event, _, fun_name="", **__):
    if event.startswith("/jax/core/compile/"):
        seen.append(f"{event.rpartition('/')[2]} {fun_name}")


seen = []
jax.monitoring.register_event_duration_secs_listener(record)
if sys.argv[1:] == ["lapack"]:
    solve_on_all_devices()
else:
    app(sys.argv[1:], standalone_mode=False)
print(json.dumps(seen))
