import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from jaxdeleg.cli import main


class Ending(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def refusal(self):
        """The one line that bad input ends in."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture(scope="session")
def command():
    """Runs `jaxdeleg` in this process, in a given folder."""

    def command(folder, *arguments, columns=200):
        out, err = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, chdir(folder):
            patch.setattr(sys, "argv", ["jaxdeleg", *map(str, arguments)])
            patch.setenv("COLUMNS", str(columns))
            with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
                main()
        return Ending(ended.value.code, out.getvalue(), err.getvalue())

    return command


@pytest.fixture(scope="session")
def run(command):
    """Runs `jaxdeleg run`. One shape of sweep serves all tests."""
    usual = ["--policies", "best-single", "--cost-weights", "0,0.5", "--seeds", "2"]
    return lambda folder, *arguments: command(folder, "run", *usual, *arguments)


@pytest.fixture(scope="session")
def rows():
    """Three agents, right on 60%, 80% and all of 100 items, with names that invite mishaps."""
    agents = {"=1+1": (6, 1), "[red]$x$\\nope{$": (8, 2), "<script>$\\nope$[red]": (10, 10)}
    words = np.array(["<script>", "=1+1", "$x$", "[red]"])
    return pd.DataFrame(
        {
            "item": item,
            "agent": agent,
            "answer": words[(item + (item % 10 >= right)) % 4],
            "label": words[item % 4],
            "cost": float(cost),
            "group": words[item // 25],
        }
        for item in range(100)
        for agent, (right, cost) in agents.items()
    )


@pytest.fixture(scope="session")
def answers(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "answers.csv"
    rows.to_csv(path, index=False)
    return path
