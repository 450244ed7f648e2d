"""Brings what earlier releases saved up to date. No other module knows of an earlier format.

Each saved value carries its tag's revision, which stands for its fields and for all that gives them
meaning, such as a model's constants and the order of its inputs. When any of that changes, add a
`step` that turns the old fields into new ones that decide alike. That raises the revision.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

VERSION = 2
"""The layout of `policy.json` around the saved values."""

Fields = dict[str, Any]


class Saved(NamedTuple):
    """A dataclass as a file holds it.

    Attributes:
        fields: NumPy arrays, numbers, texts, tuples, dicts, and other `Saved` values.
    """

    tag: str
    revision: int
    fields: Fields


Step = Callable[[Fields], Fields | Saved]
STEPS: dict[tuple[str, int], Step] = {}


def step(tag: str, revision: int) -> Callable[[Step], Step]:
    """Registers a function from the fields of one revision to those of the next.

    It sees nested values as they were saved, since they are brought up to date after it. To retire
    a tag, it returns a `Saved` of another. It uses none of today's classes or constants, which may
    change again.
    """
    return lambda function: STEPS.setdefault((tag, revision), function)


def current_revision(tag: str) -> int:
    """Returns the revision that this release writes."""
    return 1 + max((revision for name, revision in STEPS if name == tag), default=0)


def upgrade(saved: Saved) -> Saved:
    """Returns a value at its tag's current revision."""
    while function := STEPS.get((saved.tag, saved.revision)):
        new = function(saved.fields)
        saved = new if isinstance(new, Saved) else Saved(saved.tag, saved.revision + 1, new)
    return saved


def upgrade_description(description: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of a `policy.json` in the layout of `VERSION`."""
    if description["version"] == 1:
        description = _from_version_1(description)
    return description


def _from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """It took whole replies as answers, and kept the table's sparsity only inside a policy."""
    match = "plain" if description["loose"] else "verbatim"
    rule = {"extract": "none", "match": match, "names": []}
    sparsity = re.search(r'"sparsity": (\d+)', json.dumps(description["parts"]))
    # Like the sparsity, this stood only in a policy's schema, and not every policy has one.
    has_confidence = '"has_confidence": false' not in json.dumps(description["parts"])
    return description | {
        "version": 2,
        "agents": [agent | {"has_confidence": has_confidence} for agent in description["agents"]],
        "rule": {"type": "answer-rule", "revision": 1, "fields": rule},
        "sparsity": int(sparsity[1]) if sparsity else 1,
        "parts": _tag_class_names(description["parts"]),
    }


_VERSION_1_NAMES = {
    "Ensemble": "q-ensemble",
    "Escalation": "reload-policy",
    "Population": "bidder-population",
    "RosterPolicy": "free-agents-policy",
    "SubsetPolicy": "revalued-policy",
    "Team": "volunteer-team",
    "teams.TeamPolicy": "volunteer-policy",
}


def _tag_class_names(node: Any) -> Any:
    """Version 1 named classes. Most tags are those names in lower case, with hyphens."""
    match node:
        case {"type": str(name), "fields": fields}:
            tag = _VERSION_1_NAMES.get(name) or re.sub("(?<=.)(?=[A-Z])", "-", name).lower()
            return {"type": tag, "revision": 1, "fields": _tag_class_names(fields)}
        case dict():
            return {key: _tag_class_names(value) for key, value in node.items()}
        case list():
            return [_tag_class_names(value) for value in node]
    return node


@step("cascade-policy", 1)
def _cascade_without_a_judge(fields: Fields) -> Fields:
    return fields | {"judge": None}


@step("dual-averaging-policy", 1)
@step("evo-route-policy", 1)
@step("reload-policy", 1)
def _random_draws_are_called_noise(fields: Fields) -> Fields:
    return {"noise" if name in ("dice", "luck") else name: value for name, value in fields.items()}
