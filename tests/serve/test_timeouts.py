import asyncio
import subprocess
import sys
import threading

import pytest

from jaxdeleg.serve import LivePolicy, save_policy, timeouts


@pytest.fixture
def policy(choose, cascade, table):
    """Asks small, medium and large, at prices of 1, 3 and 10."""
    return LivePolicy.of(choose(table, (cascade(table), 1.0)))


class Hanging:
    """A callback under which the given agents reply only once it is released."""

    def __init__(self, *agents):
        self.agents, self.sent, self.released = agents, [], threading.Event()

    def __enter__(self):
        return self

    def __call__(self, agent):
        self.sent.append(agent)
        if agent in self.agents:
            self.released.wait()
        return "B", 1

    def __exit__(self, *_):
        self.released.set()
        for thread in call_threads():
            thread.join()


def call_threads():
    return [thread for thread in threading.enumerate() if thread.name == "jaxdeleg-call"]


def decide(policy, ask, timeout):
    return policy.decide(ask, timeout=timeout)


def adecide(policy, ask, timeout):
    return asyncio.run(policy.adecide(ask, timeout=timeout))


@pytest.mark.parametrize("run", [decide, adecide])
def test_a_late_plain_function_is_masked_and_billed(policy, run):
    with Hanging("small") as ask:
        decision = run(policy, ask, 0.5)
    assert (decision.answer, decision.asked) == ("B", ("medium",))
    assert (decision.late_spend, decision.spend) == (1, 4)
    assert isinstance(decision.failed["small"], TimeoutError)


@pytest.mark.parametrize("run", [decide, adecide])
def test_calls_that_hang_hold_few_threads_and_only_those_sent_are_billed(policy, run):
    with Hanging(*policy.agents) as ask:
        decisions = [run(policy, ask, 0.02) for _ in range(100)]
        assert len(call_threads()) == 3 * timeouts.MAX_LATE
    assert len(ask.sent) == 3 * timeouts.MAX_LATE
    assert sum(decision.spend for decision in decisions) == 14 * timeouts.MAX_LATE
    assert all(decision.answer is None and len(decision.failed) == 3 for decision in decisions)
    assert run(policy, ask, 60).asked == ("small",)  # The late calls have ended.


def test_a_burst_of_decisions_waits_for_threads(policy, monkeypatch):
    monkeypatch.setattr(timeouts, "MAX_THREADS", 2)

    async def burst(ask, timeout):
        return await asyncio.gather(*(policy.adecide(ask, timeout=timeout) for _ in range(30)))

    with Hanging(*policy.agents) as ask:
        decisions = asyncio.run(burst(ask, 0.3))
        assert len(call_threads()) == 6
    assert sum(decision.spend for decision in decisions) == 2 * 14
    assert [decision.spend for decision in asyncio.run(burst(ask, 60))] == [1] * 30


@pytest.mark.parametrize("wrap", [lambda call: call, asyncio.ensure_future])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_plain_function_may_return_an_awaitable(policy, wrap):
    async def call(agent):
        await asyncio.sleep(3600 if agent == "small" else 0)
        return "B", 1

    decision = adecide(policy, lambda agent: wrap(call(agent)), 0.5)
    assert (decision.answer, decision.spend, list(decision.failed)) == ("B", 4, ["small"])


@pytest.mark.parametrize(
    "name, spend",
    [("APITimeoutError", 14), ("ReadTimeout", 14), ("ConnectTimeout", 0), ("Busy", 0)],
)
def test_a_timeout_of_the_client_is_billed_unless_it_never_connected(policy, name, spend):
    def ask(agent):
        raise type(name, (Exception,), {})()

    assert policy.decide(ask).spend == spend


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_after_loading_fails_at_once_and_one_before_works(tmp_path, choose, cascade, table):
    program = """
import os, signal, sys
from jaxdeleg import InputError, load_policy

def in_a_fork(work):
    if not os.fork():
        signal.alarm(120)
        try:
            print(work().decide(lambda agent: "B").answer, flush=True)
        except InputError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

in_a_fork(lambda: load_policy(sys.argv[1]))
policy = load_policy(sys.argv[1])
in_a_fork(lambda: policy)
in_a_fork(lambda: load_policy(sys.argv[1]))
"""
    folder = save_policy(choose(table, (cascade(table), 1.0)), tmp_path)
    command = [sys.executable, "-W", "ignore", "-c", program, folder]
    before, *after = subprocess.check_output(command, text=True).splitlines()
    assert before == "B"
    assert ["only after the fork" in line for line in after] == [True, True]
