"""The speed table in the manual."""

from itertools import groupby
from pathlib import Path

from benchmarks.harness import CASES, ONCE

PATH = Path(__file__).parents[1] / "docs" / "speed.md"
MARK = "<!-- python -m benchmarks writes the rest of this page. -->\n"
HEADER = (
    "| Feature | Through | Size | Compile, s | Run, s | Peak, MB | Peer | Peer, s | Speed |\n"
    "|---|---|---|--:|--:|--:|---|--:|--:|"
)


def area(case):
    """Returns the heading under which a case stands: the name of its module."""
    return case.work.__module__.rpartition(".")[2].replace("_", " ").capitalize()


def line(case, label, row):
    """Returns one row of the table."""
    cells = ["" if row.run > ONCE else f"{row.compile:.1f}", _digits(row.run), f"{row.peak:,.0f}"]
    if row.peer is None:
        cells += ["", "", ""]
    else:
        ratio = f"{row.speed:.1f}x" if row.speed < 10 else f"{row.speed:,.0f}x"
        cells += [case.peer, _digits(row.peer), ratio + " cold" * row.cold]
    return f"{_start(case, label)} {' | '.join(cells)} |"


def write(new):
    """Puts a row into the page, and drops the rows of cases that no longer exist."""
    introduction, _, tables = PATH.read_text().partition(MARK)
    known = {_key(each): each for each in [*tables.splitlines(), new]}
    text = introduction + MARK
    for heading, cases in groupby(CASES.values(), area):
        starts = (_start(case, label) for case in cases for label in case.sizes)
        rows = [known[_key(start)] for start in starts if _key(start) in known]
        text += "\n".join(["", f"## {heading}", "", HEADER, *rows, ""]) * bool(rows)
    PATH.write_text(text)


def _start(case, label):
    return f"| {case.feature} | {case.interface} | {label} |"


def _key(row):
    return tuple(row.split("|")[:4])


def _digits(seconds):
    return f"{seconds:.3g}" if 1e-4 <= seconds < 100 else f"{seconds:,.{6 if seconds < 1 else 0}f}"
