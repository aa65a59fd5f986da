"""Moderators' decisions, and the rules that they add up to."""
