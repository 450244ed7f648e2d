"""The environment with numbered actions and flat observations, which every adapter wraps."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_choice, check_count, check_number
from jaxdeleg.env import core
from jaxdeleg.env.protocols import Memoryless
from jaxdeleg.env.types import Action, EnvParams, State, View
from jaxdeleg.judges import Judge, SoloJudge, Verdict, VoteJudge
from jaxdeleg.tables import AnswerTable
from jaxdeleg.tables.arrays import Items
from jaxdeleg.tables.splits import Split, split
from jaxdeleg.tables.table import check_table

JUDGE_ASKS = 8
"""The default judge is fitted on up to about this many answers to an item."""
Observation = Float[Array, " feature"]


class EnvState(struct.PyTreeNode):
    """An episode, and the verdict that stopping now would give."""

    episode: State
    verdict: Verdict

    @property
    def time(self) -> Int[Array, ""]:
        return self.episode.steps


class Simulator(struct.PyTreeNode):
    """The environment with flat observations. It is also the `params` of gymnax and rejax.

    Action `i` asks agent `i`. The next action stops with the judge's verdict and, where that is
    allowed, one more abstains. An illegal action stops, as in `rollout`, and is flagged.

    An observation holds, in this order: the action mask; for each agent the share of its samples
    that were asked, then that back the leading answer, then their mean confidence if the table
    has any; the judge's chance that the leading answer is right, and the runner-up's; the item's
    features if the table has any. A subclass may override `observe`, which is the only source of
    observations, in training and in `policy`.
    """

    items: Items
    terms: EnvParams
    judge: Judge
    max_steps_in_episode: Int[ArrayLike, ""]

    @classmethod
    def of(
        cls,
        table: AnswerTable,
        cost_weight: float = 0.1,
        *,
        part: str = "train",
        seed: int = 0,
        judge: Judge | None = None,
        samples: int = 1,
        budget: float | None = None,
        abstain_reward: float | None = None,
        max_steps: int | None = None,
    ) -> Self:
        """Returns the simulator of one part of a table.

        The cost scale and the default judge come from the training items, whatever the part.

        Args:
            table: The cached answers.
            cost_weight: As in `EnvParams`.
            part: "train", "validation" or "test"; or "all", which holds no item out.
            seed: Fixes the split, which is that of the same seed in a sweep.
            judge: A fitted judge. By default a `VoteJudge`, or a `SoloJudge` for scores alone.
            samples: How often one agent may be asked, where the table has that many samples.
            budget, abstain_reward, max_steps: As in `EnvParams`.

        Raises:
            InputError: If an option is out of range, or the table is too small to split.
        """
        check_table(table)
        check_choice("part", part, *Split._fields, "all")
        check_number("cost_weight", cost_weight, 0)
        check_count("seed", seed, 0, 2**32 - 1)
        check_count("samples", samples)
        if budget is not None:
            check_number("budget", budget, 0)
        if abstain_reward is not None:
            check_number("abstain_reward", abstain_reward)
        if max_steps is not None:
            check_count("max_steps", max_steps)
        parts = split(table, seed)
        rows = np.flatnonzero(table.scored) if part == "all" else parts._asdict()[part]
        items, train, terms = _select_items(Items.of(table), rows, parts.train, samples)
        terms = terms.replace(cost_weight=cost_weight, budget=budget, abstain_reward=abstain_reward)
        if judge is None:
            judge = _fit_judge(train, jax.random.key(seed))
        longest = items.num_agents * items.num_samples + 1
        terms = jax.tree.map(partial(jnp.asarray, dtype=float), terms)
        return cls(items, terms, judge, jnp.int32(min(max_steps or longest, longest)))

    @property
    def num_actions(self) -> int:
        return self.items.num_agents + 1 + (self.terms.abstain_reward is not None)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the least and the greatest value of each entry of an observation.

        Nothing is known of a subclass's own observation, so its bounds are infinite.
        """
        (size,) = jax.eval_shape(Simulator.start, self, 0)[0].shape
        features = 0 if self.items.features is None else self.items.features.shape[-1]
        bounded = (np.arange(size) < size - features) & (type(self).observe is Simulator.observe)
        low, high = np.where(bounded, [[0], [1]], [[-np.inf], [np.inf]]).astype(np.float32)
        return low, high

    def action_mask(self, observation: Any) -> Bool[Array, "*batch action"]:
        """Returns the legal actions, from one observation or a batch that starts with the mask."""
        return observation[..., : self.num_actions] > 0

    def reset(self, key: PRNGKeyArray) -> tuple[Observation, EnvState]:
        """Starts an episode on a random item."""
        return self.start(jax.random.randint(key, (), 0, len(self.items)))

    @jax.jit
    def start(self, index: Int[ArrayLike, ""]) -> tuple[Observation, EnvState]:
        """Starts an episode on the item at a position."""
        return self._judged(core.reset(self.items[index], self.terms))

    @jax.jit
    def step(
        self, state: EnvState, action: Int[ArrayLike, ""]
    ) -> tuple[Observation, EnvState, Float[Array, ""], dict[str, Array]]:
        """Returns the observation, the state, the reward and `score`, `cost` and `illegal`.

        Nothing is reset here. The flags of an ending are in `state.episode`.
        """
        view, terms = state.episode.view, self.terms.replace(max_steps=self.max_steps_in_episode)
        legal = (self.legal_actions(view) & (jnp.arange(self.num_actions) == action)).any()
        wanted = Action.numbered(action, view)
        taken = wanted.replace(ask=wanted.ask & view.legal)
        episode, reward, info = core.step(state.episode, taken, state.verdict, terms)
        parts = {"score": info.score, "cost": info.cost, "illegal": ~legal & ~state.episode.done}
        return *self._judged(episode), reward, parts

    def policy(self, act: Callable[[Observation], Int[Array, ""]]) -> "ActorPolicy":
        """Wraps a JAX function from observation to action as a `Policy`, for `evaluate`."""
        return ActorPolicy(self.replace(items=self.items[:0]), act)

    def legal_actions(self, view: View) -> Bool[Array, " action"]:
        """Returns the action mask of a view, whatever the observation holds."""
        return jnp.append(view.legal, jnp.ones(self.num_actions - len(view.legal), bool))

    def observe(self, view: View) -> Observation:
        """Returns the observation of a view."""
        belief = self.judge(view)
        asks, samples = view.asked.sum(-1), self.items.num_samples
        leads = jnp.arange(len(belief.probability)) == belief.leader
        parts = [self.legal_actions(view), asks / samples, belief.votes[belief.leader] / samples]
        if self.items.schema.has_confidence:
            parts.append(view.confidence.sum(-1) / jnp.maximum(asks, 1))
        runner_up = jnp.where(leads, 0, belief.probability).max()
        parts.append(jnp.stack([belief.verdict.probability, runner_up]))
        shares = jnp.clip(jnp.concatenate(parts, dtype=jnp.float32), 0, 1)
        if view.features is None:
            return shares
        return jnp.concatenate([shares, view.features], dtype=jnp.float32)

    def _judged(self, episode: State) -> tuple[Observation, EnvState]:
        # XLA merges this call of the judge with the one in `observe`.
        return self.observe(episode.view), EnvState(episode, self.judge(episode.view).verdict)


@struct.dataclass
class ActorPolicy(Memoryless):
    """Another library's greedy actor, on the observations of a simulator."""

    simulator: Simulator
    actor: Callable[[Observation], Int[Array, ""]] = struct.field(pytree_node=False)

    def choose(self, view: View) -> Action:
        return Action.numbered(self.actor(self.simulator.observe(view)), view)

    def decide(self, view: View) -> Verdict:
        return self.simulator.judge(view).verdict


@partial(jax.jit, static_argnames="samples")
def _select_items(
    items: Items, rows: Array, train: Array, samples: int
) -> tuple[Items, Items, EnvParams]:
    """Returns the items to serve, the training items, and `EnvParams` as a sweep has them."""
    kept = items.first_samples(samples)
    return kept[rows], kept[train], EnvParams.of(items[train])


@jax.jit
def _fit_judge(train: Items, key: PRNGKeyArray) -> Judge:
    if not train.schema.has_answers:
        return SoloJudge.fit(train)
    return VoteJudge.fit(train, key, max_asks=JUDGE_ASKS)
