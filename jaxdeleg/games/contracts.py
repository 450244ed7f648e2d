"""Principal-agent contracts: paying for outcomes when effort is hidden (moral hazard).

The agent takes the action with the most expected pay less cost, and breaks ties in the principal's
favour. Payments are never negative (limited liability). Include an action of cost 0 to make taking
part voluntary.
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_shape
from jaxdeleg.numerics.array_api import positive_or_one
from jaxdeleg.numerics.lp import linear_program
from jaxdeleg.numerics.precision import favoured_best, first_best, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import Status, all_finite, status_of


class Incentive(struct.PyTreeNode):
    """Payments that make one action the agent's best. Unless solved, they are zero."""

    payments: Float[Array, " outcomes"]
    expected_payment: Float[Array, ""]
    gap: Float[Array, ""]  # What the agent would gain by another action, plus any margin.
    status: Int[Array, ""]


class Contract(Incentive):
    """The principal's best incentive, and the cheapest one for every action."""

    action: Int[Array, ""]
    value: Float[Array, ""]  # The principal's expected outcome value less the expected payment.
    by_action: Incentive  # Each field has a leading axis of actions.


class Response(struct.PyTreeNode):
    """The agent's best action under given payments, and what the principal then keeps."""

    action: Int[Array, ""]
    value: Float[Array, ""]


class SmoothContract(struct.PyTreeNode):
    """What given payments bring about when the agent chooses by a softmax."""

    action_probs: Float[Array, " actions"]
    value: Float[Array, ""]
    expected_payment: Float[Array, ""]
    gap: Float[Array, ""]  # What the agent loses against a best response; at most T log(actions).
    status: Int[Array, ""]


@solver("outcome_probs", "action_costs")
def cheapest_incentive(
    outcome_probs: Numbers,
    action_costs: Numbers,
    action: Numbers,
    *,
    margin: Numbers = 0.0,
    cap: Numbers | None = None,
    max_pivots: int | None = None,
) -> Incentive:
    """Returns the payments that induce one action at the least expected cost.

    Gradients are as in `optimal_contract`.

    Args:
        outcome_probs: [actions, outcomes]; each row adds up to 1.
        action_costs: [actions], borne by the agent.
        action: The index of the action to induce. One out of range gives `FAILED`.
        margin: By how much it must beat the others: one number, or one for each action.
        cap: The largest payment allowed.
        max_pivots: The most simplex steps for each linear program.

    Returns:
        The payments and their expectation. The status is `INFEASIBLE` if no payments induce it.
    """
    check_contract(outcome_probs, action_costs)
    is_target = jnp.arange(len(action_costs)) == action
    probs, cost = outcome_probs[action], action_costs[action]
    shifts = _balanced(_difference(outcome_probs, probs))
    margins = jnp.where(is_target, 0, margin).astype(cost.dtype)
    extra_costs = _difference(action_costs, cost) - margins
    matrix, bounds = shifts, extra_costs
    if cap is not None:
        matrix = jnp.vstack([matrix, jnp.eye(len(probs), dtype=probs.dtype)])
        bounds = jnp.append(bounds, jnp.full_like(probs, cap))
    best = linear_program(probs, matrix, bounds, max_pivots=max_pivots)
    gap = (matmul(shifts, best.x) - extra_costs).max()
    status = jnp.where(is_target.any(), best.status, Status.FAILED.value)
    return Incentive(best.x, best.value, gap, status)


@solver("outcome_probs", "action_costs", "outcome_values")
def optimal_contract(
    outcome_probs: Numbers,
    action_costs: Numbers,
    outcome_values: Numbers,
    *,
    margin: float = 0.0,
    max_pivots: int | None = None,
) -> Contract:
    """Returns the payment for each outcome that leaves the principal the most.

    Of equally good actions it induces the lowest; of equally cheap payments it returns a corner.
    Gradients hold the action and the binding rivals fixed, so they are true derivatives except
    where those change. For a value that is smooth everywhere, see `smooth_contract`.

    Args:
        outcome_probs: [actions, outcomes]; each row adds up to 1.
        action_costs: [actions], borne by the agent.
        outcome_values: [outcomes], to the principal.
        margin: By how much the action must beat every other. At 0 the agent is indifferent.
        max_pivots: The most simplex steps for each action's linear program.

    Returns:
        The payments, the action that they induce, and the principal's expected profit as `value`.
    """
    check_contract(outcome_probs, action_costs, outcome_values=outcome_values)

    induce = partial(cheapest_incentive, margin=margin, max_pivots=max_pivots)
    actions = jnp.arange(len(action_costs))
    by_action = jax.vmap(induce, (None, None, 0))(outcome_probs, action_costs, actions)
    return best_incentive(by_action, matmul(outcome_probs, outcome_values))


@solver("outcome_probs", "action_costs", "outcome_values")
def linear_contract(
    outcome_probs: Numbers, action_costs: Numbers, outcome_values: Numbers
) -> Contract:
    """Returns the best linear contract, which pays one fixed share of every outcome's value.

    If some value is negative, the share is of the value above the lowest, because payments cannot
    be negative. Ties and gradients are as in `optimal_contract`.

    Args:
        outcome_probs: [actions, outcomes]; each row adds up to 1.
        action_costs: [actions], borne by the agent.
        outcome_values: [outcomes], to the principal.

    Returns:
        The payments, the action that they induce, and the principal's expected profit as `value`.
    """
    check_contract(outcome_probs, action_costs, outcome_values=outcome_values)
    base = outcome_values - jnp.where(outcome_values.min() < 0, outcome_values.min(), 0)
    earned = matmul(outcome_probs, base)
    lead = _difference(earned[:, None], earned)  # [action, rival]
    extra_cost = _difference(action_costs[:, None], action_costs)
    needed = extra_cost / positive_or_one(lead)
    share = jnp.where((lead > 0) & (needed > 0), needed, 0).max(1)
    temptation = extra_cost - share[:, None] * lead
    noise = 4 * tie_tolerance(share) * (jnp.abs(extra_cost) + share[:, None] * earned.max())
    finite, holds = all_finite(lead, extra_cost), jnp.all(temptation <= noise, axis=1)
    share = jnp.where(holds, share, 0)
    gap = (extra_cost - share[:, None] * lead).max(1)
    status = status_of(finite & holds, finite)
    by_action = Incentive(share[:, None] * base, share * earned, gap, status)
    return best_incentive(by_action, matmul(outcome_probs, outcome_values))


@solver("outcome_probs", "action_costs", "outcome_values", "payments")
def contract_response(
    outcome_probs: Numbers, action_costs: Numbers, outcome_values: Numbers, payments: Numbers
) -> Response:
    """Returns the agent's best response to given payments. Rounding errors count as ties.

    Args:
        outcome_probs: [actions, outcomes]; each row adds up to 1.
        action_costs: [actions], borne by the agent.
        outcome_values: [outcomes], to the principal.
        payments: [outcomes], what the agent is paid for each.

    Returns:
        The agent's `action`, and the principal's expected profit as `value`.
    """
    check_contract(outcome_probs, action_costs, outcome_values=outcome_values, payments=payments)
    pay = matmul(outcome_probs, payments)
    kept = matmul(outcome_probs, outcome_values) - pay
    action = favoured_best(pay - action_costs, kept, tie_tolerance(pay) * jnp.abs(pay).max())
    return Response(action, kept[action])


@solver("outcome_probs", "action_costs", "outcome_values", "payments")
def smooth_contract(
    outcome_probs: Numbers,
    action_costs: Numbers,
    outcome_values: Numbers,
    payments: Numbers,
    temperature: Numbers,
) -> SmoothContract:
    """Evaluates given payments when the agent plays `softmax(utility / temperature)`.

    It is smooth in every argument, so payments, or a model that produces them, can be trained
    through it. Tied actions are equally likely.

    Args:
        outcome_probs: [actions, outcomes]; each row adds up to 1.
        action_costs: [actions], borne by the agent.
        outcome_values: [outcomes], to the principal.
        payments: [outcomes], what the agent is paid for each.
        temperature: In units of cost. It must be above 0.

    Returns:
        The agent's action probabilities, the expected payment, and the principal's profit as
        `value`.
    """
    check_contract(outcome_probs, action_costs, outcome_values=outcome_values, payments=payments)
    pay = matmul(outcome_probs, payments)
    utility = pay - action_costs
    tau = jnp.asarray(temperature, pay.dtype)
    probs = jax.nn.softmax(utility / positive_or_one(tau))
    value = matmul(probs, matmul(outcome_probs, outcome_values) - pay)
    gap = matmul(probs, utility.max() - utility)
    status = status_of((tau > 0) & all_finite(value, gap) & jnp.all(payments >= 0))
    return SmoothContract(probs, value, matmul(probs, pay), gap, status)


def check_contract(outcome_probs: Array, action_costs: Array, **per_outcome: Array) -> None:
    """Raises `InputError` unless the arrays agree on the numbers of actions and outcomes."""
    check_shape("outcome_probs", outcome_probs, actions=None, outcomes=None)
    check_shape("action_costs", action_costs, actions=len(outcome_probs))
    for name, array in per_outcome.items():
        check_shape(name, array, outcomes=outcome_probs.shape[1])


def _difference(first: Array, second: Array) -> Array:
    """Subtracts, and returns 0 for a mere rounding error, which huge payments could exploit."""
    difference = first - second
    is_noise = jnp.abs(difference) < 4 * jnp.finfo(first.dtype).eps * jnp.abs(first)
    return difference - jax.lax.stop_gradient(jnp.where(is_noise, difference, 0))


def _balanced(shifts: Float[Array, "actions outcomes"]) -> Float[Array, "actions outcomes"]:
    """Makes each row sum to exactly 0, or a huge flat wage would seem to be an incentive."""
    fixed = jax.lax.stop_gradient(shifts)
    total, moved = fixed.sum(1, keepdims=True), jnp.abs(fixed).sum(1, keepdims=True)
    is_noise = (jnp.abs(total) < 4 * jnp.finfo(shifts.dtype).eps) & (moved > 0)
    return shifts - jnp.where(is_noise, total * jnp.abs(fixed) / moved, 0)


def best_incentive(by_action: Incentive, revenue: Float[Array, " actions"]) -> Contract:
    """Picks the action that leaves the principal the most."""
    solved = by_action.status == Status.SOLVED
    values = revenue - by_action.expected_payment
    offered = jnp.where(solved, values, -jnp.inf)
    action = first_best(offered, tie_tolerance(values) * jnp.abs(revenue).max())
    chosen = jax.tree.map(lambda leaf: leaf[action], by_action)
    # An unsolved action matters only if it could win even when it came free.
    in_doubt = jnp.any((by_action.status == Status.FAILED) & (revenue > offered.max()))
    proven = solved.any() & ~in_doubt & all_finite(revenue)
    status = status_of(proven, jnp.all(by_action.status == Status.INFEASIBLE))
    payments, expected, gap = chosen.payments, chosen.expected_payment, chosen.gap
    return Contract(payments, expected, gap, status, action, values[action], by_action)
