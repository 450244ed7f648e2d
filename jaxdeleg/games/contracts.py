"""Paying for outcomes when effort is hidden.

The agent takes the action with the most expected pay less cost, and breaks ties in the principal's
favour. Payments are never negative. Include an action of cost 0 to make taking part voluntary.
"""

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
    """Returns the least expected payment that induces one action; `INFEASIBLE` if none can.

    Arguments and gradients are as in `optimal_contract`. An action out of range is `FAILED`.

    Args:
        margin: One number, or one for each other action.
        cap: The largest payment allowed.
    """
    _check(outcome_probs, action_costs)
    is_target = jnp.arange(len(action_costs)) == action
    probs, cost = outcome_probs[action], action_costs[action]
    temptations = _balanced(_difference(outcome_probs, probs))
    extra_costs = _difference(action_costs, cost) - jnp.where(is_target, 0, margin).astype(
        cost.dtype
    )
    matrix, bounds = temptations, extra_costs
    if cap is not None:
        matrix = jnp.vstack([matrix, jnp.eye(len(probs), dtype=probs.dtype)])
        bounds = jnp.append(bounds, jnp.full_like(probs, cap))
    best = linear_program(probs, matrix, bounds, max_pivots=max_pivots)
    gap = (matmul(temptations, best.x) - extra_costs).max()
    return Incentive(
        best.x, best.value, gap, jnp.where(is_target.any(), best.status, Status.FAILED.value)
    )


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
        max_pivots: The limit of steps for each action's linear program.
    """
    _check(outcome_probs, action_costs, outcome_values=outcome_values)

    def induce(action: Array) -> Incentive:
        return cheapest_incentive(
            outcome_probs, action_costs, action, margin=margin, max_pivots=max_pivots
        )

    by_action = jax.vmap(induce)(jnp.arange(len(action_costs)))
    return best_incentive(by_action, matmul(outcome_probs, outcome_values))


@solver("outcome_probs", "action_costs", "outcome_values")
def linear_contract(
    outcome_probs: Numbers, action_costs: Numbers, outcome_values: Numbers
) -> Contract:
    """Returns the best contract that pays one fixed share of every outcome's value.

    If some value is negative, the share is of the value above the lowest, as payments cannot be.
    Arguments, ties and gradients are as in `optimal_contract`.
    """
    _check(outcome_probs, action_costs, outcome_values=outcome_values)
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
    by_action = Incentive(
        share[:, None] * base, share * earned, gap, status_of(finite & holds, finite)
    )
    return best_incentive(by_action, matmul(outcome_probs, outcome_values))


@solver("outcome_probs", "action_costs", "outcome_values", "payments")
def contract_response(
    outcome_probs: Numbers, action_costs: Numbers, outcome_values: Numbers, payments: Numbers
) -> Response:
    """Returns what the agent does under given payments. Differences of rounding count as ties."""
    _check(outcome_probs, action_costs, outcome_values=outcome_values, payments=payments)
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
    """Returns the value of given payments when the agent plays `softmax(utility / temperature)`.

    It is smooth in every argument, so payments, or whatever makes them, can be trained through
    it. Tied actions are equally likely. `temperature` is in units of cost, and must be above 0.
    """
    _check(outcome_probs, action_costs, outcome_values=outcome_values, payments=payments)
    pay = matmul(outcome_probs, payments)
    utility = pay - action_costs
    warm = jnp.asarray(temperature, pay.dtype)
    probs = jax.nn.softmax(utility / positive_or_one(warm))
    value = matmul(probs, matmul(outcome_probs, outcome_values) - pay)
    gap = matmul(probs, utility.max() - utility)
    status = status_of((warm > 0) & all_finite(value, gap) & jnp.all(payments >= 0))
    return SmoothContract(probs, value, matmul(probs, pay), gap, status)


def _check(outcome_probs: Array, action_costs: Array, **per_outcome: Array) -> None:
    check_shape("outcome_probs", outcome_probs, actions=None, outcomes=None)
    check_shape("action_costs", action_costs, actions=len(outcome_probs))
    for name, array in per_outcome.items():
        check_shape(name, array, outcomes=outcome_probs.shape[1])


def _difference(first: Array, second: Array) -> Array:
    """Subtracts. Numbers that differ only by rounding give 0, or vast payments would exploit it."""
    difference = first - second
    is_noise = jnp.abs(difference) < 4 * jnp.finfo(first.dtype).eps * jnp.abs(first)
    return difference - jax.lax.stop_gradient(jnp.where(is_noise, difference, 0))


def _balanced(shifts: Float[Array, "actions outcomes"]) -> Float[Array, "actions outcomes"]:
    """Removes the rounding from each row's sum of 0, or a vast flat wage would seem to motivate."""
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
    return Contract(
        chosen.payments,
        chosen.expected_payment,
        chosen.gap,
        status,
        action,
        values[action],
        by_action,
    )
