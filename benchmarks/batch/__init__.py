"""Benchmarks of the batch layer."""
