"""Tables drawn from a known model, so that a policy can be compared with the true optimum."""

from collections.abc import Sequence

import numpy as np

from jaxdeleg.checks import check_count, check_range
from jaxdeleg.errors import InputError
from jaxdeleg.limits import CELLS, LIMITS, MAX_AMOUNT, check_limit
from jaxdeleg.tables.answers.rule import AnswerRule
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable


def synthetic(
    skill: Sequence[float],
    cost: Sequence[float] | None = None,
    *,
    items: int = 1000,
    classes: int = 4,
    correlation: float = 0.0,
    samples: int = 1,
    coverage: float = 1.0,
    confidence: bool = False,
    seed: int = 0,
) -> AnswerTable:
    """Returns a table of agents with known accuracies.

    Labels are uniform. A cell is right when `sqrt(correlation) * u + sqrt(1 - correlation) * e`
    is below the normal quantile of its agent's skill, where `u` is a standard normal of the item
    and `e` one of the cell. A wrong answer is uniform over the other classes.

    Args:
        skill: Each agent's accuracy.
        cost: Each agent's price for a call; by default 1.
        correlation: How much of their luck agents share on an item, from 0 to 1.
        samples: Answers of each agent to each item.
        coverage: The chance that an agent has rows for an item.
        confidence: Let each agent see its luck through unit normal noise, and report its true
            chance of being right given that.
    """
    from scipy.special import ndtr, ndtri  # Slow to import, and readers do not need it.

    for name, shares in {"skill": skill, "correlation": correlation, "coverage": coverage}.items():
        check_range(name, shares, 0, 1)
    if np.ndim(skill) != 1 or not len(skill) or np.ndim(correlation) or np.ndim(coverage):
        raise InputError("skill must be a list of numbers, and correlation and coverage one each")
    skills = np.asarray(skill, float)
    prices = np.ones_like(skills) if cost is None else np.asarray(cost)
    if prices.shape != skills.shape:
        raise InputError(f"cost must be {len(skills)} prices of 0 or more, one for each skill")
    check_range("cost", prices, 0, MAX_AMOUNT)
    check_count("items", items, most=LIMITS[CELLS])
    check_count("samples", samples, most=LIMITS[CELLS])
    check_count("classes", classes, 2)
    check_count("seed", seed, 0, 2**64)
    check_limit(CELLS, int(items) * len(skills) * int(samples), "synthetic")
    random = np.random.default_rng(seed)
    shape = (items, len(skills), samples)
    label = random.integers(classes, size=(items, 1, 1), dtype=np.int32)
    luck = np.sqrt(correlation) * random.normal(size=(items, 1, 1))
    luck = luck + np.sqrt(1 - correlation) * random.normal(size=shape)
    bar = ndtri(skills)[:, None]
    right = luck < bar
    wrong = (label + random.integers(1, classes, size=shape, dtype=np.int32)) % classes
    available = np.broadcast_to(random.random((*shape[:2], 1)) < coverage, shape).copy()
    chance = None
    if confidence:
        glimpse = luck + random.normal(size=shape)
        chance = np.where(available, ndtr((bar - glimpse / 2) * np.sqrt(2)), np.nan)
    return AnswerTable(
        items=np.arange(items).astype(str).astype(object),
        agents=tuple(f"agent-{each}" for each in range(len(skills))),
        vocabulary=tuple(map(str, range(classes))),
        num_classes=classes,
        answer=np.where(available, np.where(right, label, wrong), NO_ANSWER),
        available=available,
        score=(right & available).astype(np.float32),
        cost=available * prices.astype(float)[:, None],
        scored=np.ones(items, bool),
        label=label.ravel(),
        family=np.arange(items, dtype=np.int32),
        confidence=None if chance is None else chance.astype(np.float32),
        priced=cost is not None,
        rule=AnswerRule("number", "normal"),
        name="synthetic",
    )
