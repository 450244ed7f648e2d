"""One live item: keeps the `View` that the environment would show, from replies as they come."""

import logging
from itertools import product
from typing import Any

import numpy as np

from jaxdeleg.serve.calls import Call, Decision, as_reply, text_of
from jaxdeleg.serve.program import LEGAL, SPENT, Program, empty_view
from jaxdeleg.serve.roster import Roster
from jaxdeleg.serve.timeouts import was_billed
from jaxdeleg.tables.table import NO_ANSWER

log = logging.getLogger("jaxdeleg.serve")
_CONFIDENCES = (0.0, 1.0, 0.25, 0.5, 0.75, 0.9, 0.99, 0.9999)


class LiveEpisode:
    """Call `wanted`, `record` each of those agents' outcomes, and repeat until nobody is wanted."""

    def __init__(
        self, name: str, program: Program, roster: Roster, samples: np.ndarray, features: Any
    ) -> None:
        self.features = roster.vector(features)
        self.name, self.program, self.roster, self.samples = name, program, roster, samples
        self.view = empty_view(roster)
        self.view[LEGAL, :, 0] = samples > 0
        self.codes = dict(roster.class_codes)
        self.answers: list[Any] = list(roster.classes)
        self.calls: list[Call] = []
        self.usable: list[tuple[Call, int]] = []
        self.unreadable: list[Call] = []
        self.failed: dict[str, Exception] = {}
        self.late_spend = 0.0
        self.step = -1

    def wanted(self) -> list[str]:
        """Returns the agents to ask next."""
        self.step += 1
        output = self.program(self.view, self.features)
        self.verdict = output[:3].tolist()
        return [self.roster.agents[index].name for index in output[3:].nonzero()[0]]

    def settles(self, name: str) -> bool:
        """Returns whether this agent's next answer will be the verdict, with nobody asked after it.

        The policy is shown every answer that the agent could give, at a range of confidences.
        """
        roster, index = self.roster, self.roster.index[name]
        agent, sample = roster.agents[index], sum(call.agent == name for call in self.calls)
        codes = range(len(self.answers) + roster.free_form) if roster.has_answers else [NO_ANSWER]
        levels = (*_CONFIDENCES * agent.has_confidence, agent.usual_confidence)
        view = self.view.copy()
        view[LEGAL, index, 0] = sample + 1 < self.samples[index]
        view[SPENT, 0, 0] += agent.price
        for confidence, code in product(levels, codes):
            view[:LEGAL, index, sample] = True, code, confidence
            answer, _, author, *wanted = self.program(view, self.features).tolist()
            if any(wanted) or (answer != code if roster.has_answers else author != index):
                return False
        return True

    def rule_out(self, name: str) -> None:
        """Keeps the policy from asking an agent on this item."""
        self.view[LEGAL, self.roster.index[name], 0] = False

    def record(self, name: str, outcome: Any) -> None:
        """Takes in a reply, or masks the agent if the outcome is an exception."""
        index = self.roster.index[name]
        agent = self.roster.agents[index]
        self.rule_out(name)
        if isinstance(outcome, Exception):
            log.warning("Going on without %r, whose call failed: %r", name, outcome)
            self.failed[name] = outcome
            self.late_spend += agent.price * was_billed(outcome)
            return
        reply, confidence, cost = as_reply(name, outcome)
        if self.roster.has_answers:
            code = self._code(name, reply)
            usable = code != NO_ANSWER
        else:
            code, usable = NO_ANSWER, not _is_blank(reply)
        sample = sum(call.agent == name for call in self.calls)
        vote = None if code == NO_ANSWER else str(self.answers[code])
        call = Call(name, self.step, reply, vote, confidence, agent.price if cost is None else cost)
        self.calls.append(call)
        if usable:
            self.usable.append((call, code))
        else:
            self.unreadable.append(call)
            if not self.roster.has_answers:  # Its view could not tell this from a good reply.
                return
        shown = agent.usual_confidence * usable if confidence is None else confidence
        self.view[:LEGAL, index, sample] = True, code, shown
        self.view[LEGAL, index, 0] = sample + 1 < self.samples[index]
        self.view[SPENT, 0, 0] += call.cost

    def decision(self) -> Decision:
        """Returns the verdict, once nobody is wanted."""
        code, probability, agent = self.verdict
        backers = [call for call, given in self.usable if given == code]
        named = [call for call in backers if self.roster.index[call.agent] == agent]
        if self.roster.has_answers:
            answer = None if code == NO_ANSWER else self.answers[int(code)]
            winner = next(iter(named or backers), None)
        else:
            winner = next(iter(named), None)
            answer = winner and winner.answer
        return Decision(
            answer=answer,
            probability=0.0 if answer is None else probability,
            calls=tuple(self.calls),
            failed=self.failed,
            policy=self.name,
            reply=winner and winner.answer,
            agent=winner and winner.agent,
            unreadable=tuple(self.unreadable),
            late_spend=self.late_spend,
        )

    def _code(self, agent: str, reply: Any) -> int:
        """Numbers answers that are no class in the order first seen, as the environment does."""
        text = text_of(agent, reply)
        if (answer := self.roster.rule.answer(text)) is None:
            return NO_ANSWER
        key = self.roster.rule.key(answer)
        if key not in self.codes and self.roster.free_form:
            self.codes[key] = len(self.answers)
            self.answers.append(reply if answer == text else answer)  # A number stays one.
        return self.codes.get(key, NO_ANSWER)


def _is_blank(reply: Any) -> bool:
    return reply is None or (isinstance(reply, str) and not reply.strip())
