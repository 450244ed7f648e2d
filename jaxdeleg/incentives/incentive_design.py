"""Climbing the hypergradient of an incentive, exactly or from sampled trajectories (HPGD)."""

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from jaxdeleg.checks import check_count, check_number
from jaxdeleg.env import Items, Parts, Record
from jaxdeleg.errors import InputError
from jaxdeleg.games.mechanisms import IncentiveProblem
from jaxdeleg.incentives.efforts import Efforts


class _Settings(struct.PyTreeNode, kw_only=True):
    cap: float = 1.0
    start: float = 0.0
    learning_rate: float = 0.03
    samples: int | None = struct.field(pytree_node=False, default=128)
    updates: int = struct.field(pytree_node=False, default=300)

    def check(self) -> None:
        check_number("cap", self.cap, 0, strict=True)
        check_number("start", self.start, 0, self.cap)
        check_number("learning_rate", self.learning_rate, 0, strict=True)
        check_count("samples", 1 if self.samples is None else self.samples, 1, 10_000)
        check_count("updates", self.updates)

    def _play(self, problem: IncentiveProblem, key: PRNGKeyArray) -> Record:
        size = self.learning_rate * self.cap
        optimizer = optax.adam(optax.cosine_decay_schedule(size, self.updates))

        def ascend(carry: tuple[Array, optax.OptState], key: PRNGKeyArray) -> tuple[tuple, Array]:
            incentive, optimizer_state = carry
            if self.samples is None:
                gradient = jax.grad(problem.value)(incentive)
            else:
                gradient = problem.sampled_gradient(incentive, key, self.samples)
            change, optimizer_state = optimizer.update(-gradient, optimizer_state)
            incentive = jnp.clip(incentive + change, 0, self.cap)
            return (incentive, optimizer_state), incentive

        first = jnp.zeros(problem.features.shape[-1]) + self.start
        keys = jax.random.split(key, self.updates)
        path = jax.lax.scan(ascend, (first, optimizer.init(first)), keys)[1]
        values = jax.vmap(problem.value)(path)
        return Record({"value": values[-1]}, {"value": values}, path[-1])


class IncentiveDesign(_Settings):
    """Learns the incentive of an `IncentiveProblem` by Adam, with HPGD (Thoma et al.).

    The search is local.

    Attributes:
        cap: Each part of the incentive stays between 0 and this.
        start: The initial value of each part.
        learning_rate: The size of the first steps, as a share of the cap.
        samples: The number of trajectories behind each estimate of the gradient. With None the
            gradient is exact.
    """

    problem: IncentiveProblem

    def check(self) -> None:
        if not isinstance(self.problem, IncentiveProblem):
            raise InputError(f"problem must be an IncentiveProblem, not {self.problem!r:.60}.")
        self.problem.check()
        super().check()

    def run(self, key: PRNGKeyArray) -> Record:
        return self._play(self.problem, key)


class TableIncentiveDesign(_Settings):
    """Learns one bonus for a right answer, from a provider who picks among `Efforts` by a softmax.

    The table's groups are the contexts, if it was loaded with them as features: the provider may
    use another agent for each. A right answer is worth 1, and `test_value` is on the test items.

    Attributes:
        temperature: The temperature of the provider's softmax, in units of one right answer.
    """

    temperature: float = 0.01

    needs = ()

    def check(self) -> None:
        check_number("temperature", self.temperature, 0, strict=True)
        super().check()

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        record = self._play(self._problem(parts.train, parts), key)
        held_out = self._problem(parts.test, parts).value(record.learned)
        return record.replace(figures={**record.figures, "test_value": held_out})

    def _problem(self, items: Items, parts: Parts) -> IncentiveProblem:
        """Returns a problem of one step. Items of no group make a context of their own."""
        efforts, train = Efforts.of(items, parts.train), Efforts.of(parts.train)
        groups = items.schema.num_groups
        member = jnp.zeros((0, len(items)), bool)
        if items.features is not None:
            member = items.features[:, :groups].T > 0
        member = jnp.vstack([member, ~member.any(0)])

        def within(mask: Array) -> tuple[Array, Array]:
            return efforts.replace(present=efforts.present & mask[:, None]).means(train)

        probs, costs = jax.vmap(within)(member)
        right = probs[:, None, :, 0]
        return IncentiveProblem(
            transitions=jnp.zeros((*right.shape, 1)),
            follower_rewards=-parts.params.penalty(costs[:, None]),
            leader_rewards=right,
            features=right[..., None],
            start=member.mean(1, keepdims=True, dtype=right.dtype),
            temperature=self.temperature,
            steps=1,
        )
