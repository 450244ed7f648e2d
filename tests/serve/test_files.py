import json

import pytest
from flax import struct

from jaxdeleg.env import Memoryless
from jaxdeleg.errors import InputError
from jaxdeleg.serve import load_policy, save_policy
from jaxdeleg.serve.files import checksum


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
    [({"type": "pathlib.Path"}, "unknown type"), ({"fields": {}}, "other fields")],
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
