"""Counts and ranks files for `upswell top`, with no server."""
