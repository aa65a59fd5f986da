"""Exact hourly and daily counts."""
