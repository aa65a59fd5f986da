"""Erasure of users: from the archive, the tables made from it, and what was published."""
