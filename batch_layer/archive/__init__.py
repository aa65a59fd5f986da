"""Kafka to the Delta table of raw messages."""
