"""Kills a sweep ten times, and prints the exit codes and the seeds saved after each.

Forking after the imports, and before JAX starts any thread, spares ten slow starts.
"""

import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

from own_policies import TABLE, Noisy
from safetensors.numpy import load_file

from jaxdeleg.sweeps import sweep

folder, seeds = Path(sys.argv[1]), int(sys.argv[2])


def run_until_killed(delay):
    """The timer starts with the first new chunk. Ten chunks on, the sweep waits for it."""
    reports = []

    def progress(name, done, total):
        reports.append(done)
        if len(reports) == 2:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
        if len(reports) > 10:
            threading.Event().wait()

    sweep(TABLE, [Noisy()], seeds=seeds, checkpoint=folder, progress=progress)


endings, dice = [], random.Random(0)
for _ in range(10):
    delay = dice.uniform(0, 0.01)
    if not (child := os.fork()):
        run_until_killed(delay)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    endings.append(
        (code, sum(len(load_file(each)["rows"]) for each in folder.glob("*.safetensors")))
    )
print(json.dumps(endings))
