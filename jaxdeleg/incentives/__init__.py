"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here."""

from jaxdeleg.incentives.bidding import Bidding, TableBidding
from jaxdeleg.incentives.contract_learner import ContractLearner
from jaxdeleg.incentives.economy import Economy
from jaxdeleg.incentives.market_models import chore_costs, ideal_points, selection_rates
from jaxdeleg.incentives.voting import RandomVotes, VoteManipulation

__all__ = [
    "Bidding",
    "ContractLearner",
    "Economy",
    "RandomVotes",
    "TableBidding",
    "VoteManipulation",
    "chore_costs",
    "ideal_points",
    "selection_rates",
]
