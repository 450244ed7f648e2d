"""Cooperative games: each member's share, and which splits are stable."""
