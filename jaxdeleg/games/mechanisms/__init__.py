"""Auctions, votes and allocations on arrays, and what a lie can gain in each."""

from jaxdeleg.games.mechanisms.auctions import auction, budget_misreport, paced_bidding
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.games.mechanisms.elections import elect, manipulate, votes_needed
from jaxdeleg.games.mechanisms.facility import facility_location, facility_misreport
from jaxdeleg.games.mechanisms.positions import bid_misreport, position_auction
from jaxdeleg.games.mechanisms.shares import allocate_online, maximin_share

__all__ = [
    "Misreport",
    "allocate_online",
    "auction",
    "best_misreport",
    "bid_misreport",
    "budget_misreport",
    "elect",
    "facility_location",
    "facility_misreport",
    "manipulate",
    "maximin_share",
    "paced_bidding",
    "position_auction",
    "votes_needed",
]
