"""Proper scoring rules, and paying an agent both to make an effort and to report the truth."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.games.contracts import Contract, Incentive, best_incentive, cheapest_incentive
from jaxdeleg.numerics.solving import Numbers, matmul, solver

RULES = ("log", "brier", "spherical")
MAX_REPORT_MAPS = 5**5


@solver("forecast", static=("rule",))
def proper_scores(forecast: Numbers, rule: str = "log") -> Float[Array, "*forecast outcome"]:
    """Evaluates a proper scoring rule, under which the true belief has the best expected score.

    Args:
        forecast: [..., outcomes], adding up to 1. The log score of a chance of 0 is -inf.
        rule: "log" (the natural logarithm), "brier" (the negated squared distance) or "spherical".

    Returns:
        The forecast's score if each outcome occurs.
    """
    check_choice("rule", rule, *RULES)
    if rule == "log":
        return jnp.log(forecast)
    squares = (forecast**2).sum(-1, keepdims=True)
    return 2 * forecast - squares - 1 if rule == "brier" else forecast / jnp.sqrt(squares)


@solver("signal_probs", "effort_costs", "utility")
def optimal_scoring_rule(
    signal_probs: Numbers,
    effort_costs: Numbers,
    utility: Numbers,
    *,
    cap: Numbers = 1.0,
    margin: Numbers = 0.0,
) -> Contract:
    """Returns the pay `[report, label]` that leaves the principal the most.

    It is a contract whose `action` is the effort. The agent may change its effort and lie at once.

    The model follows "Learning to Incentivize Information Acquisition: Proper Scoring Rules Meet
    Principal-Agent Model".

    Args:
        signal_probs: [efforts, signals, labels]: each effort's joint chances, adding up to 1.
        effort_costs: [efforts], borne by the agent.
        utility: [decisions, labels], to the principal, who decides after the report.
        cap: The largest payment.
        margin: By how much the effort must beat every cheaper one. See `effort_margins`.

    Returns:
        The payments, the effort that they induce, and the principal's expected profit as `value`.
    """
    check_signals(signal_probs, effort_costs, utility)
    margins = effort_margins(effort_costs, margin)

    def induce(effort: Array) -> Incentive:
        return cheapest_rule(signal_probs, effort_costs, effort, cap, margins[effort])

    by_effort = jax.lax.map(induce, jnp.arange(len(effort_costs)))
    return best_incentive(by_effort, information_value(signal_probs, utility))


def check_signals(signal_probs: Array, effort_costs: Array, utility: Array) -> None:
    """Raises `InputError` unless the arrays agree on the numbers of efforts and labels."""
    check_shape("signal_probs", signal_probs, efforts=None, signals=None, labels=None)
    check_shape("effort_costs", effort_costs, efforts=len(signal_probs))
    check_shape("utility", utility, decisions=None, labels=signal_probs.shape[2])


def cheapest_rule(
    signal_probs: Float[Array, "effort signal label"],
    effort_costs: Float[Array, " effort"],
    effort: Int[Array, ""],
    cap: Numbers,
    margins: Float[Array, " effort"],
) -> Incentive:
    """Returns the cheapest incentive for one effort with truthful reports.

    Its actions are all pairs of an effort and a report map, and its outcomes all pairs of a report
    and a label.
    """
    efforts, signals, labels = signal_probs.shape
    maps = report_maps(signals).astype(signal_probs.dtype)
    probs = matmul(maps, signal_probs[:, None]).reshape(efforts * len(maps), signals * labels)
    costs, margins = (jnp.repeat(array, len(maps)) for array in (effort_costs, margins))
    best = cheapest_incentive(probs, costs, effort * len(maps), margin=margins, cap=cap)
    return best.replace(payments=best.payments.reshape(signals, labels))


def information_value(
    signal_probs: Float[Array, "*effort signal label"], utility: Float[Array, "decision label"]
) -> Float[Array, "*effort"]:
    """Returns the expected utility of taking the best decision after each signal.

    Args:
        signal_probs: The joint chances of the signal and the label.
        utility: The utility of each decision for each label. With a rule's payments here, the
            result is what an agent earns by its best reports.

    Returns:
        The expected utility for each effort.
    """
    return (signal_probs[..., None, :] * utility).sum(-1).max(-1).sum(-1)


def effort_margins(
    costs: Float[Array, "*agent effort"], margin: Numbers
) -> Float[Array, "*agent effort rival"]:
    """Returns by how much each effort must beat each other.

    Against one that is no cheaper it is at most the extra cost, so idling needs no pay.
    """
    extra = costs[..., None, :] - costs[..., None]
    return jnp.where(extra < 0, margin, jnp.minimum(margin, extra)).astype(costs.dtype)


def report_maps(signals: int) -> Float[np.ndarray, "map report signal"]:
    """Returns every way to turn a signal into a report, with the truth first."""
    check_size("Lying", signals**signals, "report maps", MAX_REPORT_MAPS, "Merge some signals.")
    shifts = np.array(list(itertools.product(range(signals), repeat=signals)))
    return np.eye(signals)[(np.arange(signals) + shifts) % signals].swapaxes(1, 2)
