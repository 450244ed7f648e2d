"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here."""

from jaxdeleg.incentives.bidding import Bidding, TableBidding
from jaxdeleg.incentives.contract_learner import ContractLearner
from jaxdeleg.incentives.economy import Economy
from jaxdeleg.incentives.fair_leaders import FairLeaders
from jaxdeleg.incentives.leader_learner import LeaderLearner, TierLearner
from jaxdeleg.incentives.market_models import chore_costs, ideal_points, selection_rates
from jaxdeleg.incentives.reputation import Reputation
from jaxdeleg.incentives.society import Society
from jaxdeleg.incentives.voting import RandomVotes, VoteManipulation

__all__ = [
    "Bidding",
    "ContractLearner",
    "Economy",
    "FairLeaders",
    "LeaderLearner",
    "RandomVotes",
    "Reputation",
    "Society",
    "TableBidding",
    "TierLearner",
    "VoteManipulation",
    "chore_costs",
    "ideal_points",
    "selection_rates",
]
