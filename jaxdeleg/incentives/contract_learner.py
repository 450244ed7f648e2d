"""Learning a contract from outcomes alone, by UCB over a fixed list of contracts."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.env import Record
from jaxdeleg.games import optimal_contract
from jaxdeleg.numerics.arrays import check_shape, matmul, near_best, tie_tolerance
from jaxdeleg.numerics.bandits import Arms
from jaxdeleg.numerics.checks import check_chances, check_count, check_range


class ContractLearner(struct.PyTreeNode):
    """Posts a contract each round, and sees the outcome but not the agent's action.

    Regret is against `optimal_contract`, so it stays linear if the list holds nothing as good.

    Attributes:
        contracts: The payments to choose from.
        exploration: The width of the confidence bounds, as a share of UCB1's.
    """

    outcome_probs: Float[Array, "action outcome"]
    action_costs: Float[Array, " action"]
    outcome_values: Float[Array, " outcome"]
    contracts: Float[Array, "contract outcome"]
    exploration: float = 0.5
    rounds: int = struct.field(pytree_node=False, default=5000)

    def check(self) -> None:
        check_shape("outcome_probs", self.outcome_probs, actions=None, outcomes=None)
        actions, outcomes = self.outcome_probs.shape
        check_shape("action_costs", self.action_costs, actions=actions)
        check_shape("outcome_values", self.outcome_values, outcomes=outcomes)
        check_shape("contracts", self.contracts, contracts=None, outcomes=outcomes)
        check_chances("outcome_probs", self.outcome_probs)
        check_range("action_costs", self.action_costs)
        check_range("outcome_values", self.outcome_values)
        check_range("contracts", self.contracts, 0)
        check_range("exploration", self.exploration, 0)
        check_count("rounds", self.rounds)

    def run(self, key: PRNGKeyArray) -> Record:
        kept = self.outcome_values - self.contracts
        utility = matmul(self.contracts, self.outcome_probs.T) - self.action_costs
        by_action = matmul(kept, self.outcome_probs.T)
        tied = near_best(utility, tie_tolerance(utility) * jnp.abs(utility).max())
        action = jnp.where(tied, by_action, -jnp.inf).argmax(1)
        thresholds = self.outcome_probs[action].cumsum(1)[:, :-1]

        def post(arms: Arms, now: tuple[Array, Array]) -> tuple[Arms, Int[Array, ""]]:
            time, luck = now
            chosen = arms.upper(time, self.exploration * jnp.ptp(kept)).argmax()
            reward = kept[chosen, (luck >= thresholds[chosen]).sum()]
            return arms.record(jnp.arange(len(kept)) == chosen, reward), chosen

        times, luck = jnp.arange(1, self.rounds + 1), jax.random.uniform(key, (self.rounds,))
        arms, posted = jax.lax.scan(post, Arms.untried(len(kept)), (times, luck))
        values = jnp.take_along_axis(by_action, action[:, None], 1)[:, 0]
        best = optimal_contract(self.outcome_probs, self.action_costs, self.outcome_values).value
        regret, favourite = (best - values[posted]).cumsum(), arms.counts.argmax()
        figures = {"value": values[favourite], "optimum": best, "regret": regret[-1]}
        return Record(figures, {"regret": regret}, self.contracts[favourite])
