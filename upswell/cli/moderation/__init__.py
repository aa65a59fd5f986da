"""The commands of moderators and administrators."""
