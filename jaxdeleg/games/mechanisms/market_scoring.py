"""Decision markets: paying for forecasts when only the chosen option's outcome is observed."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdeleg.checks import check_count, check_shape, check_size
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.games.mechanisms.scoring import proper_scores
from jaxdeleg.numerics.solving import Numbers, solver

LEAST_CHANCE = 1e-4
"""Forecasts are kept this far from 0 and 1, which bounds the log score."""
MAX_REPORTS = 1_000_000


@solver("report")
def decision_chances(report: Numbers, exploration: Numbers) -> Float[Array, " option"]:
    """Returns a decision market's epsilon-greedy decision rule.

    Without exploration the rule is a bare argmax, and the market is no longer truthful.

    Args:
        report: [options], the final forecast of each option's success.
        exploration: The chance that a uniformly random option is chosen.

    Returns:
        The probability of choosing each option.
    """
    check_shape("report", report, options=None)
    best = jnp.arange(len(report)) == report.argmax()
    return ((1 - exploration) * best + exploration / len(report)).astype(report.dtype)


@solver("prior", "reports", "chances", "outcome", static=("rule",))
def market_payments(
    prior: Numbers,
    reports: Numbers,
    chances: Numbers,
    option: Numbers,
    outcome: Numbers,
    rule: str = "log",
) -> Float[Array, " agent"]:
    """Pays each agent by a market scoring rule, weighted by the inverse chance of the decision.

    An agent gets its gain in score over the report before it, divided by the chosen option's
    chance. Payments can be negative. They add up to the last report's gain on the prior.

    Args:
        prior: [options]: each one's chance of success before any report.
        reports: [agents, options], in the order made.
        chances: [options], from which `option` was drawn.
        option: The index of the chosen option.
        outcome: 1 for success and 0 for failure. A value between gives the expected payments.
        rule: As in `proper_scores`.

    Returns:
        Each agent's payment.
    """
    check_shape("prior", prior, options=None)
    check_shape("reports", reports, agents=None, options=len(prior))
    check_shape("chances", chances, options=len(prior))
    chosen = jnp.arange(len(prior)) == option
    scores = success_score((jnp.vstack([prior, reports]) * chosen).sum(1), outcome, rule)
    return jnp.diff(scores) / (chances * chosen).sum()


@solver("prior", "report", "truth", static=("rule",))
def expected_market_pay(
    prior: Numbers, report: Numbers, truth: Numbers, exploration: Numbers, rule: str = "log"
) -> Float[Array, ""]:
    """Evaluates a report by the last agent in a decision market.

    Args:
        prior: [options], each option's chance of success before any report.
        report: [options], the agent's forecast.
        truth: [options], the true chances of success, which the agent knows.
        exploration: The chance that a uniformly random option is chosen.
        rule: The scoring rule, as in `proper_scores`.

    Returns:
        Its expected payment.
    """
    check_shape("truth", truth, options=report.size)
    chances = decision_chances(report, exploration)
    pay = jax.vmap(functools.partial(market_payments, prior, report[None], chances, rule=rule))
    return jnp.where(chances > 0, chances * pay(jnp.arange(len(truth)), truth)[:, 0], 0).sum()


@solver("prior", "truth", static=("rule", "resolution"))
def market_manipulation(
    prior: Numbers, truth: Numbers, exploration: Numbers, rule: str = "log", resolution: int = 10
) -> Misreport:
    """Searches for the last agent's most profitable lie in a decision market.

    Args:
        prior: [options], each option's chance of success before any report.
        truth: [options], the true chances of success, which the agent knows.
        exploration: The chance that a uniformly random option is chosen.
        rule: The scoring rule, as in `proper_scores`.
        resolution: The forecasts to try are the multiples of `1 / resolution`.

    Returns:
        The best report, and its gain over the truth.
    """
    check_shape("truth", truth, options=None)
    check_count("resolution", resolution, 2)
    count = (resolution - 1) ** len(truth)
    check_size("This search", count, "reports", MAX_REPORTS, "Lower the resolution.")
    steps = np.indices((resolution - 1,) * len(truth)).reshape(len(truth), -1).T + 1
    pay = functools.partial(expected_market_pay, truth=truth, exploration=exploration, rule=rule)
    reports = (steps / resolution).astype(truth.dtype)
    return best_misreport(lambda report: pay(prior, report), truth, reports)


def success_score(forecast: Array, outcome: Array, rule: str) -> Array:
    """Returns the score of a chance of success."""
    forecast = forecast.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    scores = proper_scores(jnp.stack([1 - forecast, forecast], -1), rule)
    return (1 - outcome) * scores[..., 0] + outcome * scores[..., 1]
