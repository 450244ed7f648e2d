"""Policies that keep learning from feedback while they play."""
