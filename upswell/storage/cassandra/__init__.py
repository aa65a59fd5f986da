"""Cassandra as a key-value store of packed views."""
