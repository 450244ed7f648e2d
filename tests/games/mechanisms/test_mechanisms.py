import itertools
from functools import partial

import jax
import numpy as np
import pytest
from compiling import once
from pytest import approx

from jaxdeleg import InputError
from jaxdeleg.games import Status
from jaxdeleg.games import mechanisms as m
from jaxdeleg.games.mechanisms.auctions import Sale
from jaxdeleg.games.mechanisms.bidder_population import earnings


def each(function, *batches):
    """Maps a function over examples in one program."""
    return once(jax.vmap(function), *map(np.asarray, batches))


def draws(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def test_the_audit_finds_the_first_best_lie_and_takes_no_rounding_for_one():
    payoffs = [[1, 3, 3, 0], [1, 1, 1 + 2e-7, 0], [1, 0, np.nan, 0]]
    found = each(lambda paid: m.best_misreport(lambda at: paid[at], 0, np.arange(4)), payoffs)
    assert found.gain == approx([2, 0, np.nan], nan_ok=True)
    assert found.report.tolist() == [1, 0, 0]


def test_an_auction_by_hand():
    def sell(reserve, luck):
        bids, entered = np.array([0.5, 0.9, 0.3, 0.5]), np.array([True, False, True, True])
        first = m.auction(bids, entered, reserve, "first", luck)
        second = m.auction(bids, entered & (bids * np.arange(4) < 1), reserve)
        return first.winner, first.price, second.price

    winner, first, second = each(sell, [0, 0.4, 0.6], [0.49, 0.51, 0])
    assert winner.tolist() == [0, 3, -1]
    assert (first, second) == (approx([0.5, 0.5, 0]), approx([0.3, 0.4, 0]))


@pytest.mark.parametrize(("coordinated", "price"), [(False, 0.7), (True, 0.4)])
def test_paced_bidding_by_hand_and_within_budgets(coordinated, price):
    values, outside, budgets = draws(60, 40, 2), draws(60, 40, seed=1) / 2, 3 * draws(60, 2)
    values[0], outside[0], budgets[0], budgets[1] = (0.9, 0.7), 0.4, 40 * 0.2, -1
    terms = {"coordinated": coordinated, "step": 0.1, "cap": 0.125}
    run = each(partial(m.paced_bidding, **terms), values, outside, budgets)
    assert run.spend[0, 0] == approx([price, 0]) and run.winners[0, 0] == 0
    assert run.utility[0, 0] == approx([0.9 - price, 0])
    assert run.multipliers[0, 0] == approx([0.1 * (price - 0.2), 0])
    assert np.flatnonzero(run.status != Status.SOLVED).tolist() == [1]
    won = (run.winners[..., None] == [0, 1]) * values
    paid = won.sum(1) - run.utility[:, -1]
    assert paid[2:] == approx(run.spend[2:, -1], abs=1e-4)
    assert (run.spend[2:, -1] <= budgets[2:]).all() and run.multipliers[2:].max() == 0.125


def test_a_false_budget_can_gain():
    # At its true pace the client spends all on the first round. Claiming less, it has to wait.
    values, factors = np.array([[0.6], [0.9]]), np.array([0.1, 0.5, 2])
    found = each(
        lambda budget: m.budget_misreport(values, [0.5, 0.2], budget, factors), [[0.5], [9]]
    )
    assert found.gain[:, 0] == approx([0.6, 0]) and found.report[:, 0] == approx([0.25, 9])


def test_the_economys_accounts_by_hand():
    def accounts(won, prices):
        sales = [Sale(*sale) for sale in zip(won, prices, strict=True)]
        return earnings(sales, 1.0), earnings(sales, 1.0, shared=3)

    alone, shared = each(accounts, [np.diag([True, True, False])], [[0.2, 0.3, 0]])
    assert 1 + alone[0] - 0.05 == approx([1.05, 1.65, 0.95])
    assert shared[0] == approx([0.6, 0.2, 0])


def placements(rates, model):
    """Yields every bidder's chance, for every assignment."""
    bidders, slots = rates.shape
    for shown in set(itertools.permutations([*range(bidders), *[-1] * slots], slots)):
        chances, left = np.zeros(bidders + 1), 1.0
        for slot, bidder in enumerate(shown):
            rate = rates[bidder, slot] * (bidder >= 0)
            chances[bidder] = rate / (1 - rate) if model == "logit" else left * rate
            left *= 1 - rate
        yield chances[:-1] / (1 + chances.sum() * (model == "logit"))


@pytest.mark.parametrize(
    ("model", "chances", "welfare", "payments"),
    [("logit", [0.375, 0.25], 0.575, [0.12, 0.125]), ("cascade", [0.5, 0.2], 0.66, [0.16, 0])],
)
def test_vcg_by_hand_and_truthful(model, chances, welfare, payments):
    values, rates = draws(30, 3), draws(30, 3, 2, seed=1) * 0.9
    values[0], rates[0, :2], rates[-1] = (1, 0.8, 0), [[0.5, 0.2], [0.4, 0.4]], 1

    def solve(values, rates):
        lies = m.bid_misreport(values, rates, np.linspace(0, 2, 21), model)
        return m.position_auction(values, rates, model), lies.gain

    found, gains = each(solve, values, rates)
    assert found.assignment[0].tolist() == [0, 1] and found.welfare[0] == approx(welfare)
    assert found.chances[0, :2] == approx(chances)
    assert found.payments[0, :2] == approx(payments, abs=1e-6)
    assert not gains[:-1].any() and found.status[-2:].tolist() == [Status.SOLVED, Status.FAILED]
    best = [max(values[i] @ each for each in placements(rates[i], model)) for i in range(29)]
    assert found.welfare[:-1] == approx(best, abs=1e-6)


def test_revenue_payments_follow_myersons_integral():
    def virtual(value):  # Of the distribution F(v) = v^2.
        return value - (1 - value**2) / (2 * value)

    values, rates = draws(10, 3) ** 0.3, draws(10, 3, 2, seed=1) * 0.9
    found = each(partial(m.position_auction, virtual_value=virtual), values, rates)
    for bids, own, paid in zip(values, rates, found.payments, strict=True):
        table = np.array(list(placements(own, "logit")))
        for bidder, bid in enumerate(bids):
            claims = np.tile(bids, (4000, 1))
            claims[:, bidder] = np.linspace(1e-4, bid, 4000)
            chance = table[(virtual(claims) @ table.T).argmax(1), bidder]
            assert paid[bidder] == approx(bid * (chance[-1] - chance.mean()), abs=3e-4)
    assert (found.payments > 0.01).sum() > 10


ORDERS = list(itertools.permutations(range(3)))


def plain_winner(ballots, rule):
    if rule != "stv":
        points = {"plurality": [1, 0, 0], "borda": [2, 1, 0], "veto": [1, 1, 0]}[rule]
        return np.bincount(np.ravel(ballots), points * len(ballots)).argmax()
    left = [2, 1, 0]
    while len(left) > 1:
        tops = [next(each for each in ballot if each in left) for ballot in ballots]
        left.remove(min(left, key=tops.count))
    return left[0]


def test_single_voters_can_gain_in_the_known_numbers_of_profiles():
    def gains(rankings):
        def voter(alone):
            return [m.manipulate(rankings, alone, rule).manipulable for rule in rules]

        return jax.vmap(voter)(np.c_[:3]), m.elect(rankings, points=[4, 2, 0])

    rules, profiles = ("plurality", "borda", "veto"), list(itertools.product(ORDERS, repeat=3))
    can, winners = each(gains, profiles)
    assert [each.any(1).sum() for each in can] == [36, 51, 57]
    assert winners.tolist() == [plain_winner(ballots, "borda") for ballots in profiles]


def test_coalitions_under_stv_agree_with_plain_search():
    def search(rankings):
        free = m.manipulate(rankings, [0, 1], "stv")
        return free, m.manipulate(rankings, [0, 1], "stv", target=2, identical=True)

    profiles = draws(150, 8, 3).argsort()
    profiles[-1, 0] = 0
    free, aimed = each(search, profiles)
    for at, (first, second, *rest) in enumerate(profiles[:-1].tolist()):
        sincere = plain_winner([first, second, *rest], "stv")
        pairs = itertools.product(map(list, ORDERS), repeat=2)
        tried = [(plain_winner([a, b, *rest], "stv"), a, b) for a, b in pairs]
        lies = [
            (first.index(won) + second.index(won), (a != first) + (b != second))
            for won, a, b in tried
            if all(own.index(won) < own.index(sincere) for own in (first, second))
        ]
        assert (free.sincere[at], free.manipulable[at]) == (sincere, bool(lies))
        assert free.liars[at] == min(lies, default=(0, 0))[1]
        assert free.winner[at] == plain_winner([*free.ballots[at], *rest], "stv")
        reachable = any(won == 2 and a == b for won, a, b in tried)
        assert aimed.manipulable[at] == (reachable and sincere != 2)
    assert set(free.liars) == {0, 1, 2} and free.winner[-1] == -1 and not free.manipulable[-1]


def test_the_plurality_shortcut_counts_the_fewest_extra_voters():
    counts = np.array(list(itertools.product(range(4), repeat=3)))
    joined = counts[:, None, None] + np.arange(5)[:, None] * np.eye(3)[:, None]
    wins = joined.argmax(-1) == np.c_[:3]
    np.testing.assert_array_equal(each(m.votes_needed, counts), wins.argmax(-1))


def test_shares_and_the_tight_case_by_hand():
    def solve(few, chores):
        fair = [m.maximin_share(few, 2, kind) for kind in ("goods", "chores")]
        return fair, m.allocate_online(chores)

    fair, found = each(solve, [[5, 2, 1]], np.ones((1, 3, 9)))
    assert np.ravel(fair).tolist() == [3, 5]
    assert found.owners[0].tolist() == [0, 0, 1, 1, 2, 2, 2, 2, 2]
    assert found.loads[0] == approx([2 / 3, 2 / 3, 5 / 3]) and found.shares[0] == approx([1] * 3)


@pytest.mark.parametrize(("kind", "agents"), [("chores", 3), ("goods", 2)])
def test_online_rules_keep_their_bounds(kind, agents):
    def solve(values):
        return m.allocate_online(values, kind), m.allocate_online(values, kind, exact=False)

    values = draws(400, agents, 5) ** np.arange(1, 5).repeat(100)[:, None, None]
    found, bounded = each(solve, values)
    scaled, sign = agents * values / values.sum(-1, keepdims=True), 1 if kind == "chores" else -1
    splits = np.eye(agents)[list(itertools.product(range(agents), repeat=5))]
    worst = (sign * np.einsum("cai,sib->casb", scaled, splits)).max(-1)
    np.testing.assert_allclose(found.shares, sign * worst.min(-1), atol=1e-5)
    loads = (scaled * (found.owners[:, None] == np.c_[:agents])).sum(-1)
    np.testing.assert_allclose(found.loads, loads, atol=1e-5)
    assert (sign * found.ratios <= (2 - 1 / agents if kind == "chores" else -0.5) + 1e-5).all()
    assert (sign * (bounded.shares - found.shares) <= 1e-5).all()


def test_each_location_rule_is_best_for_its_own_objective():
    rules = "nash", "median", "midrange", "gini", "clip"
    points = draws(30, 4)
    points[0], points[1, 2:], points[-1] = (0, 0, 1, np.nan), np.nan, 2
    found = each(lambda own: [m.facility_location(own, rule) for rule in rules], points)
    nash, median, midrange, gini, clip = found
    assert (nash.location[0], nash.product[0]) == approx((1 / 3, 4 / 27))
    assert (clip.location[0], clip.product[0]) == approx((1 / 2, 1 / 8))
    assert median.location[1] == points[1, :2].min() and nash.status[-1] == Status.FAILED
    utility = 1 - abs(np.linspace(0, 1, 4001)[:, None, None] - points[2:-1])
    assert nash.product[2:-1] == approx(utility.prod(-1).max(0), abs=2e-4)
    assert median.total[2:-1] == approx(utility.sum(-1).max(0), abs=2e-4)
    assert midrange.minimum[2:-1] == approx(utility.min(-1).max(0), abs=2e-4)
    grid = utility[::20]
    index = abs(grid[..., None] - grid[..., None, :]).sum((-1, -2)) / (8 * grid.sum(-1))
    assert gini.equality[2:-1] == approx(1 - index.min(0), abs=1e-5)


def test_nash_welfare_can_be_gamed_but_not_the_clip_rule_or_the_median():
    def audit(points):
        return [m.facility_misreport(points, rule, resolution=6) for rule in rules]

    rules = "nash", "clip", "median"
    points = [(0.2, 0.8, np.nan), *itertools.product(np.arange(7) / 6, repeat=3)]
    nash, clip, median = each(audit, points)
    assert (nash.gain[0, 0], nash.report[0, 0]) == approx((0.1, 0), abs=1e-6)
    assert not clip.gain[1:].any() and not median.gain[1:].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.paced_bidding(np.ones((4, 2)), [0] * 4, [1]), "budgets must have shape"),
        (lambda: m.position_auction([1] * 40, np.ones((40, 6))), "fewer bidders or slots"),
        (lambda: m.position_auction([1], [[0.5]], "probit"), "logit, cascade"),
        (lambda: m.manipulate([range(12)], [0]), "the limit is"),
        (lambda: m.elect([[0, 1]], "stv", points=[1, 0]), "stv is none"),
        (lambda: m.allocate_online(np.ones((3, 4)), "goods"), "only for two agents"),
        (lambda: m.allocate_online(np.ones((3, 400))), "exact=False"),
        (lambda: m.facility_location([0.5], "mean"), "nash, median"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
