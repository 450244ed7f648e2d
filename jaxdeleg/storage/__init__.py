"""Paths, bytes and versioned files: what every reader and writer shares."""
