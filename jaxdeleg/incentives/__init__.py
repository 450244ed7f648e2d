"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here."""

from jaxdeleg.incentives.acquisition_learner import AcquisitionLearner, TableAcquisitionLearner
from jaxdeleg.incentives.contract_learner import ContractLearner, TableContractLearner
from jaxdeleg.incentives.decision_market import DecisionMarket, TableDecisionMarket
from jaxdeleg.incentives.efforts import Efforts
from jaxdeleg.incentives.incentive_design import IncentiveDesign, TableIncentiveDesign
from jaxdeleg.incentives.provider import ProviderContract
from jaxdeleg.incentives.scoring_learner import ScoringRuleLearner, TableScoringRuleLearner
from jaxdeleg.incentives.signals import signal_probs

__all__ = [
    "AcquisitionLearner",
    "ContractLearner",
    "DecisionMarket",
    "Efforts",
    "IncentiveDesign",
    "ProviderContract",
    "ScoringRuleLearner",
    "TableAcquisitionLearner",
    "TableContractLearner",
    "TableDecisionMarket",
    "TableIncentiveDesign",
    "TableScoringRuleLearner",
    "signal_probs",
]
