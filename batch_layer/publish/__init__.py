"""Exact counts to views in Cassandra."""
