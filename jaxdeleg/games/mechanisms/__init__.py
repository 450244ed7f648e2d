"""Auctions, votes and allocations on arrays, and what a lie can gain in each."""

from jaxdeleg.games.mechanisms.acquisition import deviation_gain, optimal_acquisition
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.games.mechanisms.decision_market import (
    decision_chances,
    expected_market_pay,
    market_manipulation,
    market_payments,
)
from jaxdeleg.games.mechanisms.hypergradient import IncentiveProblem
from jaxdeleg.games.mechanisms.scoring import information_value, optimal_scoring_rule, proper_scores

__all__ = [
    "IncentiveProblem",
    "Misreport",
    "best_misreport",
    "decision_chances",
    "deviation_gain",
    "expected_market_pay",
    "information_value",
    "market_manipulation",
    "market_payments",
    "optimal_acquisition",
    "optimal_scoring_rule",
    "proper_scores",
]
