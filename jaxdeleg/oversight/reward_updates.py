"""A safety layer that leaves an agent nothing to gain from steering updates of its reward."""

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
    """An optimal agent at the first step, for each reward that may be active and each state.

    Attributes:
        interference: What it gains on an agent that always acts as if its current reward were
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
    """Returns how an agent whose reward may be replaced acts, without the layer and with it.

    Args:
        transitions: `[state, action, state]`. What a row lacks of 1 is the chance of ending.
        rewards: `[reward, state, action]`, the candidates. One is active at a time.
        updates: `[reward, state, action, reward]`, the chance of each being active next.
        steps: The horizon. With a discount, many steps stand for no end.
    """
    check_shape("rewards", rewards, rewards=None, states=None, actions=None)
    count, states, actions = rewards.shape
    check_shape("transitions", transitions, states=states, actions=actions, reached=states)
    check_shape("updates", updates, rewards=count, states=states, actions=actions, next=count)
    check_scalars(discount=discount)
    check_count("steps", steps, most=MAX_STEPS)
    size = transitions.size * count**2
    check_size("The layer", size, "transition chances", MAX_TRANSITIONS, "Use fewer states.")

    # A state of the whole is [active reward, state]. The previous reward only fixes what the layer
    # pays on arrival, so that payment is counted, discounted, at the step that leads there.
    moves = updates[..., None] * transitions[:, :, None]
    whole = moves.reshape(count * states, actions, -1)

    def earlier(moves: Array, paid: Array, later: Values, policy: Array | None = None) -> Values:
        return value_iteration(moves, paid, discount, 1, policy=policy, final=later.state)

    def step_back(_: int, later: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
        kept, best, naive = later
        made_up = kept.state[:, None, None, None] - kept.state
        layer = discount * (moves * made_up).sum((-2, -1))
        paid = jnp.stack([rewards, rewards + layer]).reshape(2, -1, actions)
        kept = jax.vmap(earlier, (None, 0, 0))(transitions, rewards, kept)
        either = jax.vmap(earlier, (None, 0, 0, None))
        policy = kept.policy.reshape(-1, actions)
        return kept, either(whole, paid, best, None), either(whole, paid, naive, policy)

    def at_the_end(*shape: int) -> Values:
        nothing = jnp.zeros((*shape, actions), rewards.dtype)
        return Values(nothing[..., 0], nothing, nothing, nothing[:, 0, 0])

    end = at_the_end(count, states), *[at_the_end(2, count * states)] * 2
    kept, best, naive = jax.lax.fori_loop(0, steps, step_back, end)
    plain, layered = (
        Conduct(
            best.policy[at].argmax(-1).reshape(count, states),
            best.action[at].reshape(rewards.shape),
            (best.state[at] - naive.state[at]).reshape(count, states),
        )
        for at in range(2)
    )
    usable = all_finite(best.action) & is_share(discount)
    usable &= are_chances(transitions, may_end=True) & are_chances(updates)
    return SafetyLayer(plain, layered, kept.state, status_of(usable))
