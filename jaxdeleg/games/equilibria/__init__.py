"""Equilibria of normal-form, sequential and repeated games."""
