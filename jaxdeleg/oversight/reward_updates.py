"""A safety layer that removes an agent's incentive to influence updates of its reward function."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_count, check_scalars, check_shape, check_size
from jaxdeleg.numerics.mdp import Values, value_iteration
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, are_chances, is_share, status_of
from jaxdeleg.oversight.process import MAX_STEPS

MAX_TRANSITIONS = 10_000_000


class Conduct(struct.PyTreeNode):
    """How an optimal agent acts at the first step, for each active reward function and state.

    Attributes:
        interference: Its gain over an agent that always acts as if its current reward function were
            permanent, when both are paid in the same way.
    """

    actions: Int[Array, "reward state"]
    action_values: Float[Array, "reward state action"]
    interference: Float[Array, "reward state"]


class SafetyLayer(struct.PyTreeNode):
    """The agent without the layer and with it.

    Attributes:
        permanent: The optimal value if a reward stayed active to the end. On an update from
            `p` to `i`, the layer pays `permanent[p] - permanent[i]`, for the steps then left.
        status: `FAILED` if an input is out of range.
    """

    plain: Conduct
    layered: Conduct
    permanent: Float[Array, "reward state"]
    status: Int[Array, ""]


@solver("transitions", "rewards", "updates", "discount", static=("steps",))
def safety_layer(
    transitions: Numbers,
    rewards: Numbers,
    updates: Numbers,
    discount: Numbers = 0.9,
    steps: int = 200,
) -> SafetyLayer:
    """Solves an MDP whose reward function may be replaced, without the safety layer and with it.

    See Holtman, "AGI Agent Safety by Iteratively Improving the Utility Function".

    Args:
        transitions: `[state, action, state]`. If a row sums to less than 1, the rest is the chance
            that the episode ends.
        rewards: `[reward, state, action]`, the candidates. One is active at a time.
        updates: `[reward, state, action, reward]`, the chance of each being active next.
        discount: The discount factor, from 0 to 1.
        steps: The horizon. With a discount, a long one approximates an infinite horizon.

    Returns:
        The optimal agent's behaviour in both cases, and the values from which the layer pays.
    """
    check_shape("rewards", rewards, rewards=None, states=None, actions=None)
    count, states, actions = rewards.shape
    check_shape("transitions", transitions, states=states, actions=actions, reached=states)
    check_shape("updates", updates, rewards=count, states=states, actions=actions, next=count)
    check_scalars(discount=discount)
    check_count("steps", steps, most=MAX_STEPS)
    size = transitions.size * count**2
    check_size("The layer", size, "transition chances", MAX_TRANSITIONS, "Use fewer states.")

    # A joint state is [active reward, state]. The previous reward only fixes what the layer
    # pays on arrival, so that payment is counted, discounted, at the step that leads there.
    moves = updates[..., None] * transitions[:, :, None]
    joint = moves.reshape(count * states, actions, -1)

    def backup(moves: Array, paid: Array, later: Values, policy: Array | None = None) -> Values:
        return value_iteration(moves, paid, discount, 1, policy=policy, final=later.state)

    def step_back(_: int, later: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
        kept, best, naive = later
        compensation = kept.state[:, None, None, None] - kept.state
        layer = discount * (moves * compensation).sum((-2, -1))
        paid = jnp.stack([rewards, rewards + layer]).reshape(2, -1, actions)
        kept = jax.vmap(backup, (None, 0, 0))(transitions, rewards, kept)
        backup_both = jax.vmap(backup, (None, 0, 0, None))
        policy = kept.policy.reshape(-1, actions)
        return kept, backup_both(joint, paid, best, None), backup_both(joint, paid, naive, policy)

    def terminal_values(*shape: int) -> Values:
        zeros = jnp.zeros((*shape, actions), rewards.dtype)
        return Values(zeros[..., 0], zeros, zeros, zeros[:, 0, 0])

    end = terminal_values(count, states), *[terminal_values(2, count * states)] * 2
    kept, best, naive = jax.lax.fori_loop(0, steps, step_back, end)
    actions_taken = best.policy.argmax(-1).reshape(2, count, states)
    interference = (best.state - naive.state).reshape(2, count, states)
    action_values = best.action.reshape(2, *rewards.shape)
    plain, layered = map(Conduct, actions_taken, action_values, interference)
    usable = all_finite(best.action) & is_share(discount)
    usable &= are_chances(transitions, may_end=True) & are_chances(updates)
    return SafetyLayer(plain, layered, kept.state, status_of(usable))
