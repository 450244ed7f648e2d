"""Contracts, scoring rules and markets, each against a plain NumPy loop over seeds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy.linalg import block_diag
from scipy.optimize import linprog
from scipy.special import chdtri, expit, logit, softmax, xlogy

from benchmarks.harness import Work, case, simulation
from benchmarks.inputs import command
from jaxdeleg import games, incentives
from jaxdeleg.games.equilibria.multiplier_search import PENALTY, REACH
from jaxdeleg.games.mechanisms import IncentiveProblem
from jaxdeleg.incentives.hidden_actions import MARGINS, query_plan

LOOP, HIGHS = "NumPy loop", "NumPy loop with HiGHS"
ROUNDS = {"2,000 rounds": 2_000, "20,000 rounds": 20_000}
LIES = [np.eye(2)[:, each] for each in itertools.product(range(2), repeat=2)]


@case("contract learner", ROUNDS, peer=LOOP)
def contract_learner(data, rounds):
    success, costs = np.array([0.1, 0.45, 0.7, 0.85]), np.array([0, 0.04, 0.13, 0.3])
    probs, values = np.c_[1 - success, success], np.array([0.0, 1.0])
    bonuses = np.linspace(0.01, 0.9, 16)
    best = float(games.optimal_contract(probs, costs, values).value)

    def one_seed(random):
        chance = success[(bonuses[:, None] * success - costs).argmax(1)]
        counts, totals, regret = np.zeros(16), np.zeros(16), 0.0
        for time in range(1, rounds + 1):
            tried = np.maximum(counts, 1)
            index = totals / tried + 0.5 * np.sqrt(2 * np.log(time) / tried)
            arm = np.where(counts > 0, index, np.inf).argmax()
            counts[arm] += 1
            totals[arm] += (1 - bonuses[arm]) * (random.random() < chance[arm])
            regret += best - (1 - bonuses[arm]) * chance[arm]
        return regret

    settings = {"contracts": np.c_[np.zeros(16), bonuses], "exploration": 0.5, "rounds": rounds}
    model = incentives.ContractLearner(probs, costs, values, **settings)
    return simulation(model, one_seed, "regret", tolerance=0.25)


@case("contract learner, hidden actions", ROUNDS, peer=HIGHS)
def hidden_actions(data, rounds):
    probs = np.array([[0.4, 0, 0.6], [0, 0.5, 0.5], [0, 0.05, 0.95]])
    costs, values = np.array([0, 0.1, 0.6]), np.array([0, 0.8, 1])
    (queries, length), cap = query_plan(rounds, 3), np.log(rounds) / 4
    count = round(rounds ** (1 / 3))

    def log_fit(counts):
        return xlogy(counts, counts / counts.sum(-1, keepdims=True)).sum(-1)

    def corners(posted, counts, groups, direction=None, margin=0):
        """Each meta-action's corner, profit and promise, and each query's profit."""
        pooled = np.array([counts[groups == group].sum(0) for group in range(groups.max() + 1)])
        guess = pooled / pooled.sum(1, keepdims=True)
        pay = posted @ guess.T
        variance = (posted**2 @ guess.T - pay**2).clip(0) / pooled.sum(1)
        lead = (
            pay[..., None] - pay[:, None] + 1.5 * (variance[..., None] + variance[:, None]) ** 0.5
        )
        most = np.array([lead[groups == group, group].min(0) for group in range(len(guess))])
        most *= 1 - np.eye(len(guess))
        found = []
        for own, low, high in zip(guess, np.minimum(-most.T, most), most, strict=True):
            bounds = -(low + high) / 2 - margin * np.abs(guess - own).sum(1) / 2
            aim = own if direction is None else direction
            best = linprog(aim, guess - own, bounds, bounds=(0, cap))
            if best.success:
                profit = own @ (values - best.x + best.x.min())
                promise = profit - best.ineqlin.marginals @ (high - low) / 2
                found.append((best.x - best.x.min(), profit, promise))
        return found, (guess[groups] * (values - posted)).sum(1)

    def one_seed(random):
        posted, counts, groups = *np.zeros((2, queries, 3)), np.zeros(queries, int)
        for index in range(queries):
            if index < 4:
                posted[index] = np.eye(4, 3, -1)[index]
            else:
                covers = index % 3 == 0
                direction = np.exp(1.5 * random.normal(size=3)) - 0.15 if covers else None
                found, _ = corners(posted[:index], counts[:index], groups[:index], direction)
                promise = [promise for *_, promise in found]
                posted[index] = found[
                    random.integers(len(found)) if covers else np.argmax(promise)
                ][0]
            new = random.multinomial(length, probs[(probs @ posted[index] - costs).argmax()])
            pooled = np.eye(groups.max() + 1)[groups].T @ counts
            counts[index] = new
            if index:
                apart = 2 * (log_fit(new) + log_fit(pooled) - log_fit(pooled + new))
                groups[index] = (
                    len(apart) if apart.min() > chdtri(2, 0.3 / queries) else apart.argmin()
                )
        arms = list(np.arange(count)[:, None] / count * values)
        for margin in MARGINS:
            found, profits = corners(posted, counts, groups, margin=margin)
            arms += [corner for corner, *_ in sorted(found, key=lambda one: -one[1])[:2]]
        arms = np.r_[arms, posted[profits.argsort()[-2:]]]
        chances, kept = probs[(arms @ probs.T - costs).argmax(1)], values - arms
        thresholds, width = chances.cumsum(1)[:, :-1], 0.25 * np.maximum(np.ptp(kept, 1), 1)
        pulls, totals = np.zeros((2, len(arms)))
        for time, uniform in enumerate(random.random(rounds - queries * length), 1):
            tried = np.maximum(pulls, 1)
            index = totals / tried + width * np.sqrt(2 * np.log(time) / tried)
            arm = np.where(pulls > 0, index, np.inf).argmax()
            pulls[arm] += 1
            totals[arm] += kept[arm, (uniform >= thresholds[arm]).sum()]
        return (chances * kept).sum(1)[pulls.argmax()]

    model = incentives.ContractLearner(probs, costs, values, rounds=rounds)
    return simulation(model, one_seed, "value", peer_seeds=4, tolerance=0.03)


class NoisyBonus(struct.PyTreeNode):
    """A user's algorithm: it posts a noisy bonus, and moves it towards those that earned more."""

    def init(self, values, key):
        return 0.5, 0.0

    def act(self, memory, key):
        return jnp.array([0, memory[0] + jax.random.uniform(key, minval=-0.05, maxval=0.05)])

    def update(self, memory, payments, outcome):
        (bonus, usual), posted = memory, payments[1]
        surprise = (1 - posted) * outcome - usual
        return bonus + 0.05 * surprise * (posted - bonus), usual + surprise / 50

    def choice(self, memory):
        return jnp.array([0, memory[0]])


@case("contract learner, own algorithm", ROUNDS, peer=LOOP)
def own_contracts(data, rounds):
    success, costs = np.array([0.1, 0.45, 0.7, 0.85]), np.array([0, 0.04, 0.13, 0.3])

    def one_seed(random):
        bonus, usual = 0.5, 0.0
        for noise, uniform in random.random((rounds, 2)):
            posted = bonus + 0.1 * noise - 0.05
            chance = success[(posted * success - costs).argmax()]
            surprise = (1 - posted) * (uniform < chance) - usual
            bonus, usual = bonus + 0.05 * surprise * (posted - bonus), usual + surprise / 50
        return (1 - bonus) * success[(bonus * success - costs).argmax()]

    probs = np.c_[1 - success, success]
    model = incentives.ContractLearner(probs, costs, [0, 1], algorithm=NoisyBonus(), rounds=rounds)
    return simulation(model, one_seed, "value", peer_seeds=4, tolerance=0.1)


def team(accuracies, agents):
    one = np.array([[[each, 1 - each], [1 - each, each]] for each in accuracies])
    probs = np.full((1, 1, 2), 0.5)
    for _ in range(agents):
        probs = (probs[:, None, :, None] * one[:, None]).reshape(len(probs) * len(one), -1, 2)
    return probs


@case("scoring rule learner", {"5,000 rounds": 50, "20,000 rounds": 200}, peer=HIGHS)
def scoring_rule_learner(data, periods):
    probs, costs = team([0.5, 0.7, 0.95], 1), np.array([0, 0.02, 0.06])
    safe = np.array([0, 0.13, 0.6])[:, None, None] * np.eye(2)

    def worth(probs, rule):
        return (probs @ rule.T).max(-1).sum(-1)

    def one_seed(random):
        counts, refused, mixing, values = np.zeros((3, 2, 2)), {}, np.full(3, 0.1), []
        for time in range(1, 100 * periods, 100):
            seen = counts.sum((1, 2))
            guess = counts / np.maximum(seen, 1)[:, None, None]
            radius = 0.05 * np.sqrt(2 * np.log(time) / np.maximum(seen, 1))
            heard = np.array([lie @ each for each in guess for lie in LIES]).reshape(12, 4)
            plans, promise = [], worth(guess, np.eye(2)) + radius
            for aim in range(3):
                extra = 1.0 - np.eye(3)[aim]
                for rival, rule in refused.get(aim, {}).items():
                    pay, slack = worth(guess, rule), (radius[rival] + radius[aim]) * np.ptp(rule)
                    extra[rival] = pay[rival] - pay[aim] + slack
                own = guess[aim].ravel()
                plans.append(linprog(own, heard - own, np.repeat(extra, 4), bounds=(0, 1)))
                promise[aim] -= (
                    plans[aim].fun if plans[aim].success else worth(guess[aim], safe[aim])
                )
            aim = np.where(seen < time ** (2 / 3) / 2, np.inf, promise).argmax()
            hopeful = plans[aim].x.reshape(2, 2) if plans[aim].success and seen[aim] else safe[aim]
            low = share = min(mixing[aim] * time ** (-1 / 3), 1)
            high = 1
            for step, rounds in enumerate([1] * 8 + [92]):
                share = high if step == 8 else share
                rule = (1 - share) * hopeful + share * safe[aim]
                effort = (worth(probs, rule) - costs).argmax()
                counts[effort] += random.multinomial(rounds, probs[effort].ravel()).reshape(2, 2)
                values += [worth(probs[effort], np.eye(2)) - worth(probs[effort], rule)] * rounds
                if effort != aim:
                    refused.setdefault(aim, {})[effort] = rule
                    mixing[aim] *= 2 if step == 0 else 1
                low, high = (low, share) if effort == aim else (share, high)
                share = (low + high) / 2
        return (0.798 - np.array(values)).cumsum()[-1]

    model = incentives.ScoringRuleLearner(probs, costs, np.eye(2), safe, periods=periods)
    return simulation(model, one_seed, "regret", tolerance=0.3)


@case("acquisition learner", {"2 agents": 2, "3 agents": 3}, peer=HIGHS)
def acquisition_learner(data, agents):
    probs, cost, rounds, size = team([0.5, 0.8], agents), 0.01, 100_000, 2**agents
    each = round(rounds ** (2 / 3) / size)

    def solve(probs, margin):
        rows = []
        for agent, told, effort, lie in itertools.product(range(agents), (0, 1), (0, 1), LIES):
            bit = size >> agent + 1
            heard = np.kron(np.kron(np.eye(2**agent), lie), np.eye(bit))
            mine = np.flatnonzero((np.arange(size) & bit > 0) == told)
            chances, pay = np.zeros(size), np.zeros((agents, *probs.shape))
            chances[mine] = (cost + margin) * (told > effort) - max(cost - margin, 0) * (
                told < effort
            )
            pay[agent, mine] = heard @ probs[mine + (effort - told) * bit] - probs[mine]
            rows.append(np.r_[chances, pay.ravel()])
        profile = np.tile(np.eye(size).repeat(2 * size, 0), (agents, 1))
        matrix = np.r_[rows, np.c_[-profile, np.eye(len(profile))]]
        loss = np.r_[-probs.max(2).sum(1), np.tile(probs.ravel(), agents)]
        total = [np.arange(len(loss)) < size]
        return linprog(loss, matrix, np.zeros(len(matrix)), total, [1]).x, loss, np.array(rows)

    best, loss, rows = solve(probs, 0)

    def one_seed(random):
        guess = random.multinomial(each, probs.reshape(size, -1)).reshape(probs.shape) / each
        x, *_ = solve(guess, 0.2 * np.sqrt(2 * np.log(rounds) / each))
        right = np.take_along_axis(probs, guess.argmax(2)[..., None], 2).sum((1, 2))
        value = (right @ x[:size] if (rows @ x).max() < 1e-6 else 0.5) - loss[size:] @ x[size:]
        values = np.where(np.arange(rounds) < size * each, -loss[:size].mean() - agents, value)
        return (-loss @ best - values).cumsum()[-1]

    model = incentives.AcquisitionLearner(probs, [[0, cost]] * agents, np.eye(2), rounds=rounds)
    return simulation(model, one_seed, "regret", peer_seeds=10, tolerance=0.25)


@case("constrained equilibria", {"2x2": 2, "4x4": 4}, peer=HIGHS)
def constrained_equilibria(data, size):
    """The peer takes the same steps from the same 64 points, on the first of 16 games."""
    random, profiles = np.random.default_rng(0), size**2
    payoffs, costs = random.random((2, 16, 2, size, size))
    costs[:, 0, 0], costs[:, 1, :, 0] = -0.2, -0.2
    own = np.indices((size, size)).reshape(2, -1)
    pairs = np.argwhere(~np.eye(size, dtype=bool))

    def shifts(table, player):
        switched = np.expand_dims(np.moveaxis(table, player, 0), player + 1) - table
        return switched.reshape(size, -1)[pairs[:, 1]] * (own[player] == pairs[:, :1])

    def multiplier(share):
        return share.clip(0) / np.maximum(1 - share, 1 / 1024)

    def peer():
        welfare, safe = payoffs[0].sum(0).ravel(), [cost / abs(cost).max() for cost in costs[0]]
        scaled = [table / np.ptp(table) for table in payoffs[0]]
        gains = np.array([np.r_[shifts(scaled[i], i), [0 * welfare]] for i in (0, 1)])
        spent = np.array([np.r_[shifts(safe[i], i), [safe[i].ravel()]] for i in (0, 1)])
        parts = np.c_[np.r_[-np.eye(size)[pairs[:, 0]], [np.ones(size)]], np.zeros(len(pairs) + 1)]
        parts[-1, -1] = -1
        rest, best = block_diag(parts, parts), -np.inf
        total = [np.arange(profiles + 2 * size + 4) < profiles]
        for cell in itertools.product(range(8), repeat=2):
            prices, joint = multiplier(np.array(cell) / 8), np.full(profiles, 1 / profiles)
            for reach, penalty in zip(REACH, PENALTY, strict=True):
                near = [multiplier(prices / (1 + prices) + side * reach / 8) for side in (-1, 1)]
                slopes = block_diag(*(-spent @ joint)[..., None])
                rows = np.c_[np.vstack(gains - prices[:, None, None] * spent), slopes, rest]
                rows = np.r_[rows, np.pad(spent[:, -1], ((0, 0), (0, 2 * size + 4)))]
                loss = np.r_[-welfare / np.ptp(welfare), 0, 0, ([0] * size + [penalty]) * 2]
                box = (
                    [(0, None)] * profiles + [*zip(*near, strict=True)] + [(0, None)] * len(rest.T)
                )
                x = linprog(loss, rows, np.r_[slopes @ prices, 0, 0], total, [1], box).x
                joint, prices = x[:profiles], x[profiles:][:2]
                priced = (gains - prices[:, None, None] * spent) @ joint
                bound = priced[:, :-1].reshape(2, size, -1).max(2).clip(0).sum(1) + priced[:, -1]
                best = max(best, welfare @ joint) if bound.max() < 2.5e-5 else best
        return best

    def agree(found, best):
        assert (found.status == games.Status.SOLVED).all()
        np.testing.assert_allclose(found.payoffs[0].sum(), best, atol=1e-3)

    solve = jax.jit(jax.vmap(games.constrained_equilibrium))
    return Work(lambda: solve(payoffs, costs[:, :, None]), peer, agree, 1 / 16)


@case("incentive design", {"16 samples": 16, "128 samples": 128}, peer=LOOP)
def incentive_design(data, samples):
    random, steps, updates = np.random.default_rng(0), 12, 100
    transitions = random.dirichlet(np.ones(4), (2, 4, 3))
    follower, leader = random.normal(size=(2, 2, 4, 3)) * np.array([0.2, 1])[:, None, None, None]
    features, start = np.broadcast_to(np.eye(3), (2, 4, 3, 3)), np.full((2, 4), 1 / 8)
    leader, weights = leader + np.array([0, 0, 3]), 0.7 ** np.arange(steps)

    def respond(x):
        value = np.zeros((2, 4))
        for _ in range(steps):
            action = follower + x + 0.7 * np.einsum("csat,ct->csa", transitions, value)
            value = 0.3 * np.logaddexp.reduce(action / 0.3, -1)
        policy, kept = softmax(action / 0.3, -1), np.zeros((2, 4))
        for _ in range(steps):
            kept = (policy * (leader - x + 0.7 * np.einsum("csat,ct->csa", transitions, kept))).sum(
                -1
            )
        return policy.cumsum(-1), kept.mean()

    def one_seed(random):
        moving, x, first, second = transitions.cumsum(-1), *np.zeros((3, 3))

        def draw(sums):
            return (random.random(sums.shape[:-1])[..., None] >= sums[..., :-1]).sum(-1)

        def walk(acting, context, state, action):
            path = [(state, action)]
            for _ in range(steps - 1):
                state = draw(moving[context, state, action])
                action = draw(acting[context, state])
                path.append((state, action))
            return np.array(path).swapaxes(0, 1)

        for update in range(1, updates + 1):
            acting, _ = respond(x)
            context, state = random.integers(2, size=samples), random.integers(4, size=samples)
            path = walk(acting, context, state, draw(acting[context, state]))
            time = random.choice(steps, samples, p=weights / weights.sum())
            state, action = path[:, time, np.arange(samples)]
            others = [draw(acting[context, state]) for _ in range(2)]
            states, actions = walk(
                acting, context, np.array([state] * 4), np.array([action, action, *others])
            )
            kept = np.tensordot(weights, (leader - x)[context, states, actions], 1)
            slope = np.tensordot(weights, features[context, states, actions], 1)
            terms = (slope[1] - slope[3]) * (kept[0] - kept[2])[:, None] / 0.3
            slope = weights.sum() * (terms - features[context, state, action]).mean(0)
            first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope**2
            rate = 0.015 * (1 + np.cos(np.pi * (update - 1) / updates))
            size = np.sqrt(second / (1 - 0.999**update)) + 1e-8
            x = np.clip(x + rate * first / (1 - 0.9**update) / size, 0, 1)
        return respond(x)[1]

    problem = IncentiveProblem(
        transitions, follower, leader, features, start, 0.3, 0.7, steps=steps
    )
    model = incentives.IncentiveDesign(problem, samples=samples, updates=updates)
    return simulation(model, one_seed, "value", tolerance=0.03)


@case("decision market", ROUNDS, peer=LOOP)
def decision_market(data, rounds):
    accuracy = np.array([[0.8, 0.6], [0.6, 0.8], [0.7, 0.7]])

    def one_seed(random):
        outcomes = random.random((rounds, 2)) < 0.5
        signals = np.where((random.random((rounds, 3, 2)) < accuracy) == outcomes[:, None], 1.0, -1)
        truth = expit((signals * logit(accuracy)).sum(1))
        seen = np.concatenate([signals, np.ones((rounds, 3, 1))], 2)
        weights, squares, regret = np.zeros((3, 3, 2)), np.ones((3, 3, 2)), 0.0
        for time, noise in enumerate(random.normal(size=(rounds, 3, 2))):
            fading = (time + 1) ** (-1 / 3)
            reports = (np.einsum("jf,jfa->ja", seen[time], weights) + fading * noise).cumsum(0)
            chances = np.full(2, fading / 2)
            chances[reports[-1].argmax()] += 1 - fading
            option = int(random.random() >= chances[0])
            sign, own = 1 - 2 * int(outcomes[time, option]), noise[:, option]
            score = -np.logaddexp(0, sign * reports[:, option])
            baseline = -np.logaddexp(0, sign * (reports[:, option] - fading * own))
            slope = ((score - baseline) / chances[option] * own / fading)[:, None] * seen[time]
            squares[..., option] += slope**2
            weights[..., option] += 0.1 * slope / np.sqrt(squares[..., option])
            regret += truth[time].max() - chances @ truth[time]
        return regret

    model = incentives.DecisionMarket([0.5, 0.5], accuracy, rounds=rounds)
    return simulation(model, one_seed, "regret", tolerance=0.25)


@case("contract", {"the built-in table": None}, interface="command")
def contract_command(data, _):
    return Work(command("contract"))
