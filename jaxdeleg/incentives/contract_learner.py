"""Learning a contract from outcomes alone, by UCB over a fixed list of contracts."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_array, check_chances, check_count, check_number, check_range
from jaxdeleg.env import Parts, Record
from jaxdeleg.games import cheapest_incentive, contract_response
from jaxdeleg.games.contracts import best_incentive, check_contract
from jaxdeleg.incentives.efforts import OUTCOMES, Efforts
from jaxdeleg.numerics.bandits import Arms
from jaxdeleg.numerics.draws import drawn
from jaxdeleg.numerics.solving import matmul


class _Settings(struct.PyTreeNode, kw_only=True):
    contracts: Float[Array, "contract outcome"] | None = None
    exploration: float = 0.25
    rounds: int = struct.field(pytree_node=False, default=5000)

    def _check(self, outcomes: int) -> None:
        if self.contracts is not None:
            check_array("contracts", self.contracts, 0, contracts=None, outcomes=outcomes)
        check_number("exploration", self.exploration, 0)
        check_count("rounds", self.rounds)

    def _play(self, probs: Array, costs: Array, values: Array, key: PRNGKeyArray) -> Record:
        contracts = self.contracts
        if contracts is None:
            count = max(round(self.rounds ** (1 / 3)), 2)
            contracts = jnp.arange(count)[:, None] / count * (values - values.min())
        kept = values - contracts
        response = jax.vmap(partial(contract_response, probs, costs, values))(contracts)
        thresholds = probs[response.action].cumsum(1)[:, :-1]
        width = self.exploration * jnp.ptp(kept)

        def post(arms: Arms, inputs: tuple[Array, Array]) -> tuple[Arms, Int[Array, ""]]:
            time, uniform = inputs
            chosen = arms.upper(time, width).argmax()
            reward = kept[chosen, drawn(thresholds[chosen], uniform)]
            return arms.record(jnp.arange(len(kept)) == chosen, reward), chosen

        times, uniform = jnp.arange(1, self.rounds + 1), jax.random.uniform(key, (self.rounds,))
        arms, posted = jax.lax.scan(post, Arms.untried(len(kept)), (times, uniform))
        rules = jax.vmap(cheapest_incentive, (None, None, 0))(probs, costs, jnp.arange(len(costs)))
        best = best_incentive(rules, matmul(probs, values)).value
        regret, favourite = (best - response.value[posted]).cumsum(), arms.counts.argmax()
        figures = {"value": response.value[favourite], "optimum": best, "regret": regret[-1]}
        return Record(figures, {"regret": regret}, contracts[favourite])


class ContractLearner(_Settings):
    """Posts a contract each round, and sees the outcome but not the agent's action.

    It learns the payments that it posted most. Regret is against `optimal_contract`, so it stays
    linear if the list holds nothing as good.

    It is a simpler form of "Learning Optimal Contracts: How to Exploit Small Action Spaces".

    Attributes:
        contracts: The payments to choose from. By default `rounds ** (1/3)` evenly spaced shares of
            each outcome's value above the lowest, which with two outcomes come ever closer to the
            best contract.
        exploration: The width of the confidence bounds, as a share of UCB1's.
    """

    outcome_probs: Float[Array, "action outcome"]
    action_costs: Float[Array, " action"]
    outcome_values: Float[Array, " outcome"]

    def check(self) -> None:
        check_contract(self.outcome_probs, self.action_costs, outcome_values=self.outcome_values)
        check_chances("outcome_probs", self.outcome_probs)
        check_range("action_costs", self.action_costs)
        check_range("outcome_values", self.outcome_values)
        self._check(len(self.outcome_values))

    def run(self, key: PRNGKeyArray) -> Record:
        return self._play(self.outcome_probs, self.action_costs, self.outcome_values, key)


class TableContractLearner(_Settings):
    """A `ContractLearner` whose actions are a table's `Efforts` on its train items.

    A right answer is worth 1, and the cost weight puts costs in the same units. `test_value` is
    that of the learned contract when the provider responds to the test items.
    """

    needs = ()

    def check(self) -> None:
        self._check(len(OUTCOMES))

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        train, values = Efforts.of(parts.train), jnp.array([1.0, 0.0, 0.0])
        probs, costs = train.means()
        record = self._play(probs, parts.params.penalty(costs), values, key)
        probs, costs = Efforts.of(parts.test, parts.train).means(train)
        held_out = contract_response(probs, parts.params.penalty(costs), values, record.learned)
        return record.replace(figures={**record.figures, "test_value": held_out.value})
