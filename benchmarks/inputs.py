"""The tables and commands that several cases share."""

import multiprocessing.util
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import jaxdeleg as jd
from benchmarks.harness import COMMAND_PEAKS
from jaxdeleg.tables import synthetic

LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))
"""


def real(data, name):
    """Loads a table of the data folder, cut down to its `pool10.csv` if it has one."""
    pool = data / name / "pool10.csv"
    return jd.load(data / name, agents=pool if pool.exists() else None)


def generated(items, agents, **options):
    """Returns a table of agents who cost more the better they are, and share some of their luck."""
    skill, cost = np.linspace(0.55, 0.8, agents), np.geomspace(1, 30, agents)
    return synthetic(skill, cost, items=items, correlation=0.3, **options)


def long_columns(items, agents, answers=4):
    """Returns the columns of a long table, with text for ids and answers."""
    random = np.random.default_rng(0)
    item, agent = np.divmod(np.arange(items * agents, dtype=np.int32), agents)
    label = random.integers(answers, size=items, dtype=np.int32)[item]
    knows = random.random(len(item), np.float32) < np.linspace(0.4, 0.75, agents)[agent]
    answer = np.where(knows, label, random.integers(answers, size=len(item), dtype=np.int32))

    def named(prefix, codes):
        names = [f"{prefix}{each}" for each in range(codes.max() + 1)]
        return pa.DictionaryArray.from_arrays(codes, names)

    ids = {"item": named("question-", item), "agent": named("model-", agent)}
    return pa.table(ids | {"answer": named("a", answer), "label": named("a", label)})


def csv_file(columns):
    """Writes columns to a file that lasts as long as this process."""
    path = new_folder() / "answers.csv"
    pyarrow.csv.write_csv(columns, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def new_folder():
    return Path(tempfile.mkdtemp(dir=_scratch().name))


@cache
def _scratch():
    folder = tempfile.TemporaryDirectory(prefix="jaxdeleg-benchmark-")
    multiprocessing.util.Finalize(None, folder.cleanup, exitpriority=0)  # A fork skips `atexit`.
    return folder


def command(*arguments):
    """Returns a call of `jaxdeleg` in a new folder. Its compilation cache starts empty."""
    cache = new_folder()
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "JAXDELEG_CACHE": str(cache / "own")}
    program = Path(sys.executable).with_name("jaxdeleg")
    return lambda: _launch([program, *arguments], environment)


def script(code, *arguments):
    """Returns a call of a peer's Python script, imports included."""
    return lambda: _launch([sys.executable, "-c", code, *arguments], os.environ)


def _launch(words, environment):
    """Returns a program's output. A small launcher keeps this process out of its peak memory."""
    words = [sys.executable, "-S", "-c", LAUNCHER, *map(str, words)]
    output = subprocess.check_output(words, cwd=new_folder(), env=environment, text=True)
    output, _, peak = output.rstrip().rpartition("\n")
    COMMAND_PEAKS.append(int(peak))
    return output
