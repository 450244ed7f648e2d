"""Recognises the role of each column (item, agent, answer and so on) from its name."""

import re
from collections.abc import Mapping, Sequence

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted

RECORD_KEY = "record_key"
"""The column that holds the names under which a JSON object keeps its records."""

# For each role, tiers of names. The first tier with a match wins; two matches in it are ambiguous.
# Roles choose in this order, so `task` is the item if nothing better is, and otherwise the group.
SYNONYMS = {
    "item": (
        "item item_id",
        "question_id qid doc_id example_id instance_id problem_id task_id prompt_id",
        "custom_id",
        "id uid uuid",
        "sample_id",
        "idx index",
        RECORD_KEY,
        "task",
        "question problem example instance image file filename",
        "text prompt input",
    ),
    "agent": (
        "agent agent_name",
        "model model_name worker annotator rater llm",
        "agent_id model_id worker_id annotator_id rater_id",
        "system classifier api",
    ),
    "answer": (
        "answer prediction pred predicted predicted_label predicted_answer model_answer",
        "response output completion vote",
    ),
    "label": (
        "label target gold gold_label gold_answer truth ground_truth gt true_label correct_answer"
        " expected expected_answer y_true answer_key",
        "reference",
    ),
    "sample": ("sample", "epoch repeat trial attempt sample_index sample_id"),
    "score": ("score", "correct is_correct", "acc accuracy exact_match"),
    "cost": ("cost", "price cost_usd price_usd total_cost cost_per_call price_per_call"),
    "confidence": ("confidence", "conf probability prob confidence_pct confidence_percent"),
    "latency": ("latency", "latency_s latency_ms latency_seconds duration seconds"),
    "input_tokens": ("input_tokens", "prompt_tokens tokens_in"),
    "output_tokens": ("output_tokens", "completion_tokens tokens_out"),
    "cached_tokens": ("cached_tokens", "cached_input_tokens prompt_cache_hit_tokens"),
    "group": ("group", "subject", "category", "topic", "task", "dataset", "dataset_name eval_name"),
    "text": ("text", "question", "problem", "prompt", "input"),
}
TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
MEASURES = ("sample", "score", "cost", "confidence", "latency", *TOKENS)
ITEM_ROLES = ("item", "label", "group", "text")

Roles = dict[str, tuple[str, ...]]
"""The columns that play each role: one, or several that together make an id."""


def key(name: object) -> str:
    """Returns a column's name without letter case, punctuation or a unit in brackets."""
    return re.sub(r"(?<=\w)\s*[(\[].*[)\]]\s*$|[\W_]", "", str(name).casefold())


_TIERS = {
    role: [{key(name) for name in tier.split()} for tier in tiers]
    for role, tiers in SYNONYMS.items()
}
_KNOWN = {name for tiers in _TIERS.values() for tier in tiers for name in tier}


def words(name: str) -> list[str]:
    """Returns the words in a column's name, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def known_names(chosen: Mapping[str, str]) -> set[str]:
    """Returns the `key` of every name by which a header can be recognised."""
    named = {key(part) for name in chosen.values() for part in (name, *re.split(r"[+.]", name))}
    named |= {key(part) for name in chosen.values() for part in name.split("+")}
    return (_KNOWN | named) - {""}


def find_roles(
    names: Sequence[str],
    chosen: Mapping[str, str],
    source: str,
    roles: Sequence[str] = (*SYNONYMS,),
) -> Roles:
    """Returns the columns of each role that has any.

    Args:
        names: The header.
        chosen: The user's choice of a column for some roles. `a+b` joins two, and "" means none.
        source: What to call the table in a message.
        roles: The roles to look for.
    """
    found = {role: _named(chosen[role], names, source) for role in roles if chosen.get(role)}
    taken = {columns[0] for columns in found.values() if len(columns) == 1}
    known = {name: name_key for name in names if (name_key := key(name)) in _KNOWN}
    for role in (role for role in roles if role not in chosen):
        for tier in _TIERS[role]:
            matches = [
                name for name, name_key in known.items() if name_key in tier and name not in taken
            ]
            if role == "label" and "agent" in found and "answer" not in found:
                matches = _without_crowd_label(matches, found)
            if len(matches) > 1:
                raise InputError(
                    f"{source}: the columns {listed(matches)} could each be the {role}; "
                    f"choose with --columns {role}=NAME"
                )
            if matches:
                found[role] = (matches[0],)
                taken.add(matches[0])
                break
    return found


def require(found: Roles, role: str, names: Sequence[str], source: str, hint: str = "") -> None:
    """Refuses a table in which no column plays the role."""
    if role not in found:
        raise InputError(
            f"{source}: no {role} column among {listed(names)}; "
            f"name it with --columns {role}=NAME{hint}"
        )


def unused_columns(names: Sequence[str], roles: Roles) -> list[str]:
    """Returns the named columns that have no role."""
    used = {name for columns in roles.values() for name in columns}
    return [name for name in names if name not in used and not is_unnamed(name)]


def is_unnamed(name: str) -> bool:
    """Returns whether a column's header is blank, as that of a saved pandas index is."""
    return not name or name.startswith("Unnamed: ")


def _without_crowd_label(matches: list[str], found: Roles) -> list[str]:
    """In a table of crowd workers without an answer column, `label` is the worker's answer."""
    own = [name for name in matches if key(name) == "label"]
    crowd = key(found["agent"][0]).removesuffix("id") in ("worker", "annotator", "rater")
    if own and (crowd or len(matches) > 1):
        found["answer"] = (own[0],)
        return [name for name in matches if name != own[0]]
    return matches


def _named(choice: str, names: Sequence[str], source: str) -> tuple[str, ...]:
    columns = []
    for part in [choice] if choice in names else choice.split("+"):
        matches = [part] if part in names else [name for name in names if key(name) == key(part)]
        if len(matches) != 1:
            raise InputError(f"{source}: no single column {quoted(part)} among {listed(names)}")
        columns += matches
    return tuple(columns)
