"""Policies as each release saved them with `scripts/store_policies.py`, never to be written again.

They pin all that gives saved weights their meaning: a change that moves a decision here needs a
migration.
"""

import json
import re
from pathlib import Path

import pytest

from jaxdeleg.serve import load_policy
from jaxdeleg.serve.codec import TYPES

SAMPLES = sorted(Path(__file__).parents[1].glob("stored/*/policies/*/"))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def decide(policy, case, seed):
    """An agent without replies in the case is down."""
    replies = {agent: iter(samples) for agent, samples in case["replies"].items()}
    return policy.decide(
        lambda agent: tuple(next(replies[agent])), features=case["features"], seed=seed
    )


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_a_stored_policy_decides_as_it_did(folder):
    policy, cases = load_policy(folder), lines(folder.with_suffix(".jsonl"))
    stored = lines(folder / "decisions.jsonl")
    for seed, (case, (calls, answer, probability)) in enumerate(zip(cases, stored, strict=True)):
        now = decide(policy, case, seed)
        assert " ".join(f"{call.step}:{call.agent}" for call in now.calls) == calls
        if any(call.vote for call in now.calls) or not policy.classes:
            assert (now.answer, now.probability) == (answer, pytest.approx(probability, abs=1e-4))


def test_every_type_of_the_format_is_in_a_stored_policy():
    saved = "".join((folder / "policy.json").read_text() for folder in SAMPLES)
    assert set(re.findall(r'"type": "(.+?)"', saved)) == set(TYPES)
