"""Policies built by hand, so that a reader knows what they must do."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxdeleg.policies import CascadePolicy
from jaxdeleg.sweeps.choice import Candidate, Choice
from jaxdeleg.tables.answers.rule import AnswerRule
from jaxdeleg.tables.arrays import Schema
from jaxdeleg.tables.generator import synthetic


@pytest.fixture(scope="session")
def table():
    drawn = synthetic([0.6, 0.8, 0.9], [1, 3, 10], items=50, classes=3, confidence=True)
    confidence = np.broadcast_to(np.float32([[0.5], [0.95], [0.9]]), drawn.cost.shape)
    names = {"agents": ("small", "medium", "large"), "vocabulary": ("B", "4", "None")}
    return replace(drawn, **names, confidence=confidence, rule=AnswerRule("letter", "normal"))


@pytest.fixture(scope="session")
def choose():
    """Returns the choice of policies on a table; each is given with its share."""

    def choose(table, *parts):
        named = tuple(
            (Candidate(f"part {index}", jax.tree.map(np.asarray, policy)), share)
            for index, (policy, share) in enumerate(parts)
        )
        return Choice(named, 0, table, np.arange(len(table.items)))

    return choose


@pytest.fixture(scope="session")
def cascade():
    """Returns a cascade that stops at a confidence of 0.9, and always after the third agent."""

    def cascade(table, order=(0, 1, 2)):
        threshold, accuracy = np.float32([0.9, 0.9, -np.inf]), np.float32([0.625, 0.75, 0.875])
        return CascadePolicy(np.int32(order), threshold, accuracy, Schema.of(table))

    return cascade
