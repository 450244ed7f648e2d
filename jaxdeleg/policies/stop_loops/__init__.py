"""Policies that ask agents in a fixed order until a stopping test passes."""
