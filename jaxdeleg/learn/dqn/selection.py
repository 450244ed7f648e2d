"""Plays the candidate policies that one trained network offers, and picks one for a cost weight."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.env import EnvParams
from jaxdeleg.learn.dqn.critic import NO_OPENING, QPolicy, knot_shares
from jaxdeleg.learn.dqn.task import Asking, AskingTask
from jaxdeleg.learn.rl.qlearning import History
from jaxdeleg.numerics.solving import matmul, select
from jaxdeleg.numerics.xla import batched_like

LANES = 256
"""So many episodes run side by side. A lane takes the next one as soon as its own ends."""
CURVE_ITEMS = 128
OPTIMISM, ENOUGH_ITEMS = 5.0, 1000
"""The judge was fitted on the items that are played, which flatters it by about so many items. On a
table with fewer than enough, a candidate must make that up in the measure that it asks again."""
CAP_MARGIN = 3.0
"""A cap between one ask and all must win by so many items, as such caps differ mostly by noise."""


class Tally(NamedTuple):
    """The mean true reward before costs, and the mean cost."""

    reward: Float[Array, "knot *rest"]
    cost: Float[Array, "knot *rest"]

    def utility(self, params: EnvParams) -> Float[Array, "knot *rest"]:
        return self.reward - params.penalty(self.cost)


class Candidates(NamedTuple):
    """How the network did on known items, when it followed each knot.

    Attributes:
        knots: The cost weights that were played.
        opening: The first actions that were tried.
        by_cap: By knot, opening and cap on the number of asks, from 0.
        handicap: What is taken off each of those utilities before they are compared.
        curve: By knot and snapshot, with the network's own opening and no cap.
    """

    knots: Float[Array, " knot"]
    opening: Int[Array, "knot opening"]
    by_cap: Tally
    handicap: Float[Array, "knot opening cap"]
    curve: Tally


def best_openings(
    task: AskingTask, policy: QPolicy, knots: Array, count: int
) -> Int[Array, "knot opening"]:
    """Returns the first actions to try at each knot: the best agent alone, then the network's best.

    Where items have features, leaving the choice to the network is one more candidate.
    """
    items, start = task.items, task.start(0)[1].features
    if not count:
        return jnp.full((len(knots), 1), NO_OPENING)
    values = jax.vmap(partial(policy.critic.values_at, policy.weights, start))(knots)[:, :-1]
    terms = task.params.replace(cost_weight=knots[:, None])
    alone = items.accuracy() - terms.penalty(terms.expected_cost)
    is_best = jnp.arange(items.num_agents) == alone.argmax(-1, keepdims=True)
    _, opening = jax.lax.top_k(jnp.where(is_best, jnp.inf, values), min(count, items.num_agents))
    if items.features is None:
        return opening
    return jnp.pad(opening, ((0, 0), (0, 1)), constant_values=NO_OPENING)


def try_candidates(
    task: AskingTask,
    policy: QPolicy,
    history: History,
    knots: Float[Array, " knot"],
    opening: Int[Array, "knot opening"],
    caps: int,
    items: Int[ArrayLike, ""],
    curve_items: Int[ArrayLike, ""],
) -> Candidates:
    """Plays each opening at each knot with the last weights, and each snapshot as it was.

    Args:
        task: Its first items are played.
        policy: Only its kind and its critic are used.
        history: From the training loop.
        knots: The cost weights to play.
        opening: From `best_openings`.
        caps: The most asks that the task can allow.
        items: On how many items to try the openings.
        curve_items: On how many to measure the learning curve.
    """
    snapshots, slots = len(history.updates), opening.shape[1]

    def play(run: Array) -> Float[Array, "3 knot opening cap"]:
        is_curve = run < snapshots
        weights = jax.tree.map(lambda kept: kept[jnp.minimum(run, snapshots - 1)], history.weights)
        first = jnp.where(is_curve, NO_OPENING, opening)
        count, used = jnp.where(is_curve, curve_items, items), jnp.where(is_curve, 1, slots)
        return _play(task, policy.replace(weights=weights), knots, first, used, caps, count)

    # One loop serves both kinds of run, so that the episode is compiled once.
    runs = jax.lax.map(play, jnp.arange(snapshots + 1))
    reward, cost, asks = runs[-1]
    handicap = (
        OPTIMISM * jnp.maximum(1 / items - 1 / ENOUGH_ITEMS, 0) * jnp.sqrt((asks - 1).clip(0))
    )
    handicap = handicap.at[..., 2:-1].add(CAP_MARGIN / items)
    curve = Tally(*jnp.moveaxis(runs[:-1, :2, :, 0, -1], 0, -1))
    return Candidates(knots, opening, Tally(reward, cost), handicap, curve)


class Choice(NamedTuple):
    """The best candidate at one cost weight, its utility, and the learning curve there."""

    opening: Int[Array, ""]
    max_asks: Int[Array, ""]
    utility: Float[Array, ""]
    curve: Float[Array, " snapshot"]


def choose(candidates: Candidates, params: EnvParams, *, tune_cap: bool) -> Choice:
    """Picks the best candidate of the knots around the cost weight; of equals, the lowest cap."""
    shares = knot_shares(candidates.knots, params.cost_weight)
    utility = jnp.moveaxis(candidates.by_cap.utility(params) - candidates.handicap, -1, 0)
    allowed = (shares > 0)[:, None]
    if not tune_cap:
        allowed &= (jnp.arange(len(utility)) == len(utility) - 1)[:, None, None]
    utility = jnp.where(allowed, utility, -jnp.inf)
    cap, place = jnp.divmod(utility.argmax(), candidates.opening.size)
    curve = matmul(shares, candidates.curve.utility(params))
    return Choice(candidates.opening.ravel()[place], cap, utility.max(), curve)


class _Lane(NamedTuple):
    episode: Int[Array, ""]
    state: Asking
    asks: Bool[Array, " agent"]


def _play(
    task: AskingTask,
    policy: QPolicy,
    knots: Array,
    opening: Array,
    slots: Array,
    caps: int,
    items: Array,
) -> Float[Array, "3 knot opening cap"]:
    """Returns the mean reward, cost and asks of each knot's first `slots` openings, by cap.

    Episodes are numbered by item, then opening, then knot. Each ask adds what it changed to the
    cell of its cap, so one episode serves all caps.
    """
    jobs = len(knots) * slots
    episodes = jobs * items

    def begin(episode: Array) -> _Lane:
        # If the opening cannot be asked, the first step asks nobody and only observes.
        state = task.blank(jnp.minimum(episode // jobs, items - 1))
        first = jnp.arange(task.items.num_agents) == opening.T.ravel()[episode % jobs]
        return _Lane(episode, state, first & state.view.legal & jnp.greater(task.max_asks, 0))

    def advance(lane: _Lane) -> tuple[_Lane, Array, Array]:
        state, observation, _ = task.step(lane.state, lane.asks)
        cost_weight = knots[lane.episode % len(knots)]
        asks = policy.replace(cost_weight=cost_weight, opening=NO_OPENING).best_asks(observation)
        change = _earnings(state) - _earnings(lane.state)
        job = jax.nn.one_hot(lane.episode % jobs, opening.size) * (lane.episode < episodes)
        cap = jax.nn.one_hot(jnp.minimum(state.view.asked.sum(), caps), caps + 1)
        return _Lane(lane.episode, state, asks), job, change[:, None] * cap

    def step(carry: tuple[_Lane, Array]) -> tuple[_Lane, Array]:
        lanes, job, change = jax.vmap(advance)(carry[0])
        goes_on = lanes.asks.any(-1)
        following = jax.vmap(begin)(carry[0].episode.max() + jnp.cumsum(~goes_on))
        totals = carry[1] + jnp.einsum("lj,lkc->kjc", job, change, precision="highest")
        return jax.vmap(select)(goes_on, lanes, following), totals

    start = jax.vmap(begin)(jnp.arange(LANES)), jnp.zeros((3, opening.size, caps + 1))
    _, totals = jax.lax.while_loop(
        lambda carry: (carry[0].episode < episodes).any(), step, batched_like((task, policy), start)
    )
    means = totals.cumsum(-1) / items + jnp.stack([task.unanswered, 0, 0])[:, None, None]
    return means.reshape(3, -1, len(knots), caps + 1).swapaxes(1, 2)


def _earnings(state: Asking) -> Float[Array, " 3"]:
    return jnp.stack([state.reward, state.view.spent, state.view.asked.sum()])
