"""Policies as each release saved them with `scripts/store_policies.py`, never to be written again.

They pin all that gives saved weights their meaning: a change that moves a decision here needs a
migration.
"""

import json
import re
from functools import cache
from pathlib import Path

import pytest

from jaxdeleg.serve import load_policy
from jaxdeleg.serve.codec import encode
from jaxdeleg.serve.tags import TYPES

SAMPLES = sorted(Path(__file__).parents[1].glob("stored/*/policies/*/"))
MENDED = {
    # The first agent alone is up, and unsure. The cascade stated its accuracy when sure, 0.92.
    ("classes.cascade", 26): ("C", 0.561),
    ("classes.mix", 26): ("C", 0.561),
    ("scores.cascade", 26): ("The reply of tiny.", 0.561),
    # An agent is down or gives no answer, and the team dropped all the other replies.
    ("classes.mappo", 3): ("A", 2 / 4),
    ("classes.multi-advisor", 3): ("B", 1 / 3),
    ("classes.vdn", 25): ("A", 2 / 3),
}
"""The answer and probability of each case, by its number, that release 0.1.0 got wrong."""
loaded = cache(load_policy)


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
    policy, cases = loaded(folder), lines(folder.with_suffix(".jsonl"))
    stored = lines(folder / "decisions.jsonl")
    for seed, (case, (calls, answer, probability)) in enumerate(zip(cases, stored, strict=True)):
        now = decide(policy, case, seed)
        if len(now.unreadable) == len(now.calls):  # Release 0.1.0 could guess a class here.
            assert (now.answer, now.probability) == (None, 0)
            continue
        assert " ".join(f"{call.step}:{call.agent}" for call in now.calls) == calls
        if folder.parts[-3] == "version_1":
            answer, probability = MENDED.get((folder.name, seed), (answer, probability))
        assert (now.answer, now.probability) == (answer, pytest.approx(probability, abs=1e-4))


def test_every_type_of_the_format_is_in_a_stored_policy():
    policies = [part.policy for folder in SAMPLES for part in loaded(folder).parts]
    saved = json.dumps(encode((*policies, loaded(SAMPLES[0]).roster.rule), {}, ""))
    assert set(re.findall(r'"type": "(.+?)"', saved)) == set(TYPES)
