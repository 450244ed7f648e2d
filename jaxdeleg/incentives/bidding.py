"""Clients with budgets who compete for one scarce agent, each alone or through one proxy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.checks import check_count, check_number, check_range, check_shape, check_size
from jaxdeleg.env import Items, Parts, Record
from jaxdeleg.games.mechanisms import budget_misreport, paced_bidding
from jaxdeleg.numerics.array_api import ratio

MAX_CLIENTS = 64
MAX_BIDS = 4_000_000
BINS = 10


class _Clients(struct.PyTreeNode):
    """Runs `paced_bidding` both ways on the same rounds. Results are means over the rounds.

    Attributes:
        budgets: What each client may spend in a round, on average.
        factors: If given, `budget_misreport` tries these multiples of each budget.
    """

    budgets: Float[Array, " client"]
    step: float | None = struct.field(default=None, kw_only=True)
    cap: float | None = struct.field(default=None, kw_only=True)
    factors: Float[Array, " factor"] | None = struct.field(default=None, kw_only=True)
    rounds: int = struct.field(pytree_node=False, default=2000, kw_only=True)

    def check(self) -> None:
        check_range("budgets", self.budgets, 0)
        check_number("step", 0 if self.step is None else self.step, 0)
        check_number("cap", 0 if self.cap is None else self.cap, 0)
        check_range("factors", 0 if self.factors is None else self.factors, 0)
        check_shape("budgets", jnp.asarray(self.budgets), clients=None)
        check_count("the number of clients", len(self.budgets), most=MAX_CLIENTS)
        check_count("rounds", self.rounds)
        clients = len(self.budgets)
        runs = 1 if self.factors is None else 1 + clients * np.size(self.factors)
        advice = "Use fewer rounds, clients or factors."
        check_size("One seed", runs * clients * self.rounds, "bids", MAX_BIDS, advice)

    def _compare(self, values: Array, outside: Array, realised: Array | None = None) -> Record:
        """Runs both kinds of bidding. Clients bid by `values`, and earn `realised` if given."""
        market = values, outside, jnp.asarray(self.budgets) * self.rounds
        played, clients = jnp.arange(1, self.rounds + 1), jnp.arange(values.shape[1])
        figures, curves, learned = {}, {}, {}
        for name, coordinated in ("independent", False), ("coordinated", True):
            terms: dict[str, Any] = {"coordinated": coordinated, "step": self.step, "cap": self.cap}
            run = paced_bidding(*market, **terms)
            utility = run.utility
            if realised is not None:
                utility = ((run.winners[:, None] == clients) * realised).cumsum(0) - run.spend
            curves[name] = utility.sum(1) / played
            figures[name] = curves[name][-1]
            learned[name] = {
                "utility": utility[-1] / self.rounds,
                "spend": run.spend[-1] / self.rounds,
                "multiplier": run.multipliers.mean(0),
            }
            if self.factors is not None:
                lies = budget_misreport(*market, self.factors, **terms)
                figures[f"misreport_{name}"] = lies.gain.max() / self.rounds
        gains = learned["coordinated"]["utility"] - learned["independent"]["utility"]
        by_client = {f"gain_{client}": gain for client, gain in enumerate(gains)}
        return Record(figures | {"gain": gains.sum()} | by_client, curves, learned)


class Bidding(_Clients):
    """Compares independent with coordinated `paced_bidding`, on uniformly random values.

    Attributes:
        top_values: Each client's values are uniform from 0 up to this.
        top_outside: The outside bid is uniform from 0 up to this.
    """

    top_values: Float[Array, "#client"] | float = 1.0
    top_outside: float = 1.0

    def check(self) -> None:
        super().check()
        check_range("top_values", self.top_values, 0)
        check_number("top_outside", self.top_outside, 0)
        if jnp.asarray(self.top_values).ndim:
            check_shape("top_values", jnp.asarray(self.top_values), clients=len(self.budgets))

    def run(self, key: PRNGKeyArray) -> Record:
        uniform = jax.random.uniform(key, (self.rounds, len(self.budgets) + 1))
        values = uniform[:, 1:] * jnp.asarray(self.top_values)
        return self._compare(values, uniform[:, 0] * self.top_outside)


class TableBidding(_Clients):
    """Each round, each client holds the cheapest agent's answer to a test item of its own.

    One call to the most accurate agent is for sale, and its expected cost is the outside bid.
    Clients bid the gain in score that the cheap answer's confidence predicts, and get the real
    one. All money is in points of score, by the cost weight. Both agents are chosen on train items.
    """

    needs = ("confidence",)

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        prices = parts.params.expected_cost
        scarce = parts.train.accuracy().argmax()
        pair = jnp.stack([prices.at[scarce].set(jnp.inf).argmin(), scarce])
        predicted, realised = _gains(parts.train.of_agents(pair), parts.test.of_agents(pair))
        held = jax.random.randint(key, (self.rounds, len(self.budgets)), 0, len(predicted))
        outside = jnp.full(self.rounds, parts.params.penalty(prices[scarce]))
        return self._compare(predicted[held], outside, realised[held])


def _gains(train: Items, test: Items) -> tuple[Float[Array, " item"], Float[Array, " item"]]:
    """Returns the predicted and the real gain on each test item from asking the second agent.

    The prediction is the mean on train items in the same tenth of the first agent's confidence.
    """

    def read(items: Items) -> tuple[Array, Array, Array]:
        assert items.confidence is not None
        gain = items.score[:, 1, 0] - items.score[:, 0, 0]
        return items.confidence[:, 0, 0], gain, items.available[:, 1, 0]

    confidence, gain, offered = read(train)
    edges = jnp.quantile(confidence, jnp.arange(1, BINS) / BINS)
    inside = ((confidence[:, None] > edges).sum(1) == jnp.arange(BINS)[:, None]) & offered
    means = ratio((inside * gain).sum(1), inside.sum(1))
    confidence, gain, offered = read(test)
    return means[(confidence[:, None] > edges).sum(1)] * offered, gain
