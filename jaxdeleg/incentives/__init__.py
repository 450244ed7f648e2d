"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here.

Whatever is imported here is public.
"""

from jaxdeleg.incentives.acquisition_learner import AcquisitionLearner, TableAcquisitionLearner
from jaxdeleg.incentives.bidding import Bidding, TableBidding
from jaxdeleg.incentives.contract_learner import ContractLearner, TableContractLearner
from jaxdeleg.incentives.decision_market import DecisionMarket, TableDecisionMarket
from jaxdeleg.incentives.efforts import Efforts
from jaxdeleg.incentives.fair_leaders import FairLeaders
from jaxdeleg.incentives.incentive_design import IncentiveDesign, TableIncentiveDesign
from jaxdeleg.incentives.leader_learner import LeaderLearner, TierLearner
from jaxdeleg.incentives.market_models import chore_costs, ideal_points, selection_rates
from jaxdeleg.incentives.provider import ProviderContract
from jaxdeleg.incentives.reputation import Reputation
from jaxdeleg.incentives.scoring_learner import ScoringRuleLearner, TableScoringRuleLearner
from jaxdeleg.incentives.signals import signal_probs
from jaxdeleg.incentives.society import Society
from jaxdeleg.incentives.voting import RandomVotes, VoteManipulation
from jaxdeleg.policies.economy import Economy

__all__ = [
    "AcquisitionLearner",
    "Bidding",
    "ContractLearner",
    "DecisionMarket",
    "Economy",
    "Efforts",
    "FairLeaders",
    "IncentiveDesign",
    "LeaderLearner",
    "ProviderContract",
    "RandomVotes",
    "Reputation",
    "ScoringRuleLearner",
    "Society",
    "TableAcquisitionLearner",
    "TableBidding",
    "TableContractLearner",
    "TableDecisionMarket",
    "TableIncentiveDesign",
    "TableScoringRuleLearner",
    "TierLearner",
    "VoteManipulation",
    "chore_costs",
    "ideal_points",
    "selection_rates",
    "signal_probs",
]
