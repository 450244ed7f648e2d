"""What a policy answers, live and in the simulator, when agents are down or cannot be read."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from small_tables import ABSENT, fit, items_of, play

from jaxdeleg.env import Action, Items, Memoryless, Verdict
from jaxdeleg.policies import Cascade
from jaxdeleg.serve import LivePolicy
from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Schema

EMPTY = -1


class Stubborn(Memoryless, struct.PyTreeNode):
    """Asks everyone, and then gives one answer whatever they said."""

    answer: int

    def choose(self, view):
        return Action(view.legal)

    def decide(self, view):
        return Verdict(jnp.asarray(self.answer), jnp.array(0.375), jnp.array(-1))


# The agents' confidences are 0.5, 0.75 and 0.25, and the policy says 2 at 0.375.
@pytest.mark.parametrize(
    "codes, answer, probability",
    [
        ([0, 0, 1], 2, 0.375),  # It may overrule a whole panel.
        ([ABSENT, ABSENT, ABSENT], EMPTY, 0),
        ([EMPTY, EMPTY, EMPTY], EMPTY, 0),
        ([EMPTY, ABSENT, EMPTY], EMPTY, 0),
        ([1, 1, ABSENT], 1, 1 - 0.375),
        ([1, EMPTY, 1], 1, 1 - 0.375),
        ([0, 1, ABSENT], 1, 1 / 3),
        ([ABSENT, ABSENT, 0], 0, 1 / 2),
        ([0, ABSENT, 2], 2, 0.375),
    ],
)
def test_a_missing_reply_is_no_reason_for_an_answer(choose, table, codes, answer, probability):
    sure = [0.5, 0.75, 0.25]
    simulated = play(Stubborn(2), items_of([codes], [2], [1, 3, 10], confidence=[sure]))
    assert simulated.verdict.answer[0] == answer and simulated.score[0] == (answer == 2)
    assert simulated.verdict.probability[0] == pytest.approx(probability)

    texts = [*table.classes, None]
    cells = zip(table.agents, codes, sure, strict=True)
    replies = {agent: (texts[code], chance) for agent, code, chance in cells if code != ABSENT}
    live = LivePolicy.of(choose(table, (Stubborn(2), 1.0)))
    for decision in (
        live.decide(replies.__getitem__),
        live.decide(replies.get, available=[*replies]),
    ):
        assert (decision.answer, decision.probability) == (
            texts[answer],
            pytest.approx(probability),
        )
        assert decision.reply == (texts[answer] if answer in codes else None)


def test_on_a_sparse_table_absence_is_no_outage():
    items = items_of([[1, ABSENT, ABSENT]], [2], [1, 1, 1]).replace(schema=Schema(3, sparsity=3))
    assert play(Stubborn(2), items).verdict.answer[0] == 2


def test_a_cascade_whose_last_agent_cannot_be_read_takes_the_best_reply(choose, cascade, table):
    policy = LivePolicy.of(choose(table, (cascade(table), 1.0)))
    decision = policy.decide({"small": ("B", 0.5), "medium": ("4", 0.25), "large": "Sorry!"}.get)
    assert (decision.answer, decision.probability) == ("B", 0.5)


@pytest.fixture(scope="module", params=[0.0, 0.5])
def fitted(request):
    """A cascade, and new items with a cheap agent, a useless one, a good one and a poor one."""
    skill, prices = [0.7, 0.3, 0.92, 0.5], [1, 1, 20, 2]
    table = synthetic(skill, prices, items=6000, confidence=True, correlation=request.param)
    items = jax.device_get(Items.of(table))
    policy, *_ = fit(replace(Cascade(), thresholds=8), items[:2000], items[2000:3000], 0.1)
    return policy, items[3000:]


@pytest.mark.parametrize("down", [[], [0], [2], [0, 2], [1, 2, 3]])
def test_a_cascade_is_calibrated_and_as_good_as_its_best_reply_on_any_path(fitted, down):
    policy, items = fitted
    available = items.available.copy()
    available[:, down] = False
    episodes = play(policy, items.replace(available=available))
    best = ((episodes.paid_at[..., 0] >= 0) * np.array([3, 1, 4, 2])).argmax(1)
    assert episodes.score.mean() >= items.score[np.arange(len(best)), best].mean() - 0.005
    assert episodes.verdict.probability.mean() == pytest.approx(episodes.score.mean(), abs=0.04)
