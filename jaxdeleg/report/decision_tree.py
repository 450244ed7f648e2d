"""A policy's commonest paths through items, as a tree in words."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from jaxdeleg.serve import Call, LivePolicy, replay
from jaxdeleg.serve.live import parts_of
from jaxdeleg.serve.roster import Roster
from jaxdeleg.sweeps import Choice, SweepResult

MAX_ITEMS = 600
MAX_BRANCHES = 4
LEAST_SHARE = 0.02
USUAL = 0.8
"""What is said of a branch's confidences or answers holds for this share of its items."""


class Path(NamedTuple):
    """The calls of each step on one item, and the score that came of them."""

    steps: Sequence[Sequence[Call]]
    score: float


@dataclass(frozen=True)
class Branch:
    """The items on which the policy saw the same kind of thing, and then did the same.

    Attributes:
        seen: What the replies so far were like.
        ask: Whom it asks next; nobody if it stops.
        share: Of all the items.
        accuracy: How often these items end up right.
        rarer: The share of all items that go on from here by paths too rare to list.
    """

    seen: str
    ask: tuple[str, ...]
    share: float
    accuracy: float
    branches: tuple["Branch", ...]
    rarer: float


def trees(result: SweepResult, choice: Choice) -> list[tuple[str, float, Branch]]:
    """Replays the chosen seed's test items, and returns each part's name, share and tree."""
    roster = Roster.of(choice.table, choice.train)
    items = result.splits.test[choice.row, :MAX_ITEMS]
    found = []
    for (candidate, share), part in zip(choice.parts, parts_of(choice), strict=True):
        policy, paths = LivePolicy([part], roster), []
        for item, score in zip(items, candidate.test.score[choice.row], strict=False):
            calls = replay(policy, choice.table, item).calls
            steps = [list(step) for _, step in groupby(calls, lambda call: call.step)]
            paths.append(Path(steps, float(score)))
        found.append((part.name, share, tree(paths, roster.has_answers)))
    return found


def tree(paths: Sequence[Path], has_answers: bool) -> Branch:
    """Returns a root that stands for all items, whose branches are the first actions."""

    def grow(paths_here: Sequence[Path], depth: int, seen: str, ask: tuple[str, ...]) -> Branch:
        groups = defaultdict(list)
        for path in paths_here if ask or not depth else ():
            calls = [call for step in path.steps[:depth] for call in step]
            asks = tuple(call.agent for step in path.steps[depth : depth + 1] for call in step)
            groups[_agreement(calls) if has_answers else "", asks].append(path)
        ranked = sorted(groups.items(), key=lambda pair: -len(pair[1]))
        common = [pair for pair in ranked if len(pair[1]) >= LEAST_SHARE * len(paths)]
        listed = (common if depth else ranked)[:MAX_BRANCHES]
        actions = Counter(agreement for agreement, _ in groups)
        branches = tuple(
            grow(group, depth + 1, _seen(agreement, group, depth, actions[agreement] > 1), asks)
            for (agreement, asks), group in listed
        )
        rarer = sum(len(group) for _, group in ranked[len(listed) :])
        accuracy = float(np.mean([path.score for path in paths_here]))
        share = len(paths_here) / len(paths)
        return Branch(seen, ask, share, accuracy, branches, rarer / len(paths))

    return grow(paths, 0, "", ())


def _agreement(calls: Sequence[Call]) -> str:
    counts = sorted(Counter(call.vote for call in calls if call.vote is not None).values())[::-1]
    if calls and all(call.vote is None for call in calls if call.step == calls[-1].step):
        return "no answer"
    if sum(counts) < 2:
        return ""
    if len(counts) == 1:
        return "both agree" if counts == [2] else f"all {counts[0]} agree"
    if counts[0] == 1:
        return "they disagree" if len(counts) == 2 else f"all {len(counts)} differ"
    if sum(counts) > 6:
        return "most agree" if 2 * counts[0] > sum(counts) else "no majority"
    return f"split {' to '.join(map(str, counts))}"


def _seen(agreement: str, paths: Sequence[Path], depth: int, ambiguous: bool) -> str:
    """Adds what the last reply was like, where agreement alone does not settle the action."""
    if not (depth and ambiguous) or len(paths[0].steps[depth - 1]) > 1:
        return agreement
    calls = [path.steps[depth - 1][0] for path in paths]
    words = [agreement] if agreement else []
    vote, count = Counter(call.vote for call in calls).most_common(1)[0]
    if vote is not None and count >= max(USUAL * len(calls), 5):
        words.append(f"mostly “{vote[:40]}”")
    if confidences := [call.confidence for call in calls if call.confidence is not None]:
        ends = np.quantile(confidences, [(1 - USUAL) / 2, (1 + USUAL) / 2])
        words.append("confidence " + " to ".join(dict.fromkeys(f"{end:.2f}" for end in ends)))
    return ", ".join(words)
