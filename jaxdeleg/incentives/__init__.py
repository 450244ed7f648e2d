"""Agents who respond to pay: contracts, scoring rules and markets. Tables meet games here."""

from jaxdeleg.incentives.contract_learner import ContractLearner

__all__ = ["ContractLearner"]
