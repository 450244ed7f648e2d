"""Runs the examples in docstrings."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import jaxdeleg as jd

PACKAGE = Path(jd.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
FIRST_CALLS = [
    *(jd.load, jd.tables.describe, jd.tables.synthetic, jd.sweep, jd.SweepResult.summary),
    *(jd.load_policy, jd.load_results, jd.aggregate, jd.diagnose, jd.contract, jd.simulate),
    *(jd.expected_utility, jd.games.nash),
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted and not outcome.failed


def test_the_calls_that_users_meet_first_have_examples():
    assert [call.__name__ for call in FIRST_CALLS if ">>> " not in call.__doc__] == []
