"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here."""

from jaxdeleg.incentives.contract_learner import ContractLearner
from jaxdeleg.incentives.fair_leaders import FairLeaders
from jaxdeleg.incentives.leader_learner import LeaderLearner, TierLearner
from jaxdeleg.incentives.reputation import Reputation
from jaxdeleg.incentives.society import Society

__all__ = [
    "ContractLearner",
    "FairLeaders",
    "LeaderLearner",
    "Reputation",
    "Society",
    "TierLearner",
]
