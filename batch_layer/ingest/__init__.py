"""Archived messages to deduplicated uses of tags."""
