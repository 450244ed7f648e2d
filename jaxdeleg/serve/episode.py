"""One live item: keeps the `View` that the environment would show, from replies as they come."""

import inspect
import logging
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdeleg.env import Memoryless, View
from jaxdeleg.errors import InputError
from jaxdeleg.limits import MAX_AMOUNT
from jaxdeleg.messages import quoted
from jaxdeleg.numerics.xla import compiler_options
from jaxdeleg.serve.calls import Call, Decision, Reply
from jaxdeleg.serve.roster import Roster
from jaxdeleg.tables.table import NO_ANSWER

log = logging.getLogger("jaxdeleg.serve")

Think = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
ASKED, ANSWER, CONFIDENCE, LEGAL, SPENT = LAYERS = range(5)


def thinker(policy: Memoryless, roster: Roster) -> Think:
    """Compiles a policy for the CPU, as a function from a packed view to its action and verdict.

    One array goes in and one comes out, because each transfer costs more than the arithmetic.
    """
    leaves, structure = jax.tree.flatten(policy)
    leaves = jax.device_put(leaves, jax.devices("cpu")[0])
    program = _program(structure)

    def think(packed: np.ndarray, features: np.ndarray | None) -> np.ndarray:
        return np.asarray(program(packed, features, *leaves))

    think(_empty_view(roster), np.zeros(roster.width, np.float32) if roster.width else None)
    return think


@cache
def _program(structure: Any) -> Any:
    def think(packed: jax.Array, features: jax.Array | None, *leaves: jax.Array) -> jax.Array:
        policy, packed = jax.tree.unflatten(structure, leaves), packed.astype(float)
        view = View(
            asked=packed[ASKED] > 0,
            answer=packed[ANSWER].astype(jnp.int32),
            confidence=packed[CONFIDENCE],
            legal=packed[LEGAL, :, 0] > 0,
            spent=packed[SPENT, 0, 0],
            features=features,
        )
        verdict = policy.decide(view)
        ask = policy.choose(view).ask & view.legal
        return jnp.hstack([verdict.answer, verdict.probability, verdict.agent, ask], dtype=float)

    return jax.jit(think, compiler_options=compiler_options())


def _empty_view(roster: Roster) -> np.ndarray:
    packed = np.zeros((len(LAYERS), len(roster.agents), roster.samples.max()), np.float32)
    packed[ANSWER] = NO_ANSWER
    return packed


class LiveEpisode:
    """Call `wanted`, `record` each of those agents' outcomes, and repeat until nobody is wanted."""

    def __init__(
        self, name: str, think: Think, roster: Roster, samples: np.ndarray, features: Any
    ) -> None:
        self.features = roster.vector(features)
        self.name, self.think, self.roster, self.samples = name, think, roster, samples
        self.view = _empty_view(roster)
        self.view[LEGAL, :, 0] = samples > 0
        self.codes = dict(roster.class_codes)
        self.texts: list[Any] = list(roster.classes)
        self.calls: list[Call] = []
        self.failed: dict[str, Exception] = {}
        self.step = -1

    def wanted(self) -> list[str]:
        """Returns the agents to ask next."""
        self.step += 1
        thought = self.think(self.view, self.features)
        self.verdict = thought[:3].tolist()
        return [self.roster.agents[each].name for each in thought[3:].nonzero()[0]]

    def record(self, name: str, outcome: Any) -> None:
        """Takes in a reply, or masks the agent if the outcome is an exception."""
        index = self.roster.index[name]
        if isinstance(outcome, Exception):
            log.warning("Going on without %r, whose call failed: %r", name, outcome)
            self.failed[name] = outcome
            self.view[LEGAL, index, 0] = False
            return
        agent, (answer, confidence, cost) = self.roster.agents[index], _checked(name, outcome)
        code = self._code(answer)
        replied = code != NO_ANSWER or not self.roster.has_answers
        cost = agent.price if cost is None else cost
        sample = sum(call.agent == name for call in self.calls)
        shown = agent.usual_confidence * replied if confidence is None else confidence
        self.view[:LEGAL, index, sample] = True, code, shown
        self.view[LEGAL, index, 0] = sample + 1 < self.samples[index]
        self.view[SPENT, 0, 0] += cost
        vote = None if code == NO_ANSWER else str(self.texts[code])
        self.calls.append(Call(name, self.step, answer, vote, confidence, cost))

    def decision(self) -> Decision:
        """Returns the verdict, once nobody is wanted."""
        code, probability, agent = self.verdict
        answer = None if code == NO_ANSWER else self.texts[int(code)]
        if not self.roster.has_answers:
            replies = (call.answer for call in self.calls if self.roster.index[call.agent] == agent)
            answer = next(replies, None)
        probability *= answer is not None
        return Decision(answer, probability, tuple(self.calls), self.failed, self.name)

    def _code(self, answer: Any) -> int:
        """Numbers answers that are no class in the order first seen, as the environment does."""
        if not self.roster.has_answers or (form := self.roster.form(answer)) is None:
            return NO_ANSWER
        if form not in self.codes and self.roster.free_form:
            self.codes[form] = len(self.texts)
            self.texts.append(answer)
        return self.codes.get(form, NO_ANSWER)


def _checked(agent: str, outcome: Any) -> Reply:
    """Refuses what can only be a mistake in the callback, which masking the agent would hide."""
    if inspect.iscoroutine(outcome):
        outcome.close()
        raise InputError("ask returned a coroutine; give an async callback to adecide")
    if not isinstance(outcome, tuple):
        return Reply(outcome)
    if len(outcome) not in (2, 3):
        raise InputError(
            f"the reply of {quoted(agent)} is a tuple of {len(outcome)}; "
            "return an answer, (answer, confidence) or a Reply"
        )
    answer, confidence, cost = Reply(*outcome)
    return Reply(
        answer,
        _number(confidence, 1, f"the confidence of {quoted(agent)} must be from 0 to 1"),
        _number(cost, MAX_AMOUNT, f"the cost of {quoted(agent)} must be finite, and 0 or more"),
    )


def _number(value: Any, most: float, rule: str) -> float | None:
    try:
        if value is None or math.isnan(number := float(value)):
            return None
        if 0 <= number <= most + 1e-6:
            return min(number, float(most))
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{rule}, not {quoted(value)}")
