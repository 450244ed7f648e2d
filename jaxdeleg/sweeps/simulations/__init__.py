"""Simulations over seeds, with intervals."""
