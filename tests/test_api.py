"""docs/api.md lists exactly what is public, and pages and examples use nothing else."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from pages import PAGES, ROOT
from typer.main import get_command

import jaxdeleg as jd
from jaxdeleg.cli import app

API = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### (.*)\n((?s:.*?))(?=^##|\Z)", API, re.MULTILINE))


def rows(section):
    """Returns the quoted words in each cell of each row of a section's table."""
    lines = re.findall(r"^\| (`.*)", SECTIONS[section], re.MULTILINE)
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")] for line in lines]


PACKAGES = {
    title.strip("`"): {name for row in rows(title) for name in row[0]}
    for title in SECTIONS
    if title.startswith("`")
}
PUBLIC = PACKAGES | {row[0][0]: set(row[1]) for row in rows("Building blocks")}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_exports_what_is_listed(package):
    inner = {name.split(".")[1] for name in PACKAGES if "." in name}
    listed = PACKAGES[package] | (inner if package == "jaxdeleg" else set())
    assert set(import_module(package).__all__) == listed


def test_every_listed_name_exists():
    listed = [(import_module(module), name) for module in PUBLIC for name in PUBLIC[module]]
    assert [each for each in listed if not hasattr(*each)] == []


def test_every_command_is_listed():
    commands = {f"jaxdeleg {name}" for name in get_command(app).commands}
    assert {row[0][0] for row in rows("Commands")} == commands


def used_names(text):
    """Yields the full path of each name of jaxdeleg that a text imports or spells with dots."""
    known = {"jd": "jaxdeleg", "jaxdeleg": "jaxdeleg"}
    for module, names in re.findall(r"from (jaxdeleg[\w.]*) import (\([^)]*|.*)", text):
        known |= {name: f"{module}.{name}" for name in re.findall(r"\w+", names)}
    yield from known.values()
    for first, rest in re.findall(r"(?<![\w./])(\w+)((?:\.\w+)+)", text):
        if first in known and rest not in (".md", ".py"):
            yield known[first] + rest


def is_public(path):
    """A path must be a listed module, or begin with a listed name."""
    module, *rest = path.split(".")
    for name in rest:
        if name in PUBLIC.get(module, ()):
            return True
        module += f".{name}"
    return any(f"{each}.".startswith(f"{module}.") for each in PUBLIC)


def test_pages_and_examples_use_only_public_names():
    texts = {x.name: x.read_text("utf-8") for x in [*PAGES, *ROOT.glob("examples/**/*.py")]}
    used = {(name, path) for name, text in texts.items() for path in used_names(text)}
    assert ("markets.md", "jaxdeleg.games.mechanisms.manipulate") in used
    assert not is_public("jaxdeleg.runner.executor.run_jobs")
    assert {(name, path) for name, path in used if not is_public(path)} == set()


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(jd.__file__).read_text(encoding="utf-8"))
    (guarded,) = (node.body for node in tree.body if isinstance(node, ast.If))
    declared = {}
    exec(compile(ast.Module(guarded, []), jd.__file__, "exec"), {}, declared)
    assert declared == {name: getattr(jd, name) for name in jd.__all__}


def test_importing_the_package_imports_no_jax():
    code = "import sys, jaxdeleg; jaxdeleg.load; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
