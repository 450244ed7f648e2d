"""Calling OpenAI-compatible endpoints: the one client of `collect` and `serve`."""
