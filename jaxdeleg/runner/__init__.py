"""Compiles functions and runs them on all cores, devices and hosts, with checkpoints."""
