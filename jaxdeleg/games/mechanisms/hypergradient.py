"""Tuning a continuous incentive for a follower who solves a whole decision problem in response."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdeleg.checks import (
    check_array,
    check_chances,
    check_count,
    check_number,
    check_range,
    check_shape,
    check_transitions,
)
from jaxdeleg.numerics.draws import drawn
from jaxdeleg.numerics.mdp import value_iteration


class IncentiveProblem(struct.PyTreeNode):
    """A bilevel problem, in which a leader's incentive changes the rewards of a follower's MDP.

    The follower gets `follower_rewards + features @ incentive` and plays the policy of soft value
    iteration. The leader gets `leader_rewards` less `leader_share` of that payment.

    See Thoma, Pásztor, Krause, Ramponi and Hu, "Contextual Bilevel Reinforcement Learning".

    Attributes:
        transitions: If a row sums to less than 1, the rest is the chance that the episode ends.
        start: The joint chances of the context and the first state.
        leader_share: 1 if the leader pays the incentive, and 0 if it comes free.
        steps: The steps of value iteration, and the length of a sampled trajectory.
    """

    transitions: Float[Array, "context state action state"]
    follower_rewards: Float[Array, "context state action"]
    leader_rewards: Float[Array, "context state action"]
    features: Float[Array, "context state action incentive"]
    start: Float[Array, "context state"]
    temperature: float = 0.05
    discount: float = 0.9
    leader_share: float = 1.0
    steps: int = struct.field(pytree_node=False, default=50)

    def check(self) -> None:
        """Raises `InputError` if a shape or a value is wrong. Call it outside `jit`."""
        unknown = dict.fromkeys(["contexts", "states", "actions", "size"])
        contexts, states, actions, _ = check_shape("features", self.features, **unknown)
        axes = {"contexts": contexts, "states": states, "actions": actions}
        check_shape("transitions", self.transitions, **axes, next_states=states)
        check_shape("start", self.start, contexts=contexts, states=states)
        check_array("follower_rewards", self.follower_rewards, **axes)
        check_array("leader_rewards", self.leader_rewards, **axes)
        check_range("features", self.features)
        check_number("leader_share", self.leader_share)
        check_transitions(self.transitions)
        check_chances("start", self.start, (0, 1))
        check_number("temperature", self.temperature, 0, strict=True)
        check_number("discount", self.discount, 0, 1)
        check_count("steps", self.steps, 1, 10_000)

    def policy(self, incentive: Float[Array, " incentive"]) -> Float[Array, "context state action"]:
        """Returns the follower's response."""

        def respond(transitions: Array, rewards: Array) -> Array:
            terms = transitions, rewards, self.discount, self.steps
            return value_iteration(*terms, temperature=self.temperature).policy

        return jax.vmap(respond)(self.transitions, self.follower_rewards + self._pay(incentive))

    def value(self, incentive: Float[Array, " incentive"]) -> Float[Array, ""]:
        """Returns the leader's expected discounted reward. Its `jax.grad` is the hypergradient."""

        def worth(transitions: Array, rewards: Array, policy: Array) -> Array:
            terms = transitions, rewards, self.discount, self.steps
            return value_iteration(*terms, policy=policy).state

        rewards, policy = self._leader_rewards(incentive), self.policy(incentive)
        return (self.start * jax.vmap(worth)(self.transitions, rewards, policy)).sum()

    def sampled_gradient(
        self, incentive: Float[Array, " incentive"], key: PRNGKeyArray, samples: int = 256
    ) -> Float[Array, " incentive"]:
        """Returns HPGD's estimate of the hypergradient, from the follower's trajectories alone.

        Each sample stops a trajectory at a discounted random time. From there, two trajectories
        estimate the leader's advantage of the action taken, and two others the advantage in
        `features`, so that their product has no bias but that of stopping after `steps`.
        """
        contexts, states, actions, _ = self.features.shape
        # A place is a context and a state; a move is a place and an action. Each table ends in a
        # row of zeros, for an episode that is over.
        moves = contexts * states * actions
        gains = jnp.concatenate([self._leader_rewards(incentive)[..., None], self.features], -1)
        gains = jnp.pad(gains.reshape(moves, -1), ((0, 1), (0, 0)))
        policy_cdf = self.policy(incentive).reshape(-1, actions).cumsum(1)[:, :-1]
        transition_cdf = jnp.cumsum(self.transitions.reshape(moves, states), 1)

        def act(place: Array, uniform: Array) -> Array:
            return place * actions + drawn(policy_cdf[place], uniform)

        def walk(first: Array, uniform: Array) -> Int[Array, "step *walk"]:
            def step(move: Array, uniform: Array) -> tuple[Array, Array]:
                state = drawn(transition_cdf[jnp.minimum(move, moves - 1)], uniform[0])
                place = move // (states * actions) * states + state
                going = (move < moves) & (state < states)
                move = jnp.where(going, act(jnp.where(going, place, 0), uniform[1]), moves)
                return move, move

            return jnp.concatenate([first[None], jax.lax.scan(step, first, uniform)[1]])

        uniform = jax.random.uniform(key, (5 + 10 * (self.steps - 1), samples))
        (place_uniform, action_uniform, time_uniform), baseline_uniform = uniform[:3], uniform[3:5]
        later = uniform[5:].reshape(self.steps - 1, 2, 5, samples)
        weights = self.discount ** jnp.arange(self.steps)
        first_place = drawn(self.start.ravel().cumsum()[:-1], place_uniform)
        path = walk(act(first_place, action_uniform), later[:, :, 0])
        time = drawn(weights.cumsum()[:-1] / weights.sum(), time_uniform)
        move = jnp.take_along_axis(path, time[None], 0)[0]
        going = move < moves
        place = jnp.where(going, move // actions, 0)
        others = jnp.where(going, act(place, baseline_uniform), moves)
        paths = walk(jnp.vstack([move, move, others]), later[:, :, 1:])
        returns = (weights[:, None, None, None] * gains[paths]).sum(0)
        advantage, slope = (returns[0] - returns[2])[:, :1], (returns[1] - returns[3])[:, 1:]
        direct = -self.leader_share * gains[move, 1:]
        return weights.sum() * (direct + slope * advantage / self.temperature).mean(0)

    def _pay(self, incentive: Array) -> Array:
        return (self.features * jnp.asarray(incentive)).sum(-1)

    def _leader_rewards(self, incentive: Array) -> Array:
        return self.leader_rewards - self.leader_share * self._pay(incentive)
