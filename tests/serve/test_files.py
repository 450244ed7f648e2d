import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from flax import struct

from jaxdeleg.env import Memoryless
from jaxdeleg.errors import InputError
from jaxdeleg.serve import load_policy, save_policy
from jaxdeleg.serve.files import checksum
from jaxdeleg.serve.migrations import STEPS, Saved, current_revision
from jaxdeleg.serve.tags import TYPES
from jaxdeleg.tables.answers.rule import AnswerRule


@pytest.fixture
def folder(tmp_path, choose, cascade, table):
    return save_policy(choose(table, (cascade(table), 1.0)), tmp_path / "policy")


def edit(folder, change, *, reseal=False):
    description = json.loads((folder / "policy.json").read_text())
    change(description)
    if reseal:
        weights = (folder / "weights.safetensors").read_bytes()
        description["checksum"] = checksum(description, weights)
    (folder / "policy.json").write_text(json.dumps(description))


def refusal(folder, **expected):
    with pytest.raises(InputError) as caught:
        load_policy(folder, **expected)
    assert "\n" not in str(caught.value)
    assert str(folder) in str(caught.value)
    return str(caught.value)


def test_names_classes_and_prices_travel_with_the_weights(folder):
    prices = {"large": 10, "small": 1, "medium": 3}
    policy = load_policy(folder, agents=prices, classes=["None", "B", 4])
    assert (policy.agents, policy.classes) == (("small", "medium", "large"), ("B", "4", "None"))
    assert policy.prices == prices


def test_other_agents_classes_or_prices_are_refused(folder):
    assert "differ in 'huge', 'large'" in refusal(folder, agents=["small", "medium", "huge"])
    assert "differ in 'None'" in refusal(folder, classes=["B", "4"])
    assert "price of 10, not 5" in refusal(folder, agents={"small": 1, "medium": 3, "large": 5})


@pytest.mark.parametrize("key", ["agents", "classes"])
def test_a_changed_order_is_refused(folder, key):
    edit(folder, lambda description: description[key].reverse())
    assert "do not match" in refusal(folder)


def test_the_weights_of_another_policy_are_refused(folder, choose, cascade, table):
    other = save_policy(choose(table, (cascade(table, (2, 1, 0)), 1.0)), folder.with_name("other"))
    (other / "weights.safetensors").replace(folder / "weights.safetensors")
    assert "do not match" in refusal(folder)


def test_another_format_version_is_refused(folder):
    edit(folder, lambda description: description.update(version=3))
    assert "format version '3'" in refusal(folder)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"type": "pathlib:Path"}, "unknown type"),
        ({"fields": {}}, "other fields"),
        ({"revision": 99}, "upgrade jaxdeleg"),
    ],
)
def test_only_known_types_with_their_own_fields_are_built(folder, change, message):
    edit(folder, lambda description: description["parts"][0]["policy"].update(change), reseal=True)
    assert message in refusal(folder)


def test_a_wrong_folder_or_broken_file_is_named(folder):
    assert f"did you mean {folder}" in refusal(folder.parent)
    (folder / "policy.json").write_text("{")
    assert "not valid JSON" in refusal(folder)
    (folder / "policy.json").write_text("[]")
    assert "not a jaxdeleg-policy file" in refusal(folder)


def test_saving_overwrites_nothing(folder, choose, cascade, table):
    with pytest.raises(InputError, match="already exists"):
        save_policy(choose(table, (cascade(table), 1.0)), folder)


def test_a_policy_of_an_unknown_type_is_refused_and_nothing_is_written(tmp_path, choose, table):
    @struct.dataclass
    class Own(Memoryless):
        agent: int

    with pytest.raises(InputError, match="no type Own"):
        save_policy(choose(table, (Own(0), 1.0)), tmp_path / "policy")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "agent,cost\nlarge,10\nsmall,1\nmedium,3\n",
        "model;price\nLarge;10\nsmall;1\nmedium;3\nunused;99\n",
        "agent,input_price,output_price\nlarge,5,15\nsmall,1,2\nmedium,3,4\n",
        "agent\nlarge\nsmall\nmedium\n",
    ],
)
def test_agents_may_be_any_table_that_load_takes(folder, tmp_path, text):
    path = tmp_path / "prices.csv"
    path.write_text(text)
    for agents in path, str(path), pd.read_csv(path, sep=";" if ";" in text else ","):
        assert load_policy(folder, agents=agents).prices == {"small": 1, "medium": 3, "large": 10}


def test_a_table_of_other_agents_or_prices_is_refused(folder, tmp_path):
    (path := tmp_path / "prices.csv").write_text("agent,cost\nlarge,12\nsmall,1\nmedium,3\n")
    assert "price of 10, not 12" in refusal(folder, agents=str(path))
    path.write_text("agent,cost\nlarge,10\nsmall,1\n")
    assert "differ in 'medium'" in refusal(folder, agents=str(path))
    with pytest.raises(InputError, match="no such file"):
        load_policy(folder, agents=str(tmp_path / "lost.csv"))


def test_the_rule_for_reading_replies_is_saved(tmp_path, choose, cascade, table):
    table = replace(table, rule=AnswerRule("json:pick", "normal"))
    policy = load_policy(save_policy(choose(table, (cascade(table), 1.0)), tmp_path))
    decision = policy.decide(lambda _: ('{"not": "B", "pick": 4}', 1))
    assert (decision.answer, decision.reply) == ("4", '{"not": "B", "pick": 4}')


def test_steps_run_in_turn_and_can_retire_a_tag(folder, monkeypatch):
    def as_saved_long_ago(description):
        node = description["parts"][0]["policy"]
        node.update(type="chain", revision=1)
        node["fields"]["turns"] = node["fields"].pop("order")

    def retire(fields):
        order = fields.pop("turns")
        return Saved(
            "cascade-policy", current_revision("cascade-policy"), fields | {"order": order}
        )

    edit(folder, as_saved_long_ago, reseal=True)
    monkeypatch.setitem(STEPS, ("chain", 1), lambda old: old | {"turns": old["turns"][::-1]})
    monkeypatch.setitem(STEPS, ("chain", 2), retire)
    assert load_policy(folder).decide(lambda _: ("B", 0)).asked == ("large", "medium", "small")


def test_every_tag_names_a_class_by_the_module_that_defines_it():
    for place in TYPES.values():
        kind = resolve_name(f"jaxdeleg.{place}")
        assert f"{kind.__module__}:{kind.__qualname__}" == f"jaxdeleg.{place}"


def test_loading_imports_only_what_the_policy_needs(folder):
    program = """
import sys, jaxdeleg as jd
for folder in sys.argv[1:]:
    jd.load_policy(folder)
    print(*sys.modules)
"""
    dqn = Path(__file__).parents[1] / "stored/version_1/policies/features.dqn"
    printed = subprocess.check_output([sys.executable, "-c", program, folder, dqn], text=True)
    after_cascade, after_dqn = (set(line.split()) for line in printed.splitlines())
    assert "jaxdeleg.learn" in after_dqn - after_cascade
    assert not after_dqn & {"jaxdeleg.sweeps", "jaxdeleg.report", "pandas", "matplotlib"}
