"""Which calls a table still lacks, and what they are expected to cost."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from jaxdeleg.providers.collection.ledger import ANSWER, GRADE, CallId, Ledger, setup_of
from jaxdeleg.providers.collection.questions import Question, digest
from jaxdeleg.providers.completions import BYTES_PER_TOKEN, Usage, estimated_tokens, prompt_bytes
from jaxdeleg.providers.hosted import HostedAgent
from jaxdeleg.providers.prompts import Message, grading_messages, question_messages, request_for

USUAL_REPLY_TOKENS = 300
"""What a reply is expected to take until its agent has given one."""


class Job(NamedTuple):
    """A call to make."""

    call: CallId
    agent: HostedAgent
    messages: Sequence[Message]

    @property
    def request(self) -> dict[str, Any]:
        return request_for(self.agent, self.messages)


def missing_answers(
    ledger: Ledger, questions: Iterable[Question], agents: Sequence[HostedAgent], samples: int
) -> list[Job]:
    """Returns the answers to ask for, question by question.

    The questions are shuffled, so that a run that stops early has a fair sample of them.
    """
    setups = {agent: setup_of(agent) for agent in agents}
    jobs = []
    for question in sorted(questions, key=lambda question: digest(question.item)):
        prompt, messages = digest(question.text), question_messages(question.text)
        for sample in range(samples):
            for agent, setup in setups.items():
                call = CallId(ANSWER, question.item, agent.name, sample, setup, prompt)
                jobs.append(Job(call, agent, messages))
    return _missing(ledger, jobs)


def missing_grades(
    ledger: Ledger, replies: Iterable[tuple[Question, str]], grader: HostedAgent
) -> list[Job]:
    """Returns the grades to ask for. Equal replies to a question share one."""
    setup = setup_of(grader)
    jobs = [
        Job(
            CallId(GRADE, question.item, grader.name, 0, setup, digest(question.text, reply)),
            grader,
            grading_messages(question.text, reply),
        )
        for question, reply in dict.fromkeys(replies)
        if question.label is None and reply.strip()
    ]
    return _missing(ledger, jobs)


def likely_grades(
    jobs: Iterable[Job], questions: Iterable[Question], grader: HostedAgent
) -> list[Job]:
    """Returns calls like those that grading these answers will take, for the expected bill."""
    reply = "x" * BYTES_PER_TOKEN * USUAL_REPLY_TOKENS
    unlabelled = {
        question.item: grading_messages(question.text, reply)
        for question in questions
        if question.label is None
    }
    return [
        Job(job.call, grader, unlabelled[job.call.item])
        for job in jobs
        if job.call.item in unlabelled
    ]


def count_outdated(ledger: Ledger, jobs: Iterable[Job]) -> int:
    """Returns how many of the calls had a reply under another prompt, model or setting."""
    answered = {call[:4] for call in ledger.replies}
    return sum(job.call[:4] in answered for job in jobs)


def expected_bills(
    ledger: Ledger, jobs: Iterable[Job]
) -> Mapping[HostedAgent, tuple[int, float | None]]:
    """Returns each agent's number of calls, and their expected cost if it has prices."""
    inputs: dict[HostedAgent, list[int]] = {}
    for job in jobs:
        inputs.setdefault(job.agent, []).append(estimated_tokens(prompt_bytes(job.request)))
    added: dict[str, list[int]] = {}  # By the endpoint's template and its tokeniser.
    outputs: dict[str, list[int]] = {}
    for call, entry in ledger.replies.items():
        usage = entry["usage"]
        added.setdefault(call.agent, []).append(
            usage["input"] - estimated_tokens(entry["prompt_bytes"])
        )
        outputs.setdefault(call.agent, []).append(usage["output"])
    bills = {}
    for agent, counts in inputs.items():
        output = round(fmean(outputs.get(agent.name, [USUAL_REPLY_TOKENS])))
        prompt = max(1, round(fmean(counts) + fmean(added.get(agent.name, [0]))))
        usage = Usage(prompt, min(output, agent.max_tokens or output))
        bills[agent] = len(counts), agent.tariff and len(counts) * agent.tariff.cost(usage)
    return bills


def _missing(ledger: Ledger, jobs: Iterable[Job]) -> list[Job]:
    """Calls that failed before come last, so that they cannot hold up the others."""
    missing = (job for job in jobs if not ledger.reply(job.call, job.agent.max_tokens))
    return sorted(missing, key=lambda job: job.call in ledger.failures)
