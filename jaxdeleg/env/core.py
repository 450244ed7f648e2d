"""The environment's dynamics: which agents may be asked, what they reveal, and what they cost."""

import functools

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.env.types import Action, EnvParams, Info, State, View
from jaxdeleg.judges import ANY_AGENT, Verdict
from jaxdeleg.judges.option_scores import option_score
from jaxdeleg.numerics.xla import unrolled
from jaxdeleg.tables.arrays import Items
from jaxdeleg.tables.table import NO_ANSWER

BUDGET_SLACK = 1 + 1e-6
"""Lets three calls at 0.1 fit a budget of 0.3 in spite of rounding."""


@jax.jit
def reset(item: Items, params: EnvParams) -> State:
    """Starts an episode on one item, with nothing paid for.

    Args:
        item: One item, as in `items[0]`. Use `jax.vmap` for a batch.
        params: The environment's parameters.

    Returns:
        The first state. A policy is shown only its `view`.
    """
    chex.assert_rank(item.answer, 2)
    chex.assert_equal_shape([item.answer, item.available, item.score, item.cost])
    chex.assert_shape(params.expected_cost, (item.num_agents,))
    shape, zero, false = item.answer.shape, jnp.zeros((), float), jnp.array(False)
    asked = jnp.zeros(shape, bool)
    view = View(
        asked=asked,
        answer=jnp.full(shape, NO_ANSWER, item.answer.dtype),
        confidence=jnp.zeros(shape, float),
        legal=legal_agents(item, asked, zero, params),
        spent=zero,
        features=item.features,
    )
    paid_at = jnp.full(shape, -1, jnp.int32)
    return State(item, view, paid_at, zero, jnp.int32(0), terminated=false, truncated=false)


@jax.jit
def step(
    state: State, action: Action, verdict: Verdict, params: EnvParams
) -> tuple[State, Float[Array, ""], Info]:
    """Asks the action's agents or, if it names none, ends the episode with the verdict.

    The illegal part of an action is ignored, costs nothing and sets `Info.illegal`: an agent that
    is not legal or does not exist, agents that together overrun the budget (the later ones), or an
    abstention that is not allowed (the verdict then counts). The step is used up all the same.
    Nothing is reset here: an episode that is done stays as it is, at zero reward.

    Args:
        state: From `reset` or an earlier step.
        action: The agents to ask, or none to stop.
        verdict: The answer to score if the action stops. Otherwise it is ignored.
        params: The environment's parameters.

    Returns:
        The next state, with separate flags `terminated` and `truncated`; the reward, which is the
        score less the weighted cost; and an `Info` with those two parts.

    Example:
        >>> import jaxdeleg as jd
        >>> from jaxdeleg.env import Action, EnvParams, Items, Verdict
        >>> items = Items.of(jd.tables.synthetic([0.6, 0.9], cost=[1, 4], items=10))
        >>> params = EnvParams.of(items, cost_weight=0.5)
        >>> state = jd.env.reset(items[0], params)
        >>> ask_first = Action.one(0, state.view)
        >>> state, reward, info = jd.env.step(state, ask_first, Verdict.none(), params)
        >>> float(info.cost), float(reward)  # The reward is -0.5 * 1 / 4.
        (1.0, -0.125)
    """
    item, view = state.item, state.view
    chex.assert_shape(action.ask, (item.num_agents,))
    running = ~state.done
    ask = action.ask & view.legal & running
    if params.budget is not None:
        ask &= _fits(view.spent + jnp.cumsum(ask * params.expected_cost), params)
    cells = _next_cells(view.asked) & ask[:, None]
    cost = _total(jnp.where(cells, item.cost, 0))
    asked, spent = view.asked | cells, view.spent + cost

    stops = running & ~action.ask.any()
    abstains = stops & action.abstain & (params.abstain_reward is not None)
    score = jnp.where(stops & ~abstains, score_verdict(state, verdict), 0)
    reward = score - params.penalty(cost)
    if params.abstain_reward is not None:
        reward += abstains * params.abstain_reward
    refused = (action.ask & ~ask).any() | (stops & action.abstain & ~abstains)
    illegal = running & (refused | action.illegal)

    steps = state.steps + running
    cut_off = False if params.max_steps is None else steps >= params.max_steps
    confidence = view.confidence if item.confidence is None else item.confidence
    latency = 0 if item.latency is None else jnp.where(cells, item.latency, 0).max()
    state = State(
        item=item,
        view=View(
            asked=asked,
            answer=_view_codes(state, asked, cells),
            confidence=jnp.where(asked, confidence, 0),
            legal=legal_agents(item, asked, spent, params),
            spent=spent,
            features=item.features,
        ),
        paid_at=jnp.where(cells, state.steps, state.paid_at),
        latency=state.latency + latency,
        steps=steps,
        terminated=state.terminated | stops,
        truncated=state.truncated | (running & ~stops & cut_off),
    )
    return state, reward, Info(score, cost, illegal)


def score_verdict(state: State, verdict: Verdict) -> Float[Array, ""]:
    """Returns the mean score of the paid cells that gave the verdict's answer.

    A class that no paid cell gave is compared with the label. Any other verdict scores 0.
    """
    item, view = state.item, state.view
    named = jnp.arange(item.num_agents)[:, None] == verdict.agent
    source = jnp.where(verdict.agent == ANY_AGENT, verdict.answer != NO_ANSWER, named)
    cells = view.asked & source & (view.answer == verdict.answer)
    total, backers = _total(jnp.where(cells, item.score, 0)), _total(cells.astype(int))
    return option_score(total, backers, verdict.answer, item.label, item.schema.num_classes)


def legal_agents(
    item: Items, asked: Array, spent: Array, params: EnvParams
) -> Bool[Array, " agent"]:
    """Marks the agents that have another sample, at an expected cost that fits the budget."""
    legal = (item.available & ~asked).any(-1)
    return legal if params.budget is None else legal & _fits(spent + params.expected_cost, params)


def _total(cells: Array) -> Array:
    """Returns the sum. Under `vmap` on a CPU, a short reduction stops XLA from vectorising."""
    if not unrolled(cells.size):
        return cells.sum()
    return functools.reduce(jax.lax.add, jnp.unstack(cells.ravel()))


def _next_cells(asked: Bool[Array, "agent sample"]) -> Bool[Array, "agent sample"]:
    return ~asked & jnp.pad(asked[:, :-1], ((0, 0), (1, 0)), constant_values=True)


def _fits(spend: Array, params: EnvParams) -> Array:
    assert params.budget is not None
    return spend <= params.budget * BUDGET_SLACK


def _view_codes(state: State, asked: Array, cells: Array) -> Int[Array, "agent sample"]:
    """Returns the answer codes that the view shows for the `asked` cells, of which `cells` are new.

    Free-form answers are renumbered in order of first appearance, because the table's own codes
    would reveal how common an answer is on other items.
    """
    item, view = state.item, state.view
    if not item.schema.free_form:
        return jnp.where(asked, item.answer, NO_ANSWER)
    classes = item.schema.num_classes
    incoming = jnp.where(cells, item.answer, NO_ANSWER).max(-1)
    known = jnp.where(item.answer == incoming[:, None, None], view.answer, NO_ANSWER).max((1, 2))
    agent = jnp.arange(item.num_agents)
    first = jnp.where(incoming[:, None] == incoming, agent, len(agent)).min(-1)
    is_new = (incoming >= classes) & (known == NO_ANSWER) & (first == agent)
    new_before = (is_new & (agent < first[:, None])).sum(-1)
    new_code = jnp.maximum(view.answer.max() + 1, classes) + new_before
    code = jnp.where(incoming < classes, incoming, jnp.where(known == NO_ANSWER, new_code, known))
    return jnp.where(cells, code[:, None].astype(item.answer.dtype), view.answer)
