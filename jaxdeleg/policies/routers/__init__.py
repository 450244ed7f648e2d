"""Policies that score the agents for each item and ask the best few."""
