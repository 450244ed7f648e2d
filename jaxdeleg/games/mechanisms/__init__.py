"""Auctions, votes and allocations on arrays, and what a lie can gain in each."""

from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport

__all__ = ["Misreport", "best_misreport"]
