"""Auctions, votes and allocations on arrays, and what a lie can gain in each.

Whatever is imported here is public.
"""

from jaxdeleg.games.mechanisms.acquisition import deviation_gain, optimal_acquisition
from jaxdeleg.games.mechanisms.auctions import auction, budget_misreport, paced_bidding
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.games.mechanisms.elections import elect, manipulate, votes_needed
from jaxdeleg.games.mechanisms.facility import facility_location, facility_misreport
from jaxdeleg.games.mechanisms.hypergradient import IncentiveProblem
from jaxdeleg.games.mechanisms.market_scoring import (
    decision_chances,
    expected_market_pay,
    market_manipulation,
    market_payments,
)
from jaxdeleg.games.mechanisms.maximin import allocate_online, maximin_share
from jaxdeleg.games.mechanisms.positions import bid_misreport, position_auction
from jaxdeleg.games.mechanisms.scoring import information_value, optimal_scoring_rule, proper_scores

__all__ = [
    "IncentiveProblem",
    "Misreport",
    "allocate_online",
    "auction",
    "best_misreport",
    "bid_misreport",
    "budget_misreport",
    "decision_chances",
    "deviation_gain",
    "elect",
    "expected_market_pay",
    "facility_location",
    "facility_misreport",
    "information_value",
    "manipulate",
    "market_manipulation",
    "market_payments",
    "maximin_share",
    "optimal_acquisition",
    "optimal_scoring_rule",
    "paced_bidding",
    "position_auction",
    "proper_scores",
    "votes_needed",
]
