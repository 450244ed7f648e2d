"""`jd.contract` on public tables, against NumPy and HiGHS.

The peer takes one sample of each agent, and plays no route on the test items.
"""

from itertools import combinations

import numpy as np
from scipy.optimize import linprog

import jaxdeleg as jd
from benchmarks.harness import Work, case
from benchmarks.inputs import real
from jaxdeleg.incentives.provider import MARGIN, PLAIN_EXTRA, SIDES, TOLERANCE
from jaxdeleg.incentives.routes import LEVELS, MAX_ROUTED_AGENTS
from jaxdeleg.tables.splits import split

TABLES = {"FER+, 4 agents": "frugalml_ferplus", "MMLU-Pro, 10 agents": "mmlu_pro"}
PEER_SEEDS = 4
ANGLES = (np.arange(SIDES) + 0.5) * 2 * np.pi / SIDES
POLYGON = np.c_[np.cos(ANGLES), np.sin(ANGLES)] / np.cos(np.pi / SIDES)
COST = np.array([0, 0, 1])


def options(table, items, guess):
    """Returns right, no answer and cost by option and item, and where each option has a row."""
    there = np.r_[table.available[items, :, 0].T, np.ones((2, len(items)), bool)]
    cells = np.zeros((*there.shape, 3))
    columns = table.score, (table.answer < 0) & table.available, table.cost
    cells[:-2] = np.stack([each[items, :, 0].T for each in columns], -1)
    cells[-2, :, 0], cells[-1, :, 1] = table.label[items] == guess, 1
    return cells, there


def estimate(cells, there):
    """Returns the means over items, each item's influence on them, and the weight of an item."""
    weights = there / there.sum(-1, keepdims=True)
    means = (weights[..., None, :] @ cells)[..., 0, :]
    return means, weights[..., None] * (cells - means[..., None, :]), weights.max(-1)


def forecasts(features, surplus):
    """Predicts each option's surplus on the even items from the odd ones, and the reverse."""
    found = np.empty_like(surplus)
    for half in range(2):
        inputs = features[1 - half :: 2].astype(float)
        gram = inputs.T @ inputs
        damped = gram + 0.1 * gram.diagonal().mean() * np.eye(len(gram))
        weights = np.linalg.solve(damped, (surplus[:, 1 - half :: 2] @ inputs).T)
        found[:, half::2] = (features[half::2] @ weights).T
    return found


def routes(table, items, cells, there, means):
    """Yields what each route gives on each item, and where all its agents have rows."""
    right, cost = means[:-2, 0], means[:-2, 2]
    betters = ((right > right[:, None]) & (cost <= cost[:, None])).sum(1)
    agents = np.lexsort((-right, betters))[:MAX_ROUTED_AGENTS].tolist()
    seconds, answer = [*agents, -2, -1], table.answer[items, :, 0].T
    if table.features is not None:
        forecast = forecasts(table.features[items], there * (cells[..., 0] - means[:, :1]))

    def lowest(signal, first):
        return [signal <= at for at in np.quantile(signal[there[first]], LEVELS, method="lower")]

    def played(passes, kept, passed_on, present):
        for each in passes:
            if 0 < each[present].mean() < 1:
                yield np.where(each[:, None], passed_on, kept), present

    for first in agents:
        unsure = [answer[first] < 0]
        if table.confidence is not None:
            unsure += lowest(np.where(unsure[0], -1, table.confidence[items, first, 0]), first)
        for second in (each for each in seconds if each != first):
            own, other, present = cells[first], cells[second], there[first] & there[second]
            yield from played(unsure, own, other + own * COST, present)
            if table.features is not None:
                favoured = lowest(forecast[first] - forecast[second], first)
                yield from played(favoured, own, other, present)
    for first, witness in combinations(agents, 2):
        differ = (answer[first] < 0) | (answer[first] != answer[witness])
        own = cells[first] + cells[witness] * COST
        for second in (each for each in seconds if each not in (first, witness)):
            present = there[[first, witness, second]].all(0)
            yield from played([differ], own, cells[second] + own * COST, present)


def chances(shares):
    return np.stack([shares[..., 0], 1 - shares[..., :2].sum(-1), shares[..., 1]], -1)


def cheapest(own, rivals):
    """Returns the pay by outcome under which no rival earns more than `own`, or None."""
    scale = rivals[:, 2].max()
    problem = chances(own), chances(rivals) - chances(own), (rivals[:, 2] - own[2]) / scale
    full, plain = linprog(*problem), linprog(*problem, bounds=[(0, None), (0, 0), (0, 0)])
    if not full.success:
        return None
    is_plain = plain.success and plain.fun <= (1 + PLAIN_EXTRA) * full.fun
    return scale * (plain if is_plain else full).x


def rule(target, margin, alone, routed):
    """Returns the rule against all routes or, failing that, against those that lose accuracy."""
    (means, pulls, step), (mixed, mixed_errors) = alone, routed
    own, apart = means[target], pulls - pulls[target]
    errors = apart.mT @ apart + 1e-20 * np.eye(3)
    errors[:, 0, 0] += np.maximum(step, step[target]) ** 2
    spread = np.zeros((len(means), SIDES, 3))
    spread[..., :2] = POLYGON @ np.linalg.cholesky(errors[:, :2, :2]).mT
    spread[..., 2] = -(errors[:, 2, 2:] ** 0.5)
    width = margin * ~np.isclose(means[:, 2], own[2], 1e-9, 0)
    corners = (means[:, None] + width[:, None, None] * spread).reshape(-1, 3)

    differs, loss = ~np.isclose(mixed[:, 2], own[2], 1e-9, 0), own[0] - mixed[:, 0]
    shift = margin * differs[:, None] * mixed_errors[:, target] * [1, 1, -1]
    strict = cheapest(own, np.r_[corners, (mixed + shift).clip(0)])
    if strict is not None:
        return strict
    shift[:, 0] = np.minimum(shift[:, 0], loss.clip(0) / 2)
    counts = loss > TOLERANCE * differs + 1e-8
    return cheapest(own, np.r_[corners, (mixed + shift).clip(0)[counts]])


def one_seed(table, seed):
    """Returns the rule for the most accurate agent, and what it pays on the test items."""
    parts = split(table, seed)
    rest = np.r_[parts.train, parts.validation]
    guess = np.bincount(table.label[rest]).argmax()
    known = options(table, rest, guess)
    means, pulls, _ = alone = estimate(*known)
    by_figure, squares = pulls.transpose(2, 0, 1).copy(), (pulls**2).sum(1)
    mixed, errors = [], []
    for route in routes(table, rest, *known, means):
        mean, pull, step = estimate(*route)
        shared = (by_figure @ pull.T[..., None])[..., 0].T
        mixed.append(mean)
        errors.append((pull**2).sum(0) + squares - 2 * shared + [step**2, 0, 0])
    routed = np.array(mixed), np.array(errors).clip(0) ** 0.5
    targets = range(len(means))
    rules = [[rule(target, margin, alone, routed) for margin in (MARGIN, 0)] for target in targets]
    wanted = means[:-2, 0].argmax()
    pay, tested = rules[wanted][0], estimate(*options(table, parts.test, guess))[0]
    return pay, chances(tested[wanted]) @ pay


@case("contract", TABLES, peer="NumPy loop with HiGHS")
def contract(data, name):
    table = real(data, name)
    grouped = table if table.group is None else table.with_features("group")

    def agree(result, found):
        rules, pay = zip(*found, strict=True)
        np.testing.assert_allclose(list(result.payments.values()), rules[0], 1e-4, 1e-12)
        same_seeds = jd.contract(table, seeds=PEER_SEEDS)
        np.testing.assert_allclose(same_seeds.held_out.pay.mean, np.mean(pay), 1e-4)

    return Work(
        lambda: jd.contract(table),
        lambda: [one_seed(grouped, seed) for seed in range(PEER_SEEDS)],
        agree,
        PEER_SEEDS / 20,
    )
