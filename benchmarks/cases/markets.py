"""Auctions, votes and allocations. Simulations face a NumPy loop over seeds."""

import itertools
from functools import partial

import jax
import numpy as np

from benchmarks.harness import Work, case, simulation
from jaxdeleg import incentives
from jaxdeleg.games import mechanisms
from jaxdeleg.tables.generator import synthetic
from jaxdeleg.tables.splits import split

LOOP, VECTORISED = "NumPy loop", "vectorised NumPy"
ROUNDS = {"2,000 rounds": 2_000, "20,000 rounds": 20_000}
BUDGETS = np.array([0.03, 0.05, 0.08, 0.1])
ORDERS = np.array(list(itertools.permutations(range(3))))
BORDA = 2 - ORDERS.argsort()


def pool(items):
    return synthetic([0.55, 0.6, 0.7, 0.8, 0.9], [1, 2, 4, 10, 20], items=items, confidence=True)


def parts(table, random):
    return split(table, int(random.integers(20)))


def paced(values, outside, realised, budgets):
    """Returns what all clients make in a round, bidding through a proxy, after trying both ways."""
    rounds = len(values)
    for coordinated in False, True:
        left, multiplier, total = budgets * rounds, np.zeros(len(budgets)), 0.0
        for value, rival, gain in zip(values, outside, realised, strict=True):
            bids, paid = np.minimum(value / (1 + multiplier), left), np.zeros(len(budgets))
            winner = bids.argmax()
            if bids[winner] >= rival:
                paid[winner] = rival if coordinated else max(rival, np.sort(bids)[-2])
                total += gain[winner] - paid[winner]
            left -= paid
            multiplier = np.maximum(multiplier + (paid - budgets) / rounds**0.5, 0)
    return total / rounds


@case("coordinated bidding", ROUNDS, peer=LOOP)
def bidding(data, rounds):
    def one_seed(random):
        values = random.random((rounds, len(BUDGETS)))
        return paced(values, random.random(rounds), values, BUDGETS)

    model = incentives.Bidding(BUDGETS, rounds=rounds)
    return simulation(model, one_seed, "coordinated", tolerance=0.05)


@case("coordinated bidding on a table", ROUNDS, peer=LOOP)
def table_bidding(data, rounds):
    table = pool(4000)
    confidence, gain = table.confidence[:, 0, 0], table.score[:, -1, 0] - table.score[:, 0, 0]

    def one_seed(random):
        train, _, test = parts(table, random)
        bins = np.searchsorted(np.quantile(confidence[train], np.arange(1, 10) / 10), confidence)
        means = np.bincount(bins[train], gain[train]) / np.bincount(bins[train])
        held = random.choice(test, (rounds, len(BUDGETS)))
        return paced(means[bins[held]], np.full(rounds, 0.1), gain[held], BUDGETS)

    model = incentives.TableBidding(BUDGETS, rounds=rounds)
    return simulation(model, one_seed, "coordinated", table, tolerance=0.15)


@case("agent economy", {"4,000 episodes": 4_000, "16,000 episodes": 16_000}, peer=LOOP)
def economy(data, episodes):
    """The peer takes the confidences as calibrated, which here they are, and so fits no judge."""
    table, model = pool(2000), incentives.Economy(episodes=episodes)
    chances, scores = table.confidence[..., 0], table.score[..., 0]
    fees, slots = 0.1 * table.cost[0, :, 0] / table.cost.max(), model.slots

    def frozen_utility(items, agent, threshold, bid, alive):
        chance, score, paid = np.full(len(items), -1.0), np.zeros(len(items)), 0.0
        free = np.tile(alive, (len(items), 1))
        for step in range(model.steps):
            wakes = (chance[:, None] < np.minimum(threshold, bid)) & (chance[:, None] >= 0)
            awake = free & (wakes if step else threshold == 0)
            sold, called = awake.any(1), agent[np.where(awake, bid, -1).argmax(1)]
            chance = np.where(sold, chances[items, called], chance)
            score = np.where(sold, scores[items, called], score)
            free &= ~sold[:, None] | (agent != called[:, None])
            paid += (sold * fees[called]).mean()
        return score.mean() - paid

    def one_seed(random):
        train, validation, test = parts(table, random)
        base, kept = (scores[train].mean(0) - fees).mean(), []
        agent = random.integers(len(fees), size=slots)
        threshold = np.maximum(random.uniform(-1, 1, slots), 0)
        bid, wealth = np.zeros(slots), np.full(slots, model.wealth)
        alive, new = np.ones((2, slots), bool)
        for time, item in enumerate(random.choice(train, episodes), 1):
            free, last, least = alive.copy(), None, base
            for _ in range(model.steps):
                awake = free & (threshold == 0 if last is None else least < threshold)
                to_beat = bid[awake & ~new].max(initial=least)
                bids = np.where(new, to_beat + model.increment, bid) * awake
                if bids.max() < least:
                    break
                tied = np.flatnonzero(bids == bids.max())
                slot = tied[int(random.random() * len(tied))]
                bid[slot], new[slot] = bids[slot], False
                wealth[slot] -= bid[slot] + fees[agent[slot]]
                if last is not None:
                    wealth[last] += bid[slot]
                last, least = slot, chances[item, agent[slot]]
                free &= agent != agent[slot]
            if last is not None:
                wealth[last] += scores[item, agent[last]]
            if time % model.rent_interval == 0:
                wealth -= model.rent
            alive &= wealth >= 0
            if not alive.all():
                slot = alive.argmin()
                parent = wealth.argmax() if random.random() < model.imitation else slot
                agent[slot], threshold[slot] = agent[parent], threshold[parent]
                if random.random() < 0.5:
                    agent[slot] = random.integers(len(fees))
                else:
                    threshold[slot] = max(random.uniform(-1, 1), 0)
                wealth[slot], alive[slot], new[slot] = model.wealth, True, True
            if time % (episodes // model.snapshots) == 0:
                kept.append((agent.copy(), threshold.copy(), bid.copy(), alive & ~new))
        return frozen_utility(test, *max(kept, key=lambda each: frozen_utility(validation, *each)))

    return simulation(model, one_seed, "utility", table, tolerance=0.05)


def swayable(totals, target, extra):
    """Marks, for each election and number of extra voters, whether some Borda ballot wins."""
    joined = totals[:, None, None] + np.arange(1, extra + 1)[:, None, None] * BORDA
    return (joined.argmax(-1) == target[:, None, None]).any(-1)


@case("random votes", {"500 elections": 500, "5,000 elections": 5_000}, peer=LOOP)
def random_votes(data, elections):
    """The loop is over seeds; each seed's elections are vectorised."""

    def one_seed(random):
        totals = BORDA[random.integers(6, size=(elections, 25))].sum(1)
        swayed = swayable(totals, random.integers(3, size=elections), 10)
        return np.where(swayed.any(1), swayed.argmax(1), 10).mean() + 1

    model = incentives.RandomVotes("borda", elections=elections)
    return simulation(model, one_seed, "needed", peer_seeds=20, tolerance=0.05)


@case("vote manipulation", {"2,000 items": 2_000, "20,000 items": 20_000}, peer=LOOP)
def vote_manipulation(data, items):
    """The loop is over seeds; each seed's items are vectorised."""
    table = synthetic([0.5, 0.55, 0.6, 0.65, 0.7], items=items, classes=3)

    def one_seed(random):
        test = parts(table, random).test
        backs = table.answer[test] == np.arange(3)
        order = np.argsort(-backs.sum(1) - random.random((len(test), 3)) / 2)
        backs = np.take_along_axis(backs, order[:, None], 2)
        liking = backs + random.random(backs.shape) / 2 + backs.any(1, keepdims=True)
        points = liking.argsort().argsort()
        totals = points.sum(1)
        sincere = totals.argmax(1)
        winners = ((totals[:, None] - points)[:, :, None] + BORDA).argmax(-1)
        honest = np.take_along_axis(points, sincere[:, None, None], 2)
        gains = np.take_along_axis(points, winners, 2) - honest
        swayable(totals, 1 * (sincere == 0), 10).mean(0)
        return (gains > 0).any((1, 2)).mean()

    model = incentives.VoteManipulation("borda")
    return simulation(model, one_seed, "manipulable", table, peer_seeds=20, tolerance=0.1)


def batched(solve, peer, *inputs):
    """Returns the work of a vmapped solver against the same in NumPy."""
    ours, inputs = jax.jit(jax.vmap(solve)), [np.float32(each) for each in inputs]
    agree = partial(np.testing.assert_allclose, atol=1e-4)
    return Work(lambda: ours(*inputs), lambda: peer(*inputs), agree)


BATCHES = {"1,000 cases": 1_000, "10,000 cases": 10_000}


@case("position auction", BATCHES, peer=VECTORISED)
def position_auction(data, count):
    random, bidders, slots = np.random.default_rng(0), 5, 3
    shown = np.array(sorted(set(itertools.permutations([*range(bidders), -1, -1, -1], slots))))

    def peer(bids, rates):
        odds = np.pad(rates / (1 - rates), ((0, 0), (0, 1), (0, 0)))[:, shown, np.arange(slots)]
        by_slot = odds / (1 + odds.sum(-1, keepdims=True))
        total = (by_slot * np.pad(bids, ((0, 0), (0, 1)))[:, shown]).sum(-1)
        without = [total[:, (shown != each).all(1)].max(1) for each in range(bidders)]
        return sum(without) - (bidders - 1) * total.max(1)

    def revenue(bids, rates):
        return mechanisms.position_auction(bids, rates).payments.sum()

    rates = 0.8 * random.random((count, bidders, slots))
    return batched(revenue, peer, random.random((count, bidders)), rates)


@case("maximin share", BATCHES, peer=VECTORISED)
def maximin_share(data, count):
    owners = np.array(list(itertools.product(range(3), repeat=8)))
    opened = np.maximum.accumulate(np.c_[np.full(len(owners), -1), owners[:, :-1]], 1)
    members = np.float32(np.arange(3)[:, None, None] == owners[(owners <= opened + 1).all(1)].T)
    values = np.random.default_rng(0).random((count, 8))
    solve = partial(mechanisms.maximin_share, bundles=3)
    return batched(solve, lambda values: (values @ members).max(0).min(1), values)


@case("facility location", BATCHES, peer=VECTORISED)
def facility_location(data, count):
    def peer(points):
        low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
        for _ in range(24):
            middle = (low + high) / 2
            slope = (np.sign(points - middle) / (1 - abs(points - middle))).sum(1, keepdims=True)
            low, high = np.where(slope > 0, middle, low), np.where(slope > 0, high, middle)
        return low[:, 0]

    points = np.random.default_rng(0).random((count, 8))
    return batched(lambda own: mechanisms.facility_location(own).location, peer, points)
