"""One live item: keeps the `View` that the environment would show, from replies as they come."""

import logging
from typing import Any

import numpy as np

from jaxdeleg.serve.calls import Call, Decision, as_reply, text_of
from jaxdeleg.serve.program import LEGAL, SPENT, Program, empty_view
from jaxdeleg.serve.roster import Roster
from jaxdeleg.serve.timeouts import was_billed
from jaxdeleg.tables.table import NO_ANSWER

log = logging.getLogger("jaxdeleg.serve")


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

    def record(self, name: str, outcome: Any) -> None:
        """Takes in a reply, or masks the agent if the outcome is an exception."""
        index = self.roster.index[name]
        agent = self.roster.agents[index]
        self.view[LEGAL, index, 0] = False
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
            reply = next((call.answer for call in named or backers), None)
        else:
            answer = reply = named[0].answer if named else None
        return Decision(
            answer=answer,
            probability=0.0 if answer is None else probability,
            calls=tuple(self.calls),
            failed=self.failed,
            policy=self.name,
            reply=reply,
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
